"""Scores, protocols and the parity gate."""
