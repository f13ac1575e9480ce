"""ROC and precision-recall curves over pixels, from histograms of the predicted level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.evaluation.metrics import ratio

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
