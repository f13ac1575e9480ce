"""Overlap measures, and how sure a mean of them is."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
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
    quotient = np.zeros(np.shape(part))
    np.divide(part, whole, out=quotient, where=np.greater(whole, 0))
    return quotient


def bootstrap_intervals(values: NDArray[np.float64]) -> list[Interval]:
    """The 95% percentile interval of each column's mean, resampling rows with a fixed seed."""
    count = len(values)
    random = np.random.default_rng(0)
    columns = np.ascontiguousarray(values.T)
    step = max(1, _DRAWS_AT_ONCE // count)
    means = []
    for start in range(0, RESAMPLES, step):
        rows = random.integers(count, size=(min(step, RESAMPLES - start), count))
        means.append([column[rows].mean(axis=1) for column in columns])
    low, high = np.percentile(np.concatenate(means, axis=1), (2.5, 97.5), axis=1)
    return list(zip(low.tolist(), high.tolist(), strict=True))


def rate_interval(events: int, trials: int) -> Interval:
    """Wilson's 95% interval. A bootstrap would call "0 of 10" a certain zero."""
    weight = trials + _Z_95**2
    centre = (events + _Z_95**2 / 2) / weight
    reach = _Z_95 * math.sqrt(events * (trials - events) / trials + _Z_95**2 / 4) / weight
    return (centre - reach if events else 0.0), (centre + reach if events < trials else 1.0)
