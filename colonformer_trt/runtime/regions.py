"""The mask and its regions at full size, worked out from the small logits.

Between turning pixels, a row of the enlarged logits is a straight line. So the logits are enlarged
at those columns only, and each run of polyp pixels ends where such a line meets the threshold.
"""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import Box, Size, turning_pixels

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Runs:
    """Stretches of polyp pixels in a frame of `size`, in reading order."""

    size: Size
    row: Indices
    start: Indices
    stop: Indices  # one past the last pixel
    peak: NDArray[np.float32]  # each run's highest logit
    highest: float  # the highest logit of any pixel, marked or not

    @property
    def area(self) -> int:
        return int((self.stop - self.start).sum())

    def mask(self) -> NDArray[np.bool_]:
        mask = np.zeros((self.size.height, self.size.width), np.bool_)
        pixels, ones = mask.reshape(-1).view(np.uint8).data, memoryview(b"\1" * self.size.width)
        firsts, lengths = self.row * self.size.width + self.start, self.stop - self.start
        for first, length in zip(firsts.tolist(), lengths.tolist(), strict=True):
            pixels[first : first + length] = ones[:length]
        return mask

    def regions(self) -> list[tuple[Box, int, float]]:
        """Each 8-connected region's box, area and highest logit, in reading order."""
        if not len(self.row):
            return []
        labels = self._labels()
        order = np.argsort(labels, kind="stable")
        firsts = np.flatnonzero(np.diff(labels[order], prepend=-1))
        row, start, stop = self.row[order], self.start[order], self.stop[order]
        columns = (
            np.minimum.reduceat(start, firsts),
            row[firsts],
            np.maximum.reduceat(stop, firsts),
            np.maximum.reduceat(row, firsts) + 1,
            np.add.reduceat(stop - start, firsts),
            np.maximum.reduceat(self.peak[order], firsts),
        )
        return [
            (Box(left, top, right - left, bottom - top), area, peak)
            for left, top, right, bottom, area, peak in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]

    def _labels(self) -> Indices:
        """For each run, the index of the first run of its region."""
        pitch = self.size.width + 1  # so that no run touches one at the other end of a row
        start, stop = self.row * pitch + self.start, self.row * pitch + self.stop
        # A run touches the runs from `first` up to `last` in the row above it.
        first = np.searchsorted(stop, start - pitch)
        last = np.searchsorted(start, stop - pitch, side="right")
        labels = _roots(np.where(first < last, first, np.arange(len(start))))
        # Where a run touches several, branches meet. That is rare enough for a loop.
        for run in np.flatnonzero(last - first > 1).tolist():
            heads = [_root(labels, other) for other in range(first[run], last[run])]
            labels[heads] = min(heads)
        return _roots(labels)


def find_runs(logits: NDArray[np.float32], threshold: float, size: Size, view: Box) -> Runs:
    """`logits` cover `view`. A pixel is marked where their bilinear resize reaches `threshold`."""
    columns, before, after, share = _sampling(logits.shape[1], view.width)
    # An unmarked column on each side closes every run within its row.
    narrow = np.full(
        (len(logits), len(columns)), min(float(logits.min()), threshold) - 1, np.float32
    )
    narrow[:, 1:-1] = logits[:, before] + share * (logits[:, after] - logits[:, before])
    values = cv2.resize(narrow, (len(columns), view.height)).ravel()
    marked = values >= threshold
    edges = np.flatnonzero(marked[1:] != marked[:-1])  # a rise, then its fall, and so on
    row, column = np.divmod(edges, len(columns))
    left, right = values[edges].astype(np.float64), values[edges + 1]
    span = columns[column + 1] - columns[column]
    crossing = span * (threshold - left) / (right - left)
    steps = np.where(marked[edges], np.floor(crossing) + 1, np.ceil(crossing)).astype(np.intp)
    x = view.x + columns[column] + steps.clip(1, span)
    # What lies between one run and the next is below both, so it cannot be the highest.
    peak = np.asarray(np.maximum.reduceat(values, edges[::2]), np.float32)
    highest = float((peak if len(peak) else values).max())
    return Runs(size, view.y + row[::2], x[::2], x[1::2], peak, highest)


@lru_cache(maxsize=64)
def _sampling(cells: int, pixels: int) -> tuple[Indices, Indices, Indices, NDArray[np.float32]]:
    """The turning pixels, with one more beyond each edge, and where they read the cells."""
    turning = np.array(turning_pixels(cells, pixels))
    positions = ((turning + 0.5) * cells / pixels - 0.5).clip(0, cells - 1)
    before = positions.astype(np.intp)
    share = (positions - before).astype(np.float32)
    return np.r_[-1, turning, pixels], before, np.minimum(before + 1, cells - 1), share


def _root(parents: Indices, index: int) -> int:
    while parents[index] != index:
        index = int(parents[index])
    return index


def _roots(parents: Indices) -> Indices:
    """Follow every chain of parents to its end, doubling the stride each time."""
    while ((further := parents[parents]) != parents).any():
        parents = further
    return parents
