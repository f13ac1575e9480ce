"""The parity gate: a bundle against its reference, on real frames."""
