"""Pictures of any size through any model, with results in the picture's own pixels.

The work is split so that it can be spread over threads: `fit` where pictures are decoded,
`Segmenter.run_fitted` where the model runs, and the result's lazy fields where they are drawn.
"""

from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.pixels import encode_frame, resize


class Fitted(NamedTuple):
    graph_input: NDArray[np.uint8]
    size: Size  # of the picture
    view: Box  # the part of it that the model sees


def fit(
    picture: NDArray[np.uint8], contract: Contract, view: Box | None = None, *, bgr: bool = False
) -> Fitted:
    """Make the graph's input from `view`: by default the bundle's own crop, or else everything.

    Any view but the bundle's own is stretched over the bundle's crop.
    """
    frame, size = contract.frame, Size.of(picture)
    own = frame.own_view(size)
    view = view or own or size.whole
    view.check_inside(size)
    if view == own:
        frame = replace(frame, crop=None)  # the graph crops, as it will on the device
    else:
        picture = resize(picture[view.slices], frame.view.size)
    if bgr and frame.pixel_format == "bgr" and not frame.crop:
        return Fitted(picture, size, view)
    rgb = np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB), np.uint8) if bgr else picture
    return Fitted(encode_frame(rgb, frame), size, view)
