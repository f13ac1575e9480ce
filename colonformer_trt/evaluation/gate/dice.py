"""How much Dice against the ground truth the bundle gives up, set by set."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.evaluation.metrics import overlap

# As a share of the frame. A mean over all polyps hides what happens to these.
SMALL_POLYP = 0.05


@dataclass
class DiceChange:
    """Mean `native` Dice over frames with a polyp."""

    images: int = 0
    reference: float = 0.0
    bundle: float = 0.0

    def add(self, reference: float, bundle: float) -> None:
        self.images += 1
        self.reference += (reference - self.reference) / self.images
        self.bundle += (bundle - self.bundle) / self.images

    @property
    def loss(self) -> float:
        return self.reference - self.bundle


class DiceChanges:
    def __init__(self) -> None:
        self.sets: dict[str, DiceChange] = defaultdict(DiceChange)
        self.small = DiceChange()  # pooled, because one set seldom has many

    def add(
        self,
        set_name: str,
        truth: NDArray[np.bool_],
        expected: NDArray[np.bool_],
        found: NDArray[np.bool_],
    ) -> None:
        if not (polyp := int(np.count_nonzero(truth))):
            return
        reference, bundle = (
            overlap(np.count_nonzero(mask & truth), np.count_nonzero(mask), polyp).dice
            for mask in (expected, found)
        )
        self.sets[set_name].add(reference, bundle)
        if polyp < SMALL_POLYP * truth.size:
            self.small.add(reference, bundle)

    @property
    def measured(self) -> dict[str, float]:
        """A measure with no frames behind it is left out. One set's gain excuses no other."""
        measured = {}
        if self.sets:
            measured["dice_loss"] = max(change.loss for change in self.sets.values())
        if self.small.images:
            measured["small_dice_loss"] = self.small.loss
        return measured
