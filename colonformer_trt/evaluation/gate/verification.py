"""What a run of the gate found."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.bundle import Bundle
from colonformer_trt.core.files import write_json
from colonformer_trt.core.manifest import Check
from colonformer_trt.evaluation.gate.agreement import FrameAgreement
from colonformer_trt.evaluation.gate.dice import DiceChanges
from colonformer_trt.evaluation.gate.limits import breaches, is_disagreement


class WorstFrame(NamedTuple):
    """The picture and its masks are thumbnails."""

    name: str
    outcome: FrameAgreement
    graph_input: NDArray[np.uint8]
    picture: NDArray[np.uint8]
    expected: NDArray[np.bool_]
    found: NDArray[np.bool_]
    truth: NDArray[np.bool_] | None


class Divergence(NamedTuple):
    layer: str
    error: float  # the root mean square of the difference, as a share of the reference's
    largest_value: float  # in the reference
    finite: bool


class Diagnosis(NamedTuple):
    frame: str
    ran: str  # how the bundle's layers were computed
    tolerance: float
    compared: int
    layers: list[Divergence]  # the first that diverge, in the order in which they run


@dataclass(frozen=True)
class Verification:
    """What `verify` returns."""

    bundle: Bundle
    check: Check  # as the manifest stores it
    ran: str  # what ran the bundle
    reference: str
    reference_ran: str
    reference_checkpoint_sha256: str | None
    dice: DiceChanges
    checkpoint_dice: DiceChanges  # against the checkpoint at its own size and threshold
    worst: list[WorstFrame]
    caveats: list[str]
    diagnosis: Diagnosis | None = None

    @property
    def passed(self) -> bool:
        return self.check.passed

    @property
    def breaches(self) -> list[str]:
        """The names of the measures that are past their limits."""
        return breaches(self.check.measured, self.check.limits)

    @property
    def verdict(self) -> str:
        """One of "passed", "failed" and "inconclusive"."""
        if self.passed:
            return "passed"
        return "failed" if is_disagreement(self.breaches) else "inconclusive"

    def write_report(self, path: Path | str) -> None:
        """Write one HTML file: the verdict, the worst frames, and the hashes."""
        from colonformer_trt.evaluation.gate.report import write_report

        write_report(self, path)

    def write_json(self, path: Path | str) -> None:
        manifest, diagnosis = self.bundle.manifest, self.diagnosis
        results = {
            "verdict": self.verdict,
            "passed": self.passed,
            "simulated": self.check.simulated,
            "breaches": self.breaches,
            "precision": manifest.precision,
            "check": self.check,
            "checkpoint_sha256": manifest.checkpoint_sha256,
            "files": manifest.files,
            "sets": self.dice.sets,
            "sets_against_checkpoint": self.checkpoint_dice.sets,
            "small_polyps": self.dice.small if self.dice.small.images else None,
            "worst_frames": [{"name": one.name, **one.outcome._asdict()} for one in self.worst],
            "caveats": self.caveats,
            "diagnosis": diagnosis
            and diagnosis._asdict() | {"layers": [one._asdict() for one in diagnosis.layers]},
        }
        write_json(Path(path), results)
