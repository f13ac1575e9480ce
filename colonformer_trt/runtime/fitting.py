"""Pictures of any size through any model, with results in the picture's own pixels.

The work is split so that it can be spread over threads: `fit` where pictures are decoded,
`Segmenter.run_fitted` where the model runs, and the result's lazy fields where they are drawn.
"""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import ExifTags, Image

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box, Size, check_frame_size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.images import read_image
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


def is_encoded(image: Any) -> bool:
    """Whether it is a file or a PIL image, which say what their colours are."""
    return isinstance(image, str | os.PathLike | Image.Image)


def as_picture(image: Any) -> NDArray[np.uint8]:
    """H×W×3 bytes, from an array, a file, a PIL image or a CPU tensor."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        if image.mode[0] in "IF":  # converting would clip it to white
            raise InputError(f"This image has over 8 bits ({image.mode}). Give its file's path.")
        try:
            rgb = np.asarray(image.convert("RGB"))
        except OSError as error:
            raise InputError(f"Cannot read this image: {error}.") from None
        if image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9):
            raise InputError(
                "This image has a rotation tag, so its mask could lie either way. "
                "Give PIL.ImageOps.exif_transpose(image), or its file's path."
            )
        image = rgb
    elif _is_tensor(image):
        image = _tensor_pixels(image.detach().cpu())
    picture = as_bytes(image)
    if picture.ndim != 3 or picture.shape[2] != 3:
        raise InputError(f"A frame must have shape (height, width, 3), not {picture.shape}.")
    check_frame_size(Size.of(picture))
    return picture


def as_bytes(frame: Any) -> NDArray[np.uint8]:
    if not isinstance(frame, np.ndarray) and not _is_tensor(frame):
        raise InputError(
            "A frame must be a NumPy array, a tensor, a PIL image or a path, not "
            f"{type(frame).__name__}. For raw bytes, use numpy.frombuffer(data, numpy.uint8)."
        )
    if frame.dtype != np.uint8 and str(frame.dtype) != "torch.uint8":
        raise InputError(f"A frame must be uint8, with values from 0 to 255, not {frame.dtype}.")
    return np.asarray(frame)


def p010_bytes(frame: Any) -> NDArray[np.uint8]:
    """From bytes, or from uint16 samples. Padded rows stay where they are."""
    if not str(getattr(frame, "dtype", "")).endswith("uint16"):
        return as_bytes(frame)
    samples = np.atleast_1d(frame)
    # Read as p010, such a frame would be dark green, and show no polyp.
    if 0 < samples.flat[-2048:].max(initial=0) < 1024:
        raise InputError(
            "p010 holds each sample in the top ten of its 16 bits, and this frame's are in the "
            "bottom ten. Give `frame << 6`."
        )
    return (samples if samples.strides[-1] == 2 else samples.copy()).view(np.uint8)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _tensor_pixels(tensor: Any) -> Any:
    if tensor.ndim == 3 and tensor.shape[0] == 3 and tensor.shape[2] != 3:
        tensor = tensor.permute(1, 2, 0)
    if tensor.is_floating_point():
        tensor = (255 * tensor.float()).round()
        if not ((tensor >= 0) & (tensor <= 255)).all():
            raise InputError("A tensor of floats must run from 0 to 1. Give the picture unscaled.")
        tensor = tensor.byte()
    return tensor.contiguous()
