"""DICOM files. Only the tags that describe the pixels are read, so no patient's field can leak."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size

DICOM_SUFFIXES = (".dcm", ".dicom")


class Facts(NamedTuple):
    size: Size
    frames: int
    lossy: bool


def read_facts(path: Path) -> Facts:
    import pydicom

    try:
        tags = pydicom.dcmread(
            path, specific_tags=["Rows", "Columns", "NumberOfFrames"], stop_before_pixels=True
        )
        size, frames = Size(tags.Columns, tags.Rows), int(tags.get("NumberOfFrames") or 1)
        return Facts(size, frames, tags.file_meta.TransferSyntaxUID.is_compressed)
    except Exception:  # pydicom fails in many ways, and its messages may quote a field
        raise InputError(
            f"Cannot read {path}: it is not DICOM, holds no picture, or is damaged."
        ) from None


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
