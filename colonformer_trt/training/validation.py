"""Scoring weights on the held-out images."""

from collections.abc import Callable, Iterable
from statistics import fmean

import torch
from torch import Tensor

from colonformer_trt.core.frames import Size
from colonformer_trt.core.options import Record
from colonformer_trt.model.decoder import resize
from colonformer_trt.training.augmentation import prepare


class Validation(Record, frozen=True):
    """Each is None if no held-out image is of its kind."""

    dice: float | None  # over the images with a polyp
    misses: float | None  # the share of those on which no mark touches a polyp
    false_alarms: float | None  # the share of polyp-free images that are marked
    score: float | None  # what chooses the weights: Dice × (1 − false alarms / 2)

    def __str__(self) -> str:
        parts = [] if self.dice is None else [f"Dice {self.dice:.4f}", f"{self.misses:.1%} missed"]
        if self.false_alarms is not None:
            parts.append(f"{self.false_alarms:.1%} false alarms")
        return ", ".join(parts)


@torch.no_grad()
def validate(
    predict: Callable[[Tensor], Tensor], batches: Iterable[Tensor], size: Size
) -> Validation:
    """`predict` takes images in 0…1 to logits."""
    dice, alarms = [], []
    for pixels in batches:
        images, masks = prepare(pixels, size)
        found = (resize(predict(images), masks.shape[2:]) >= 0) & (masks >= 0)
        masks = masks.clamp(min=0)
        overlap, truth, marked = (x.sum((1, 2, 3)) for x in (found * masks, masks, found))
        dice += (2 * overlap / (truth + marked))[truth > 0].tolist()
        alarms += (marked > 0)[truth == 0].tolist()
    false_alarms = fmean(alarms) if alarms else None
    if not dice:  # a model that marks nothing would be the best
        return Validation(None, None, false_alarms, None)
    score = fmean(dice) * (1 - (false_alarms or 0) / 2)
    return Validation(fmean(dice), fmean(each == 0 for each in dice), false_alarms, score)
