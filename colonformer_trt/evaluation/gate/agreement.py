"""How far two models' masks agree, gathered frame by frame. It needs no ground truth.

agreement = Agreement(contract, limits["speck_margin"])
for expected, found in logit_pairs:
    agreement.add(expected, found)
breaches(agreement.measured, limits)

Frames with no lesion agree perfectly, so check `lesion_frames` before trusting a pass.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.pixels import resize

# A region is missing from the other mask if that covers less than this much of it.
LEAST_COVER = 0.25
# As a share of the picture: the largest speck, and the least size a mask is weighed as.
SMALL_AREA = 0.01


class FrameAgreement(NamedTuple):
    agreement: float
    lost: int = 0
    added: int = 0
    specks: int = 0
    finite: bool = True

    @property
    def rank(self) -> tuple[float, ...]:
        """Sorts the worst frame first."""
        return self.finite, -self.lost, -self.added, self.agreement


class _Missing(NamedTuple):
    lesions: int
    specks: int
    speck_pixels: int


class Agreement:
    """`margin` is how far a speck's logits may move, taking it across the threshold, unpunished."""

    def __init__(self, contract: Contract, margin: float) -> None:
        view = contract.frame.view
        self._size, self._threshold = view.size, contract.logit_threshold
        self._margin = margin
        self.frames = 0
        self.lesion_frames = 0  # where the reference marks more than a speck
        self._marked_frames, self._sum, self._worst = 0, 0.0, 1.0
        self._lost = self._added = self._specks = self._not_finite = 0

    def add(self, expected: NDArray[np.float32], found: NDArray[np.float32]) -> FrameAgreement:
        """Take one frame's logits (h×w or 1×h×w): the reference's, then the candidate's."""
        if not np.isfinite(expected).all():
            raise InputError("The reference gives NaN or infinite logits, so it can judge nothing.")
        reference = self._above_threshold(expected)
        self.frames += 1
        is_large = np.count_nonzero(reference >= 0) >= SMALL_AREA * reference.size
        self.lesion_frames += bool(is_large or reference.max() > self._margin)
        if np.isfinite(found).all():
            candidate = self._above_threshold(found)
            if max(reference.max(), candidate.max()) < 0:
                return FrameAgreement(1.0)  # empty frames would only dilute the mean
            frame = _compare(reference, candidate, self._margin)
        else:
            frame = FrameAgreement(0.0, finite=False)
        self._marked_frames += 1
        self._sum += frame.agreement
        self._worst = min(self._worst, frame.agreement)
        self._lost += frame.lost
        self._added += frame.added
        self._specks += frame.specks
        self._not_finite += not frame.finite
        return frame

    @property
    def measured(self) -> dict[str, float]:
        """The figures so far, under the names of their limits."""
        return {
            "mean_agreement": self._sum / self._marked_frames if self._marked_frames else 1.0,
            "worst_agreement": self._worst,
            "lesions_lost": self._lost,
            "lesions_added": self._added,
            "specks": self._specks,
            "non_finite_frames": self._not_finite,
        }

    def _above_threshold(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        return resize(logits.reshape(logits.shape[-2:]), self._size) - np.float32(self._threshold)


def _compare(
    reference: NDArray[np.float32], candidate: NDArray[np.float32], margin: float
) -> FrameAgreement:
    """Agreement is Dice, but a few pixels at a tiny mask's edge do not count as much of it."""
    lost, added = _missing(reference, candidate, margin), _missing(candidate, reference, margin)
    expected, found = reference >= 0, candidate >= 0
    differing = np.count_nonzero(expected != found) - lost.speck_pixels - added.speck_pixels
    marked = int(np.count_nonzero(expected) + np.count_nonzero(found))
    agreement = 1 - differing / max(marked, 2 * SMALL_AREA * reference.size)
    return FrameAgreement(float(agreement), lost.lesions, added.lesions, lost.specks + added.specks)


def _missing(own: NDArray[np.float32], other: NDArray[np.float32], margin: float) -> _Missing:
    """The regions of one mask that the other lacks."""
    mask = own >= 0
    regions = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)[1]
    labels = regions[mask].astype(np.intp) - 1
    here, there = own[mask], other[mask]
    area = np.bincount(labels)
    uncovered = np.bincount(labels, there < 0)
    fall = np.bincount(labels, here - there) / area
    missing = area - uncovered < LEAST_COVER * area
    speck = missing & (fall <= margin) & (area < SMALL_AREA * own.size)
    return _Missing(int((missing & ~speck).sum()), int(speck.sum()), int(uncovered[speck].sum()))
