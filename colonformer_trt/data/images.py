"""Reading, writing and listing image files."""

import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import atomic_file
from colonformer_trt.data.headers import Header, damaged, read_header

IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
)


def is_image(path: Path | str) -> bool:
    """Whether the suffix is that of a still image."""
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def list_images(folder: Path) -> list[Path]:
    """The images directly in `folder`, in natural order (2 before 10), without hidden files."""
    return [path for path in list_visible(folder) if is_image(path) and not path.is_dir()]


def list_visible(folder: Path) -> list[Path]:
    """A folder's entries in natural order, without what operating systems leave behind."""
    try:
        entries = list(Path(folder).iterdir())
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    litter = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
    return sorted((path for path in entries if not path.name.startswith(litter)), key=_natural)


def read_image(path: Path) -> NDArray[np.uint8]:
    """The picture that a viewer shows, as contiguous H×W×3 RGB."""
    path = Path(path)
    header = read_header(path)
    if header.floating:
        raise InputError(f"{path} holds floating-point values. Save it with 8 or 16 bits.")
    pixels = decode(path, header, cv2.IMREAD_COLOR)
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise InputError(f"{path} holds {pixels.dtype} values. Save it with 8 or 16 bits.")
    return pixels


def decode(path: Path, header: Header, flags: int) -> NDArray[Any]:
    """Upright pixels, H×W or H×W×3 RGB, at the depth that OpenCV's `flags` ask for."""
    if header.colour_tagged_grey:
        return _decode_mistagged_tiff(path)
    try:
        # Unlike imread, imdecode refuses a cut-off JPEG and takes any file name.
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise damaged(path)
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)


def write_image(path: Path, image: NDArray[Any]) -> None:
    """Write RGB or grey pixels in the format of the suffix. A bool mask is stored as 0 and 255."""
    path = Path(path)
    if image.dtype == bool:
        image = image.astype(np.uint8) * np.uint8(255)
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if not cv2.haveImageWriter(f"x{path.suffix}"):
        raise InputError(f"Cannot tell an image format from {path}. End it with .png or .jpg.")
    done, encoded = cv2.imencode(path.suffix, image)
    if not done:
        raise InputError(f"Cannot store this image as {path}. Use .png.")
    with atomic_file(path, durable=False) as partial:
        partial.write_bytes(encoded.data)


def _decode_mistagged_tiff(path: Path) -> NDArray[Any]:
    """OpenCV would turn these three colour samples grey, and Pillow refuses them."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            return np.ascontiguousarray(np.moveaxis(page.asarray(), page.axes.index("S"), -1))
    except Exception as error:  # each compression has errors of its own
        raise InputError(f"Cannot read {path}: {error}. Save it as PNG.") from None


def _natural(path: Path) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
