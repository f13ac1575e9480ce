"""DICOM files. Only the tags that describe the pixels are read, so no patient's field can leak."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size

DICOM_SUFFIXES = (".dcm", ".dicom")

_TAGS: Any = ["Rows", "Columns", "NumberOfFrames", "FrameTime", "CineRate"]


class Facts(NamedTuple):
    size: Size
    frames: int
    lossy: bool
    fps: float | None
    is_mpeg: bool  # it wraps a video file


def read_facts(path: Path) -> Facts:
    import pydicom

    try:
        tags = pydicom.dcmread(path, specific_tags=_TAGS, stop_before_pixels=True)
        size, frames = Size(tags.Columns, tags.Rows), int(tags.get("NumberOfFrames") or 1)
        syntax, step_ms = tags.file_meta.TransferSyntaxUID, tags.get("FrameTime")
        fps = 1000 / step_ms if step_ms else tags.get("CineRate")
        is_mpeg = syntax in pydicom.uid.MPEGTransferSyntaxes
        return Facts(size, frames, syntax.is_compressed, float(fps) if fps else None, is_mpeg)
    except Exception:  # pydicom fails in many ways, and its messages may quote a field
        raise InputError(
            f"Cannot read {path}: it is not DICOM, holds no picture, or is damaged."
        ) from None


def read_mpeg(path: Path) -> bytes:
    """The video file that it wraps."""
    import pydicom

    try:
        content = pydicom.dcmread(path, specific_tags=["PixelData"]).PixelData
        return b"".join(list(pydicom.encaps.generate_fragments(content))[1:])  # after the index
    except Exception:
        raise InputError(f"Cannot read {path}: it is cut short or damaged.") from None


def read_pixels(path: Path, index: int = 0) -> NDArray[np.uint8]:
    """One frame, as H×W×3 RGB."""
    from pydicom import Dataset, pixels

    tags = Dataset()
    try:
        frame: Any = pixels.pixel_array(path, ds_out=tags, index=index)
        full = 2**tags.BitsStored - 1
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            frame = pixels.apply_color_lut(frame, tags)
            full = 255 if frame.max() <= 255 else 65535
    except Exception:
        syntax = getattr(getattr(tags, "file_meta", None), "TransferSyntaxUID", None)
        kind = f" ({syntax.name})" if syntax else ""
        raise InputError(
            f"Cannot read {path}: its pixels{kind} are damaged, or need a decoder that pydicom "
            "lacks here. Export it uncompressed, or as baseline JPEG."
        ) from None
    if frame.dtype.kind != "u":
        raise InputError(f"{path} holds signed or floating-point pixels, as no endoscope gives.")
    if tags.PhotometricInterpretation == "MONOCHROME1":
        frame = full - frame
    levels = np.rint(frame * (255 / full)).astype(np.uint8)
    return levels if levels.ndim == 3 else np.dstack([levels] * 3)
