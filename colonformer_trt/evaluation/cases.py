"""The few frames worth looking at, picked while the rest stream past."""

from bisect import insort
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.evaluation.protocols import Scored

CASES_SHOWN = 4


class Case(NamedTuple):
    rank: float  # the lowest are kept
    position: int  # of the sample in its set
    width: int
    packed: NDArray[np.uint8]  # each model's mask, at one bit a pixel

    @property
    def masks(self) -> NDArray[np.bool_]:
        """Models × H × W."""
        return np.unpackbits(self.packed, axis=2, count=self.width).view(np.bool_)


class Cases:
    """Ranked by the mean over the models: of Dice, or of the area marked on a polyp-free frame."""

    def __init__(self) -> None:
        self.best: list[Case] = []
        self.worst: list[Case] = []
        self.false_alarms: list[Case] = []

    def consider(self, position: int, scored: Sequence[Scored], has_polyp: bool) -> None:
        if has_polyp:
            dice = fmean(one.overlap.dice for one in scored)
            _keep(self.best, -dice, position, scored)
            _keep(self.worst, dice, position, scored)
        elif marked := fmean(np.count_nonzero(one.mask) / one.mask.size for one in scored):
            _keep(self.false_alarms, -marked, position, scored)


def _keep(cases: list[Case], rank: float, position: int, scored: Sequence[Scored]) -> None:
    if len(cases) < CASES_SHOWN or rank < cases[-1].rank:
        masks = np.stack([one.mask for one in scored])
        insort(cases, Case(rank, position, masks.shape[2], np.packbits(masks, axis=2)))
        del cases[CASES_SHOWN:]
