"""The costly measures of one image: structure, boundaries and lesions."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.evaluation.metrics import Histogram, at_or_above, ratio

LEAST_IOU = 0.2  # of a mark with a polyp, for the mark to be on it
SMALLEST_LESION = 16  # pixels. Compressed masks have specks
_FAR = 120  # pixels from a polyp, where weighted F's weight is 2 to a float's last digit

Map = NDArray[np.float32]  # from 0 to 1
Mask = NDArray[np.bool_]


class Lesions(NamedTuple):
    total: int
    found: int
    false_marks: int


def s_measure(probability: Map, polyp: Mask) -> float:
    """Fan et al., ICCV 2017: half for the object and its background, half for four regions.

    The regions meet at the polyp's centroid.
    """

    def likeness(values: Map) -> float:
        if not values.size:
            return 0.0
        mean, spread = (each.item() for each in cv2.meanStdDev(values))
        spread *= math.sqrt(values.size / max(values.size - 1, 1))
        return 2 * mean / (mean**2 + 1 + spread)

    share = int(np.count_nonzero(polyp)) / polyp.size
    objects = share * likeness(probability[polyp]) + (1 - share) * likeness(1 - probability[~polyp])
    moments = cv2.moments(polyp.view(np.uint8))
    y, x = (math.floor(moments[axis] / moments["m00"] + 0.5) + 1 for axis in ("m01", "m10"))
    quarters = [(r, c) for r in (np.s_[:y], np.s_[y:]) for c in (np.s_[:x], np.s_[x:])]
    regions = sum(
        polyp[part].size / polyp.size * _similarity(probability[part], polyp[part])
        for part in quarters
        if polyp[part].size
    )
    return max(0.0, (objects + regions) / 2)


def _similarity(probability: Map, polyp: Mask) -> float:
    """SSIM over a whole region, with no constants."""
    mean, share = probability.mean(dtype=np.float64), np.count_nonzero(polyp) / polyp.size
    centred = probability - mean
    above = 4 * mean * share * centred[polyp].sum() / polyp.size
    below = (mean**2 + share**2) * (cv2.norm(centred) ** 2 / polyp.size + share * (1 - share))
    return float(above / below) if above else float(not below)


def weighted_f(probability: Map, polyp: Mask) -> float:
    """Margolin et al., CVPR 2014: errors near others count less, and those far out count more."""
    false = 2 * float(probability.sum(dtype=np.float64) - probability[polyp].sum(dtype=np.float64))
    window = _around(polyp, _FAR)
    error, polyp = np.abs(probability[window] - polyp[window]), polyp[window]
    _, nearest = cv2.distanceTransformWithLabels(
        (~polyp).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    spread = error[polyp][np.asarray(nearest, np.int32) - 1]  # the nearest polyp pixel's
    smoothed = cv2.GaussianBlur(spread, (7, 7), 5, borderType=cv2.BORDER_CONSTANT)
    missed = float(np.minimum(error, smoothed)[polyp].sum())
    nearness = np.exp2(np.minimum(_distance_to(polyp), _FAR) / -5)
    false -= float((error * nearness)[~polyp].sum())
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
    window = _around(mask | polyp)
    ours, true = _boundary(mask[window]), _boundary(polyp[window])
    return max(
        float(np.percentile(_distance_to(b)[a], 95)) for a, b in ((ours, true), (true, ours))
    )


def lesions(mask: Mask, polyp: Mask) -> Lesions:
    """A lesion is found if the marks that touch it, taken together, overlap it enough."""
    window = _around(mask | polyp)
    (marks, mark_areas), (parts, areas) = _regions(mask[window]), _regions(polyp[window])
    both, shape = (mask & polyp)[window], (len(areas), len(mark_areas))
    codes = np.ravel_multi_index((parts[both], marks[both]), shape)  # pairs would sort slowly
    codes, shared = np.unique(codes, return_counts=True)
    pairs = np.unravel_index(codes, shape)
    hit = np.bincount(pairs[0], shared, len(areas))
    touching = np.bincount(pairs[0], mark_areas[pairs[1]], len(areas))
    counted = areas[1:] >= SMALLEST_LESION
    found = ratio(hit, areas + touching - hit)[1:][counted] >= LEAST_IOU
    return Lesions(int(counted.sum()), int(found.sum()), len(mark_areas) - 1 - len(set(pairs[1])))


def _around(mask: Mask, margin: int = 1) -> tuple[slice, slice]:
    """The part of the frame that holds the mask. It is never empty."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]


def _regions(mask: Mask) -> tuple[NDArray[Any], NDArray[Any]]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return labels, stats[:, cv2.CC_STAT_AREA]


def _boundary(mask: Mask) -> Mask:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return mask & (cv2.erode(mask.astype(np.uint8), cross, borderValue=(0,)) == 0)


def _distance_to(mask: Mask) -> NDArray[Any]:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
