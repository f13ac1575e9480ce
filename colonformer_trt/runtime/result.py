"""One frame's result. Each field is computed when it is first read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.picture import has_picture
from colonformer_trt.data.pixels import resize
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.regions import Runs, find_runs

_CALIBRATE = "For an FP16 model, export again with --calib on frames like this one."


@dataclass(frozen=True)
class Detection:
    """One connected region of the mask: its box, its area in pixels and its highest probability."""

    box: Box
    area: int
    score: float


def sigmoid(logits: NDArray[np.float32] | float) -> NDArray[np.float32]:
    """Small probabilities keep their digits, which protocols that stretch a faint map need."""
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-np.asarray(logits, np.float32)))


class Result:
    """What a Segmenter found in one frame. No later call changes it.

    Positions are in the pixels of the frame that was passed in. `size` is that frame's, and `view`
    the part of it that the network saw.
    """

    def __init__(
        self,
        wait: Callable[[], Outputs],
        index: int,
        contract: Contract,
        size: Size,
        view: Box,
        *,
        mask_on_gpu: bool = False,
        thumbnail: NDArray[np.float32] | None = None,
    ) -> None:
        self.size, self.view = size, view
        self._wait, self._index = wait, index
        self._threshold = contract.logit_threshold
        # Otherwise the frame was resized on the host, and the graph's mask has the wrong size.
        self._graph_fits = (size, view) == (contract.frame.size, contract.frame.view)
        self._host_thumbnail = thumbnail
        self._mask_on_gpu, self._was_read = mask_on_gpu, False

    def __repr__(self) -> str:
        return f"<Result for the view {self.view} of a {self.size} frame>"  # without waiting

    def wait(self) -> "Result":
        """Block until the model has finished. Raises CheckFailed if its output is not finite."""
        _ = self._outputs
        return self

    def check_unread(self) -> None:
        """Raise if the logits were not finite, and the caller used only the mask on the GPU."""
        if not self._was_read and not np.isfinite(self._wait().logits[self._index]).all():
            raise CheckFailed(
                "The model gave NaN or infinite logits in the previous call, whose result was "
                f"not read. That mask means nothing. {_CALIBRATE}"
            )

    @cached_property
    def _outputs(self) -> Outputs:
        outputs, self._was_read = self._wait(), True
        if not np.isfinite(outputs.logits[self._index]).all():
            raise CheckFailed(
                "The model gave NaN or infinite logits for this frame, so it has no mask. "
                + _CALIBRATE
            )
        return outputs

    @property
    def logits(self) -> NDArray[np.float32]:
        """The network's own small map, which covers `view`."""
        return self._outputs.logits[self._index, 0]

    @property
    def thumbnail(self) -> NDArray[np.float32] | None:
        """32×32 mean levels over the view. None for a GPU frame through a version 1 bundle."""
        thumbnails = self._outputs.thumbnail
        return self._host_thumbnail if thumbnails is None else thumbnails[self._index]

    @cached_property
    def has_picture(self) -> bool | None:
        """False for black, a flat colour, test bars or a "no signal" screen. None if unknown.

        Without a picture, an empty mask does not mean that there is no polyp.
        """
        return None if self.thumbnail is None else has_picture(self.thumbnail)

    @cached_property
    def score(self) -> float:
        """The highest probability in the frame."""
        return float(sigmoid(self._runs.highest))

    @cached_property
    def area(self) -> int:
        """The number of polyp pixels."""
        # It must equal the sum of the caller's mask, even where a pixel lies on the threshold.
        if self._mask_on_gpu or (self._graph_fits and self._outputs.mask is not None):
            return int(self._outputs.area[self._index])
        return self._runs.area if self._may_be_marked else 0

    @property
    def share(self) -> float:
        """How much of the view is polyp, from 0 to 1."""
        return self.area / (self.view.width * self.view.height)

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """H×W, true on polyps. After a GPU it is drawn from the logits, not fetched."""
        if (masks := self._outputs.mask) is not None and self._graph_fits:
            return masks[self._index].view(np.bool_)
        return self._runs.mask()

    @cached_property
    def probability(self) -> NDArray[np.float32]:
        """H×W, and 0 outside the crop."""
        probability = np.zeros((self.size.height, self.size.width), np.float32)
        probability[self.view.slices] = sigmoid(resize(self.logits, self.view.size))
        return probability

    @cached_property
    def detections(self) -> list[Detection]:
        """The mask's 8-connected regions, largest first."""
        regions = self._runs.regions() if self._may_be_marked else []
        found = (Detection(box, area, float(sigmoid(peak))) for box, area, peak in regions)
        return sorted(found, key=lambda detection: -detection.area)

    @property
    def _may_be_marked(self) -> bool:
        return bool(self.logits.max() >= self._threshold)  # interpolation cannot exceed the peak

    @cached_property
    def _runs(self) -> Runs:
        return find_runs(self.logits, self._threshold, self.size, self.view)
