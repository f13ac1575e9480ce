"""Presenting an RGB picture as the frame that a bundle takes, for checks and scoring."""

from collections.abc import Iterable, Iterator
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import Color, FrameFormat, Size, luma_weights
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.iteration import batched


def resize(image: NDArray[np.generic], size: Size) -> NDArray:
    """Bilinear, with half-pixel centres and no antialiasing, as the network is trained."""
    if image.shape[:2] == (size.height, size.width):
        return image
    return cv2.resize(image, (size.width, size.height), interpolation=cv2.INTER_LINEAR)  # type: ignore[arg-type]


def rgb_to_yuv(color: Color) -> NDArray[np.float64]:
    """The 3×4 matrix that takes R, G, B bytes and a 1 to Y, U, V bytes."""
    luma = np.array(luma_weights(color))
    blue, red = (np.eye(3)[[2, 0]] - luma) / (2 * (1 - luma[[2, 0], None]))
    limited = color.endswith("limited")
    spans = np.array([219, 224, 224] if limited else [255] * 3)[:, None] / 255
    return np.column_stack([np.stack([luma, blue, red]) * spans, [16 * limited, 128, 128]])


def without_border(image: NDArray[np.uint8], frame: FrameFormat | None) -> NDArray[np.uint8]:
    view = frame and frame.own_view(Size.of(image))
    return image[view.slices] if view else image


def encode_frame(image: NDArray[np.uint8], frame: FrameFormat) -> NDArray[np.uint8]:
    """Stretch an RGB picture over the frame's crop, on black, in the frame's pixel format."""
    rgb = resize(image, frame.view.size)
    if frame.crop:
        canvas = np.zeros((frame.size.height, frame.size.width, 3), np.uint8)
        canvas[frame.view.slices] = rgb
        rgb = canvas
    if frame.pixel_format == "rgb":
        return rgb
    if frame.color is None:
        code = getattr(cv2, f"COLOR_RGB2{frame.pixel_format.upper()}")
        return np.asarray(cv2.cvtColor(rgb, code))
    yuv = cv2.transform(rgb, rgb_to_yuv(frame.color))
    luma = yuv[..., 0]
    chroma = yuv[:, ::2, 1:].reshape(frame.size.height, frame.size.width)  # U, V, U, V, ...
    if frame.pixel_format == "nv12":
        halved = cv2.addWeighted(chroma[::2], 0.5, chroma[1::2], 0.5, 0)
        return np.vstack([luma, halved])[..., None]
    return np.dstack([chroma, luma] if frame.pixel_format == "uyvy" else [luma, chroma])


def yuv_to_rgb(planes: Iterable[NDArray[np.uint8]], color: Color, size: Size) -> NDArray[np.uint8]:
    """Resize Y, U and V, and then convert them, in the graph's order."""
    yuv = cv2.merge([resize(plane, size) for plane in planes])
    return np.asarray(cv2.transform(yuv, _yuv_to_rgb(color)))


@cache
def _yuv_to_rgb(color: Color) -> NDArray[np.float64]:
    return np.linalg.inv(np.vstack([rgb_to_yuv(color), [0, 0, 0, 1]]))[:3]


def sample_view(data: NDArray[np.uint8], frame: FrameFormat) -> NDArray[np.uint8]:
    """A small colour picture of the view, from a frame's bytes. RGB formats keep their order."""
    size, layout, (rows, columns) = Size(128, 128), frame.pixel_format, frame.view.slices
    if frame.color is None:
        return resize(data[rows, columns], size)[..., :3]
    chroma = data[frame.windows[-1].slices]
    if layout == "nv12":
        planes = data[rows, columns, 0], chroma[:, ::2, 0], chroma[:, 1::2, 0]
    else:
        luma = layout.index("y")
        planes = data[rows, columns, luma], chroma[:, ::2, 1 - luma], chroma[:, 1::2, 1 - luma]
    return yuv_to_rgb(planes, frame.color, size)


def fill_batch(frames: list[NDArray[np.uint8]], batch: int) -> NDArray[np.uint8]:
    """Stack frames, repeating the last to fill the batch."""
    if batch == 1:
        return np.ascontiguousarray(frames[0])[None]
    return np.stack(frames + frames[-1:] * (batch - len(frames)))


def encode_batches(
    images: Iterable[NDArray[np.uint8]], contract: Contract
) -> Iterator[NDArray[np.uint8]]:
    """Stream RGB pictures as full batches of the graph's input."""
    frames = (encode_frame(image, contract.frame) for image in images)
    return (fill_batch(batch, contract.batch) for batch in batched(frames, contract.batch))
