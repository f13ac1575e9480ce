"""Overlap measures, their intervals, and ROC and precision-recall curves over pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
PERMUTATIONS = 10_000
_DRAWS_AT_ONCE = 1 << 17
_Z_95 = 1.959964

Interval = tuple[float, float]


class Overlap(NamedTuple):
    dice: float
    iou: float
    precision: float
    recall: float


def overlap(hits: ArrayLike, marked: ArrayLike, polyp: float) -> Overlap:
    """From pixel counts: marked and polyp, marked, and polyp.

    Given counts at several thresholds, each measure is its mean over them. 0/0 counts as 0, so
    a model that marks nothing earns no precision.
    """
    hit, mark = np.asarray(hits, np.float64), np.asarray(marked, np.float64)
    return Overlap(
        dice=float(ratio(2 * hit, mark + polyp).mean()),
        iou=float(ratio(hit, mark + polyp - hit).mean()),
        precision=float(ratio(hit, mark).mean()),
        recall=float(ratio(hit, polyp).mean()),
    )


def ratio(part: ArrayLike, whole: ArrayLike) -> NDArray[np.float64]:
    """part / whole, and 0 where the whole is 0."""
    above, below = np.asarray(part, np.float64), np.asarray(whole, np.float64)
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)


def bootstrap_intervals(
    values: NDArray[np.float64], groups: NDArray[np.intp] | None = None
) -> list[Interval]:
    """The 95% percentile interval of each column's mean. A fixed seed resamples rows, or groups."""
    owners = np.arange(len(values)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sums, sizes = [np.bincount(owners, column) for column in values.T], np.bincount(owners)
    count, random = len(sizes), np.random.default_rng(0)
    step = max(1, _DRAWS_AT_ONCE // count)
    means = []
    for start in range(0, RESAMPLES, step):
        drawn = random.integers(count, size=(min(step, RESAMPLES - start), count))
        rows = sizes[drawn].sum(axis=1)
        means.append([column[drawn].sum(axis=1) / rows for column in sums])
    low, high = np.percentile(np.concatenate(means, axis=1), (2.5, 97.5), axis=1)
    return list(zip(low.tolist(), high.tolist(), strict=True))


def paired_p_value(gains: NDArray[np.float64], groups: NDArray[np.intp] | None = None) -> float:
    """Two-sided: how often swapping the two methods, in any images or groups, gives such a mean."""
    sums = (
        gains if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    )
    observed = abs(sums.sum()) * (1 - 1e-9)
    if 2 ** len(sums) <= PERMUTATIONS:
        swaps = np.arange(2 ** len(sums))[:, None] >> np.arange(len(sums)) & 1
        return float((np.abs((1 - 2 * swaps) @ sums) >= observed).mean())
    random = np.random.default_rng(0)
    draws = (random.integers(2, size=len(sums), dtype=np.int8) for _ in range(PERMUTATIONS - 1))
    return (
        1 + sum(bool(abs((1 - 2 * swaps) @ sums) >= observed) for swaps in draws)
    ) / PERMUTATIONS


def rate_interval(events: int, trials: int) -> Interval:
    """Wilson's 95% interval. A bootstrap would call "0 of 10" a certain zero."""
    weight = trials + _Z_95**2
    centre = (events + _Z_95**2 / 2) / weight
    reach = _Z_95 * math.sqrt(events * (trials - events) / trials + _Z_95**2 / 4) / weight
    return (centre - reach if events else 0.0), (centre + reach if events < trials else 1.0)


LEVELS = 256

# 2×256: how many background pixels (row 0) and polyp pixels (row 1) got each 8-bit level.
Histogram = NDArray[np.float64]


def at_or_above(histogram: Histogram) -> Histogram:
    """The pixels that each threshold, 0 to 255, marks."""
    return histogram[:, ::-1].cumsum(axis=1)[:, ::-1]


@dataclass(frozen=True, eq=False)
class Curves:
    """One point for each threshold 0/255 … 255/255, and a last one that marks nothing."""

    recall: NDArray[np.float64]  # the true-positive rate
    false_positive_rate: NDArray[np.float64]
    precision: NDArray[np.float64]

    @classmethod
    def from_histogram(cls, histogram: Histogram) -> "Curves":
        false, true = np.pad(at_or_above(histogram), ((0, 0), (0, 1)))
        precision = ratio(true, true + false)
        # Where nothing is marked, precision is undefined: the curve runs on level.
        marking = np.count_nonzero(true + false)
        precision[marking:] = precision[marking - 1]
        return cls(ratio(true, true[0]), ratio(false, false[0]), precision)

    @classmethod
    def mean(cls, curves: Sequence["Curves"]) -> "Curves":
        """The average over folds or runs, threshold by threshold."""
        return cls(
            np.mean([curve.recall for curve in curves], axis=0),
            np.mean([curve.false_positive_rate for curve in curves], axis=0),
            np.mean([curve.precision for curve in curves], axis=0),
        )

    @property
    def roc_auc(self) -> float:
        heights = (self.recall[:-1] + self.recall[1:]) / 2
        return float(-np.diff(self.false_positive_rate) @ heights)

    @property
    def average_precision(self) -> float:
        return float(-np.diff(self.recall) @ self.precision[:-1])
