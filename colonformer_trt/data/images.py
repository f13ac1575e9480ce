"""Reading, writing and listing image files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import atomic_file
from colonformer_trt.data.declaration import DECLARATION, declared_for, how_to_declare
from colonformer_trt.data.dicom import DICOM_SUFFIXES, read_facts, read_pixels
from colonformer_trt.data.headers import Header, damaged, read_header
from colonformer_trt.data.jpeg import decode_jpeg

IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm")
)
_DEEPEST_UNSCALED = 14  # bits


def is_image(path: Path | str) -> bool:
    """Whether the suffix is that of a still image. DICOM's serves video too, so it is opened."""
    suffix = Path(path).suffix.lower()
    if suffix in DICOM_SUFFIXES:
        with suppress(InputError):  # it is reported when it is read
            return read_facts(Path(path)).frames == 1
        return True
    return suffix in IMAGE_SUFFIXES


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
    pixels = decode(path, header, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels.dtype == np.uint16:
        pixels = (pixels >> (_depth(path, int(pixels.max())) - 8)).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise InputError(f"{path} holds {pixels.dtype} values. Save it with 8 or 16 bits.")
    return pixels


def _depth(path: Path, peak: int) -> int:
    """Of the values in a 16-bit file. Those of a 10- to 14-bit camera would read as dark."""
    declared, used = declared_for(path.parent).bits, peak.bit_length()
    if declared and used > declared:
        raise InputError(f"{path} holds {used}-bit values, and {DECLARATION} says {declared}.")
    if not declared and 0 < used <= _DEEPEST_UNSCALED:
        likely = max(8, used + used % 2)
        raise InputError(
            f"{path} has 16 bits, but its values reach only {peak}. Is it {likely}-bit data, or "
            "nearly black? " + how_to_declare(path.parent, f"bits = {likely}")
        )
    return declared or 16


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Stored pixels as a viewer shows them, by their rotation tag."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down, across = (-1 if orientation in tags else 1 for tags in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::down, ::across])


def decode(path: Path, header: Header, flags: int) -> NDArray[Any]:
    """Upright pixels, H×W or H×W×3 RGB, at the depth that OpenCV's `flags` ask for."""
    if header.colour_tagged_grey:
        return _decode_mistagged_tiff(path)
    if header.is_dicom:
        return read_pixels(path)
    data = path.read_bytes()
    if data.startswith(b"\xff\xd8") and (rgb := decode_jpeg(data, path)) is not None:
        return upright(rgb, header.orientation)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)  # imread fails on some names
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
