"""The three meanings of "mDice" in this field. Each scores one prediction against one mask."""

from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from colonformer_trt.core.frames import Size
from colonformer_trt.data.masks import HALF
from colonformer_trt.evaluation.metrics import LEVELS, Histogram, Overlap, at_or_above, overlap

Protocol = Literal["native", "colonformer", "pranet"]

COLONFORMER_SIZE = Size(352, 352)
DESCRIPTIONS: dict[Protocol, str] = {
    "native": "the mask as a device gives it, at the ground truth's own size",
    "colonformer": "each map stretched to 0…1 and cut at 0.5, at 352×352",
    "pranet": "each map stretched to 0…1; the mean over 256 thresholds, at the ground truth's size",
}

_MIDDLE = LEVELS // 2  # the lowest level that is at least 0.5
_PRANET_MASK_THRESHOLD = 128


class Prediction(NamedTuple):
    probability: NDArray[Any]  # float32 from 0 to 1, or uint8 from 0 to 255
    mask: NDArray[np.bool_] | None = None  # a model's own decision, for `native`


class Scored(NamedTuple):
    overlap: Overlap
    mae: float
    histogram: Histogram
    mask: NDArray[np.bool_]  # what the protocol marks at its middle threshold
    probability: NDArray[Any]  # as the protocol takes it
    polyp: NDArray[np.bool_]


def score(
    protocol: Protocol,
    prediction: Prediction,
    truth: NDArray[np.uint8],
    ignored: NDArray[np.bool_] | None = None,
) -> Scored:
    """Score against a mask's grey levels, leaving out the `ignored` pixels."""
    if ignored is not None and ignored.any():
        return _without(protocol, prediction, truth, ignored)
    if protocol == "native":
        return _native(prediction, truth > HALF)
    if protocol == "pranet":
        return _pranet(prediction.probability, truth > _PRANET_MASK_THRESHOLD)
    return _colonformer(prediction.probability, truth)


def _without(
    protocol: Protocol, prediction: Prediction, truth: NDArray[np.uint8], ignored: NDArray[np.bool_]
) -> Scored:
    """Ignored pixels are scored as perfect background, which is then taken out of the counts."""

    def at(size: Size) -> NDArray[np.bool_]:
        return (
            cv2.resize(ignored.view(np.uint8), astuple(size), interpolation=cv2.INTER_NEAREST_EXACT)
            > 0
        )

    probability, mask = prediction
    hidden = at(Size.of(probability))
    # A protocol that stretches the map takes its least value to 0.
    least = 0 if protocol == "native" or hidden.all() else probability[~hidden].min()
    blanked = np.where(hidden, least, probability).astype(probability.dtype)
    scored = score(protocol, Prediction(blanked, None if mask is None else mask & ~hidden), truth)
    pixels, count = scored.mask.size, int(np.count_nonzero(at(Size.of(scored.mask))))
    scored.histogram[0, 0] = max(scored.histogram[0, 0] - count, 0)
    return scored._replace(mae=scored.mae * pixels / max(pixels - count, 1))


def to_colonformer_size(values: NDArray[Any]) -> NDArray[Any]:
    size = COLONFORMER_SIZE.width, COLONFORMER_SIZE.height
    return cv2.resize(values, size, interpolation=cv2.INTER_LINEAR)


def _native(prediction: Prediction, polyp: NDArray[np.bool_]) -> Scored:
    probability, mask = prediction
    if probability.dtype == np.uint8:
        histogram = _histogram(probability, polyp)
        mae = _mae(histogram)
        mask = probability >= _MIDDLE if mask is None else mask
    else:
        histogram = _histogram(eight_bit(probability), polyp)
        mae = cv2.norm(probability, polyp.astype(np.float32), cv2.NORM_L1) / polyp.size
        mask = probability >= 0.5 if mask is None else mask
    hits, marked = np.count_nonzero(mask & polyp), np.count_nonzero(mask)
    return Scored(
        overlap(hits, marked, int(np.count_nonzero(polyp))),
        mae,
        histogram,
        mask,
        probability,
        polyp,
    )


def _pranet(probability: NDArray[Any], polyp: NDArray[np.bool_]) -> Scored:
    levels = probability
    if levels.dtype != np.uint8 or (levels.min(), levels.max()) != (0, LEVELS - 1):
        levels = eight_bit(_stretch(probability))
    histogram = _histogram(levels, polyp)
    false, true = at_or_above(histogram)
    return Scored(
        overlap(true, true + false, true[0]),
        _mae(histogram),
        histogram,
        levels >= _MIDDLE,
        levels,
        polyp,
    )


def _colonformer(probability: NDArray[Any], truth: NDArray[np.uint8]) -> Scored:
    stretched = _stretch(to_colonformer_size(probability.astype(np.float32, copy=False)))
    polyp = to_colonformer_size(truth) / 255  # soft at the edge
    mask = stretched >= 0.5
    levels = eight_bit(stretched).ravel()
    inside = np.bincount(levels, polyp.ravel(), LEVELS)
    histogram = np.stack([np.bincount(levels, minlength=LEVELS) - inside, inside])
    measures = overlap(polyp[mask].sum(), np.count_nonzero(mask), polyp.sum())
    return Scored(
        measures, float(np.abs(stretched - polyp).mean()), histogram, mask, stretched, polyp > 0.5
    )


def _stretch(values: NDArray[Any]) -> NDArray[np.float32]:
    """Least to 0 and greatest to 1. An even map has neither, and becomes 0."""
    low, high = np.float32(values.min()), np.float32(values.max())
    return (values.astype(np.float32) - low) / ((high - low) or np.float32(1))


def eight_bit(probability: NDArray[Any]) -> NDArray[Any]:
    return cv2.convertScaleAbs(probability, alpha=LEVELS - 1)


def _histogram(levels: NDArray[np.uint8], polyp: NDArray[np.bool_]) -> Histogram:
    inside = polyp.view(np.uint8)
    # Most of a frame is level 0 outside the polyp, and counting one level over and over is slow.
    x, y, width, height = cv2.boundingRect(levels | inside)
    window = np.s_[y : y + height, x : x + width]
    histogram = np.zeros((2, LEVELS))
    if width:
        planes = [inside[window], levels[window]]
        histogram += cv2.calcHist(planes, [0, 1], None, [2, LEVELS], [0, 2, 0, LEVELS])
    histogram[0, 0] += levels.size - width * height
    return histogram


def _mae(histogram: Histogram) -> float:
    error = np.linspace(0, 1, LEVELS)
    return float((histogram[0] @ error + histogram[1] @ error[::-1]) / histogram.sum())
