"""Pictures of any size through any model, with results in the picture's own pixels.

The work is split so that it can be spread over threads: `fit` where pictures are decoded,
`segmenter.segment_all` where the model runs, and the result's lazy fields where they are drawn.
"""

from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.pixels import encode_frame, resize
from colonformer_trt.runtime.result import Result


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
