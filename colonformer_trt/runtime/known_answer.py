"""The test that every backend must pass on opening a bundle. It covers all four outputs."""

from typing import NamedTuple

import numpy as np

from colonformer_trt.core.bundle import KNOWN_FRAME, KNOWN_LOGITS, Bundle
from colonformer_trt.core.manifest import SCORE_TOLERANCE, Contract, logit_tolerance
from colonformer_trt.data.pixels import resize
from colonformer_trt.runtime.backend import Backend, Outputs
from colonformer_trt.runtime.result import sigmoid


class OutputErrors(NamedTuple):
    """How far the mask, area and score are from what their own logits imply."""

    stray_pixels: int = 0
    score_error: float = 0.0

    def merged(self, other: "OutputErrors") -> "OutputErrors":
        strays = self.stray_pixels + other.stray_pixels
        return OutputErrors(strays, max(self.score_error, other.score_error))

    @property
    def fault(self) -> str | None:
        if self.stray_pixels:
            return f"its mask or area is at odds with its logits, by {self.stray_pixels} pixels"
        if self.score_error > SCORE_TOLERANCE:
            return f"its score is at odds with its logits, by {self.score_error:.3g}"
        return None


class KnownAnswer(NamedTuple):
    logit_error: float
    tolerance: float
    outputs: OutputErrors

    @property
    def fault(self) -> str | None:
        """What is wrong, or None if the backend passes."""
        if self.logit_error <= self.tolerance:
            return self.outputs.fault
        return f"logits are off by {self.logit_error:.3g}, and the limit is {self.tolerance:.3g}"


def run_known_answer(backend: Backend, bundle: Bundle) -> KnownAnswer:
    """Every batch slot has a frame of its own. The bundle stores logits, and the rest follows."""
    manifest = bundle.manifest
    contract = manifest.contract
    frames = np.fromfile(bundle.path / KNOWN_FRAME, np.uint8).reshape(contract.input.shape)
    outputs = backend.submit(list(frames), mask=True)()
    error = np.abs(outputs.logits.ravel() - np.fromfile(bundle.path / KNOWN_LOGITS, "<f4")).max()
    errors = output_errors(outputs, contract.batch, contract)
    return KnownAnswer(float(error), manifest.known_answer_tolerance, errors)


def output_errors(outputs: Outputs, count: int, contract: Contract) -> OutputErrors:
    """Over the first `count` frames. One whose logits are not finite is left to the caller."""
    errors = OutputErrors()
    for slot in range(count):
        if np.isfinite(outputs.logits[slot]).all():
            errors = errors.merged(_frame_errors(outputs, slot, contract))
    return errors


def _frame_errors(outputs: Outputs, slot: int, contract: Contract) -> OutputErrors:
    """Against OpenCV's resize. Pixels that lie on the threshold may go either way."""
    assert outputs.mask is not None
    view, logits = contract.frame.view, outputs.logits[slot, 0]
    mask, area = outputs.mask[slot], int(outputs.area[slot])
    full, inside = resize(logits, view.size), mask[view.slices]
    tie = logit_tolerance("fp32", float(np.abs(logits).max()))
    least, most = full > contract.logit_threshold + tie, full >= contract.logit_threshold - tie
    wrong = np.count_nonzero((inside < least) | (inside > most))
    marked = np.count_nonzero(inside)
    strays = wrong + np.count_nonzero(mask) - marked + abs(marked - area)
    score_error = abs(float(outputs.score[slot]) - float(sigmoid(full.max())))
    return OutputErrors(int(strays), score_error if score_error <= 1 else 1.0)  # NaN is 1 too
