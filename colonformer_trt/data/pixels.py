"""Presenting an RGB picture as the frame that a bundle takes, for checks and scoring."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import Color, FrameFormat, Size, luma_weights, yuv_levels
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.iteration import batched


def resize(image: NDArray[np.generic], size: Size) -> NDArray:
    """Bilinear, with half-pixel centres and no antialiasing, as the network is trained."""
    if image.shape[:2] == (size.height, size.width):
        return image
    return cv2.resize(image, (size.width, size.height), interpolation=cv2.INTER_LINEAR)  # type: ignore[arg-type]


def rgb_to_yuv(color: Color, bits: int = 8) -> NDArray[np.float64]:
    """The 3×4 matrix that takes R, G, B bytes and a 1 to Y, U and V."""
    luma = np.array(luma_weights(color))
    blue, red = (np.eye(3)[[2, 0]] - luma) / (2 * (1 - luma[[2, 0], None]))
    spans, black = np.array(yuv_levels(color, bits))
    return np.column_stack([np.stack([luma, blue, red]) * (spans[:, None] / 255), black])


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
    matrix = rgb_to_yuv(frame.color, frame.bits)
    if frame.bits == 8:
        return _arrange(cv2.transform(rgb, matrix), frame)
    samples = _arrange(cv2.transform(rgb.astype(np.uint16), matrix).clip(0, 1023), frame)
    if frame.pixel_format == "p010":
        return (samples << 6).astype("<u2").view(np.uint8)
    rows, groups, _ = frame.shape
    padded = np.pad(samples, ((0, 0), (0, 6 * groups - frame.size.width), (0, 0)))
    low, middle, high = np.moveaxis(padded.reshape(rows, groups, 4, 3), 3, 0).astype("<u4", "C")
    return (low | middle << 10 | high << 20).view(np.uint8)


def _arrange(yuv: NDArray[Any], frame: FrameFormat) -> NDArray[Any]:
    """Subsample the chroma, and put the samples in the frame's order."""
    luma = yuv[..., 0]
    chroma = yuv[:, ::2, 1:].reshape(luma.shape)  # U, V, U, V, ...
    if not frame.has_chroma_plane:
        return np.dstack([chroma, luma] if frame.sample_order == "uyvy" else [luma, chroma])
    if frame.interlaced:  # from two rows of one field, and nearer to the outer one
        rows = np.arange(len(luma) // 2)
        near = 2 * rows + rows % 2
        far = np.where(rows % 2, near - 2, np.minimum(near + 2, len(luma) - 2))
        halved = cv2.addWeighted(chroma[near], 0.75, chroma[far], 0.25, 0)
    else:
        halved = cv2.addWeighted(chroma[::2], 0.5, chroma[1::2], 0.5, 0)
    return np.vstack([luma, halved])[..., None]


def yuv_to_rgb(planes: Iterable[NDArray[np.uint8]], color: Color, size: Size) -> NDArray[np.uint8]:
    """Resize Y, U and V, and then convert them, in the graph's order."""
    yuv = cv2.merge([resize(plane, size) for plane in planes])
    return np.asarray(cv2.transform(yuv, _yuv_to_rgb(color)))


@cache
def _yuv_to_rgb(color: Color, bits: int = 8) -> NDArray[np.float64]:
    """Ten bits are taken at the top of sixteen."""
    matrix = rgb_to_yuv(color, bits) * (1 if bits == 8 else 64)
    return np.linalg.inv(np.vstack([matrix, [0, 0, 0, 1]]))[:3]


def sample_view(data: NDArray[np.uint8], frame: FrameFormat) -> NDArray[np.uint8]:
    """A small colour picture of the view, from a frame's bytes. RGB formats keep their order."""
    return resize_view(data, frame, Size(128, 128))[..., :3]


def resize_view(data: NDArray[np.uint8], frame: FrameFormat, size: Size) -> NDArray[np.uint8]:
    """What the graph reads of a frame, to within a pixel. YUV becomes RGB, once it is small."""
    planes = [data[window.slices] for window in frame.windows]
    if frame.color is None:
        return resize(planes[0], size)
    if frame.bits == 10:
        planes = [_sixteen_bits(plane, frame) for plane in planes]
    # As pixels, and as pairs of pixels: OpenCV would copy a component that is picked out first.
    luma = planes[0][:, frame.view.x % 2 :][:, : frame.view.width]
    chroma = planes[-1].reshape(len(planes[-1]), -1, 2 * luma.shape[2])
    y, u, v = 0, 1, 2
    if not frame.has_chroma_plane:
        order = frame.sample_order
        y, u, v = order.index("y"), 2 + order.index("u"), 2 + order.index("v")
    yuv = np.empty((size.height, size.width, 3), luma.dtype)
    cv2.mixChannels([resize(luma, size), resize(chroma, size)], [yuv], [y, 0, u, 1, v, 2])
    rgb = cv2.transform(yuv, _yuv_to_rgb(frame.color, frame.bits))
    return np.asarray(rgb if frame.bits == 8 else cv2.convertScaleAbs(rgb))


def _sixteen_bits(window: NDArray[np.uint8], frame: FrameFormat) -> NDArray[Any]:
    """A 10-bit window as nv12 or uyvy would hold it, with each sample at the top of a uint16."""
    if window.strides[2] != 1:
        window = window.copy()
    if frame.pixel_format == "p010":
        return window.view("<u2")
    words = window.view("<u4")
    samples = np.empty((*words.shape, 3), np.uint16)
    samples[..., 0], samples[..., 1], samples[..., 2] = words << 6, words >> 4, words >> 14
    samples &= 0xFFC0
    view = frame.view
    left = view.x % 6 // 2 * 2
    right = left + (view.x % 2 + view.width + 1) // 2 * 2
    return samples.reshape(len(words), -1, 2)[:, left:right]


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
