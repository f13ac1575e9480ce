"""One frame's result. Each field is computed when it is first read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.pixels import resize
from colonformer_trt.runtime.backend import Outputs


@dataclass(frozen=True)
class Detection:
    """One connected region of the mask."""

    box: Box
    area: int  # pixels
    score: float  # its highest probability


def sigmoid(logits: NDArray[np.float32] | float) -> NDArray[np.float32]:
    """Small probabilities keep their digits, which protocols that stretch a faint map need."""
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-np.asarray(logits, np.float32)))


class Result:
    """All positions are in the pixels of the frame that was passed in. No later call changes it."""

    def __init__(
        self, wait: Callable[[], Outputs], index: int, contract: Contract, size: Size, view: Box
    ) -> None:
        self.size, self.view = size, view
        self._wait, self._index = wait, index
        self._threshold = contract.logit_threshold
        # Otherwise the frame was resized on the host, and the graph's mask has the wrong size.
        self._graph_fits = (size, view) == (contract.frame.size, contract.frame.view)

    def __repr__(self) -> str:
        return f"<Result for the view {self.view} of a {self.size} frame>"  # without waiting

    def wait(self) -> "Result":
        """Block until the model has finished. Raises CheckFailed if its output is not finite."""
        _ = self._outputs
        return self

    @cached_property
    def _outputs(self) -> Outputs:
        outputs = self._wait()
        if not np.isfinite(outputs.logits[self._index]).all():
            raise CheckFailed(
                "The model gave NaN or infinite logits for this frame, so it has no mask. "
                "For an FP16 model, export again with --calib on frames like this one."
            )
        return outputs

    @property
    def logits(self) -> NDArray[np.float32]:
        """The network's own small map, which covers `view`."""
        return self._outputs.logits[self._index, 0]

    @cached_property
    def score(self) -> float:
        """The highest probability in the frame."""
        if self._graph_fits:
            return float(self._outputs.score[self._index])
        return float(sigmoid(self._view_logits.max()))

    @cached_property
    def area(self) -> int:
        """The number of polyp pixels."""
        if self._graph_fits:
            return int(self._outputs.area[self._index])
        return int(np.count_nonzero(self.mask))

    @property
    def share(self) -> float:
        """How much of the view is polyp, from 0 to 1."""
        return self.area / (self.view.width * self.view.height)

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """H×W, true on polyps."""
        if self._graph_fits and self._outputs.mask is not None:
            return self._outputs.mask[self._index].view(np.bool_)
        mask = np.zeros((self.size.height, self.size.width), np.bool_)
        if self.logits.max() >= self._threshold:  # interpolation cannot exceed the peak
            np.greater_equal(self._view_logits, self._threshold, out=mask[self.view.slices])
        return mask

    @cached_property
    def probability(self) -> NDArray[np.float32]:
        """H×W, and 0 outside the crop."""
        probability = np.zeros((self.size.height, self.size.width), np.float32)
        probability[self.view.slices] = sigmoid(self._view_logits)
        return probability

    @cached_property
    def detections(self) -> list[Detection]:
        """The mask's 8-connected regions, largest first."""
        if not self.area:
            return []
        mask = self.mask[self.view.slices].view(np.uint8)
        extent = Box(*cv2.boundingRect(mask))
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask[extent.slices], connectivity=8)
        logits = self._view_logits[extent.slices]
        left, top = self.view.x + extent.x, self.view.y + extent.y
        found = []
        for label, (x, y, width, height, area) in enumerate(stats[1:].tolist(), start=1):
            inside = Box(x, y, width, height).slices
            peak = logits[inside][labels[inside] == label].max()
            box = Box(left + x, top + y, width, height)
            found.append(Detection(box, area, float(sigmoid(peak))))
        return sorted(found, key=lambda detection: -detection.area)

    @cached_property
    def _view_logits(self) -> NDArray[np.float32]:
        return resize(self.logits, self.view.size)
