"""The test that every backend must pass on opening a bundle. It covers every output."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.bundle import KNOWN_FRAME, KNOWN_LOGITS, KNOWN_THUMBNAIL, Bundle
from colonformer_trt.core.manifest import (
    SCORE_TOLERANCE,
    THUMBNAIL_TOLERANCE,
    Contract,
    logit_tolerance,
)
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
    thumbnail_error: float

    @property
    def fault(self) -> str | None:
        """What is wrong, or None if the backend passes."""
        if not self.logit_error <= self.tolerance:
            return (
                f"logits are off by {self.logit_error:.3g}, and the limit is {self.tolerance:.3g}"
            )
        if not self.thumbnail_error <= THUMBNAIL_TOLERANCE:
            return f"its thumbnail is off by {self.thumbnail_error:.3g}"
        return self.outputs.fault


def run_known_answer(backend: Backend, bundle: Bundle) -> KnownAnswer:
    """Every batch slot has a frame of its own. The mask, score and area follow from the logits."""
    manifest = bundle.manifest
    contract = manifest.contract
    frames = np.fromfile(bundle.path / KNOWN_FRAME, np.uint8).reshape(contract.input.shape)
    outputs = backend.submit(list(frames), mask=True)()

    def error(found: NDArray[np.float32], name: str) -> float:
        return float(np.abs(found.ravel() - np.fromfile(bundle.path / name, "<f4")).max())

    return KnownAnswer(
        error(outputs.logits, KNOWN_LOGITS),
        manifest.known_answer_tolerance,
        output_errors(outputs, contract.batch, contract),
        0.0 if outputs.thumbnail is None else error(outputs.thumbnail, KNOWN_THUMBNAIL),
    )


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
