"""The costly measures of one image: structure, boundaries and lesions."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.evaluation.metrics import Histogram, at_or_above, ratio

LEAST_IOU = 0.2  # of a mark with a polyp, for the mark to be on it
SMALLEST_LESION = 16  # pixels. Compressed masks have specks

Map = NDArray[np.float32]  # from 0 to 1
Mask = NDArray[np.bool_]


class Lesions(NamedTuple):
    total: int
    found: int
    false_marks: int


def s_measure(probability: Map, polyp: Mask) -> float:
    """Fan et al., ICCV 2017: half for the object and its background, half for four regions."""

    def likeness(values: Map) -> float:
        if not values.size:
            return 0.0
        mean, spread = float(values.mean()), float(values.std(ddof=min(1, values.size - 1)))
        return 2 * mean / (mean**2 + 1 + spread)

    share = float(polyp.mean())
    objects = share * likeness(probability[polyp]) + (1 - share) * likeness(1 - probability[~polyp])
    y, x = (math.floor(axis.mean() + 0.5) + 1 for axis in np.nonzero(polyp))  # the centroid
    quarters = [(r, c) for r in (np.s_[:y], np.s_[y:]) for c in (np.s_[:x], np.s_[x:])]
    regions = sum(
        polyp[part].size / polyp.size * _similarity(probability[part], polyp[part])
        for part in quarters
        if polyp[part].size
    )
    return max(0.0, (objects + regions) / 2)


def _similarity(probability: Map, polyp: Mask) -> float:
    """SSIM over a whole region, with no constants."""
    a, b = probability.astype(np.float64), polyp.astype(np.float64)
    mean_a, mean_b = a.mean(), b.mean()
    above = 4 * mean_a * mean_b * ((a - mean_a) * (b - mean_b)).mean()
    below = (mean_a**2 + mean_b**2) * (a.var() + b.var())
    return float(above / below) if above else float(not below)


def weighted_f(probability: Map, polyp: Mask) -> float:
    """Margolin et al., CVPR 2014: errors near others count less, and those far out count more."""
    error, outside = np.abs(probability - polyp), (~polyp).view(np.uint8)
    _, nearest = cv2.distanceTransformWithLabels(
        outside, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    spread = error[polyp][nearest.astype(np.intp) - 1]  # that of the nearest pixel of the polyp
    smoothed = cv2.GaussianBlur(spread, (7, 7), 5, borderType=cv2.BORDER_CONSTANT)
    missed = float(np.minimum(error, smoothed)[polyp].sum())
    false = float((error * (2 - 0.5 ** (_distance_to(polyp) / 5)))[~polyp].sum())
    hit = int(np.count_nonzero(polyp)) - missed
    return float(ratio(2 * hit, 2 * hit + missed + false))


def e_measures(histogram: Histogram) -> NDArray[np.float64]:
    """Fan et al., IJCAI 2018, at each threshold. A binary map has only four kinds of pixel."""
    marked, (background, polyp) = at_or_above(histogram), histogram.sum(axis=1)
    pixels = background + polyp
    if not background:
        return marked[1] / pixels
    total = np.zeros(histogram.shape[1])
    for truth, count in enumerate((background, polyp)):
        for mark, alike in enumerate((count - marked[truth], marked[truth])):
            a, b = mark - marked.sum(axis=0) / pixels, truth - polyp / pixels
            total += alike * (1 + 2 * a * b / (a**2 + b**2)) ** 2 / 4
    return total / pixels


def hd95(mask: Mask, polyp: Mask) -> float:
    """In pixels. With nothing marked it is the diagonal, so that a miss cannot look good."""
    if not mask.any():
        return math.hypot(*mask.shape)
    ours, true = _boundary(mask), _boundary(polyp)
    return max(
        float(np.percentile(_distance_to(b)[a], 95)) for a, b in ((ours, true), (true, ours))
    )


def lesions(mask: Mask, polyp: Mask) -> Lesions:
    """A lesion is found if the marks that touch it, taken together, overlap it enough."""
    (marks, mark_areas), (parts, areas) = _regions(mask), _regions(polyp)
    both = mask & polyp
    pairs, shared = np.unique([parts[both], marks[both]], axis=1, return_counts=True)
    hit = np.bincount(pairs[0], shared, len(areas))
    touching = np.bincount(pairs[0], mark_areas[pairs[1]], len(areas))
    counted = areas[1:] >= SMALLEST_LESION
    found = ratio(hit, areas + touching - hit)[1:][counted] >= LEAST_IOU
    return Lesions(int(counted.sum()), int(found.sum()), len(mark_areas) - 1 - len(set(pairs[1])))


def _regions(mask: Mask) -> tuple[NDArray[Any], NDArray[Any]]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return labels, stats[:, cv2.CC_STAT_AREA]


def _boundary(mask: Mask) -> Mask:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return mask & (cv2.erode(mask.astype(np.uint8), cross, borderValue=(0,)) == 0)


def _distance_to(mask: Mask) -> NDArray[Any]:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
