"""Pictures of any size through any model, with results in the picture's own pixels.

The work is split so that it can be spread over threads: `fit` where pictures are decoded,
`segment_all` where the model runs, and the result's lazy fields where they are drawn.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.pixels import encode_frame, resize
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.result import Result
from colonformer_trt.runtime.segmenter import Segmenter

T = TypeVar("T")


class Fitted(NamedTuple):
    graph_input: NDArray[np.uint8]
    size: Size  # of the picture
    view: Box  # the part of it that the model sees


def whole(size: Size) -> Box:
    return Box(0, 0, size.width, size.height)


def polyp_share(result: Result) -> float:
    """How much of the view is polyp."""
    return result.area / (result.view.width * result.view.height)


def own_view(contract: Contract, size: Size) -> Box | None:
    """A `--frame` bundle's crop, which means nothing on a frame of another size."""
    return contract.frame.view if contract.fixed_frame and size == contract.frame.size else None


def fit(
    picture: NDArray[np.uint8], contract: Contract, view: Box | None = None, *, bgr: bool = False
) -> Fitted:
    """Make the graph's input from `view`: by default the bundle's own crop, or else everything.

    Any view but the bundle's own is stretched over the bundle's crop.
    """
    frame, size = contract.frame, Size(picture.shape[1], picture.shape[0])
    view = view or own_view(contract, size) or whole(size)
    view.check_inside(size)
    if view == own_view(contract, size):
        frame = replace(frame, crop=None)  # the graph crops, as it will on the device
    else:
        picture = resize(picture[view.slices], Size(frame.view.width, frame.view.height))
    if bgr and frame.pixel_format == "bgr" and not frame.crop:
        return Fitted(picture, size, view)
    rgb = np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB), np.uint8) if bgr else picture
    return Fitted(encode_frame(rgb, frame), size, view)


def segment_one(segment: Segmenter, fitted: Fitted) -> Result | CheckFailed:
    """A frame that the model fails on gives the error, so that the caller can go on."""
    try:
        return _placed(segment(fitted.graph_input), fitted, segment.contract)
    except CheckFailed as error:
        return error


def segment_all(
    segment: Segmenter, items: Iterable[tuple[T, Fitted]]
) -> Iterator[tuple[T, Result | CheckFailed]]:
    """`segment_one` for each item, in order, with batches filled and uploads overlapped."""
    source = iter(items)
    waiting: deque[tuple[T, Fitted]] = deque()

    def inputs() -> Iterator[NDArray[np.uint8]]:
        for item in source:
            waiting.append(item)
            yield item[1].graph_input

    while True:
        try:
            for result in segment.stream(inputs()):
                tag, fitted = waiting.popleft()
                yield tag, _placed(result, fitted, segment.contract)
            return
        except CheckFailed:  # it ended the stream, with other frames in flight
            while waiting:
                tag, fitted = waiting.popleft()
                yield tag, segment_one(segment, fitted)


def _placed(result: Result, fitted: Fitted, contract: Contract) -> Result:
    """Move a result from the graph's frame to the picture, through its logits."""
    if (result.size, result.view) == (fitted.size, fitted.view):
        return result
    unused = np.empty(0, np.int32)  # the graph's score and area are of its own frame
    outputs = Outputs(None, result.logits[None, None], unused.view(np.float32), unused)
    return Result(lambda: outputs, 0, contract, fitted.size, fitted.view)
