"""What an image file says about itself, read without decoding its pixels."""

import logging
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.WebPImagePlugin import WebPImageFile

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import MAX_PIXELS, Size
from colonformer_trt.data.dicom import read_facts

FORMATS = "JPEG, PNG, TIFF, BMP, WebP, PNM or DICOM"

# Called directly, since Image.open has a size limit and warnings of its own.
_READERS = (PngImageFile, JpegImageFile, BmpImageFile, WebPImageFile, PpmImageFile)
_TIFF_BYTE_ORDERS = (b"II", b"MM")
_DAMAGE = (OSError, ValueError, IndexError, TypeError, SyntaxError, struct.error)

# Keeps tifffile's own account of a damaged file off stderr, unless the program set up logging.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Header(NamedTuple):
    size: Size  # as a viewer shows it, after any rotation tag
    lossy: bool
    transparent: bool
    colour_tagged_grey: bool = False  # CVC-ClinicDB's TIFFs
    floating: bool = False
    orientation: int = 1  # the rotation tag, as EXIF numbers it
    pages: int = 1
    is_dicom: bool = False


def read_header(path: Path) -> Header:
    """Raise InputError for a file that is no image, or is over the size limit."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    with file:
        start = file.read(132)
        file.seek(0)
        try:
            if start[128:] == b"DICM":
                header: Header | None = _dicom_header(path)
            else:
                header = (
                    _tiff_header(file) if start[:2] in _TIFF_BYTE_ORDERS else _other_header(file)
                )
        except InputError:
            raise
        except _DAMAGE:
            raise damaged(path) from None
    if header is None:
        cause = f"it is cut short, or not a {FORMATS} image" if start else "the file is empty"
        raise InputError(f"Cannot read {path}: {cause}.")
    if header.size.width * header.size.height > MAX_PIXELS:
        raise InputError(
            f"{path} is {header.size}, over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Scale it down."
        )
    if header.pages > 1:
        raise InputError(f"{path} holds {header.pages} pages or frames. Save each as a file.")
    return header


def damaged(path: Path) -> InputError:
    return InputError(f"Cannot read {path}: the file is cut short or damaged. Copy it again.")


def _other_header(file: BinaryIO) -> Header | None:
    for reader in _READERS:
        file.seek(0)
        try:
            image = reader(file)
        except SyntaxError:  # Pillow's word for "another format"
            continue
        file.seek(0)
        lossy = reader is JpegImageFile or (reader is WebPImageFile and b"VP8L" not in file.read())
        tag, pages = _orientation(image.info.get("exif")), getattr(image, "n_frames", 1)
        size = turned(Size(*image.size), tag)
        return Header(size, lossy, image.has_transparency_data, orientation=tag, pages=pages)
    return None


def _orientation(stored: bytes | None) -> int:
    if stored:
        with suppress(*_DAMAGE):  # viewers ignore a broken tag, too
            exif = Image.Exif()
            exif.load(stored)
            return _valid_tag(exif.get(ExifTags.Base.Orientation))
    return 1


def _valid_tag(value: Any) -> int:
    return int(value) if value in range(1, 9) else 1


def _dicom_header(path: Path) -> Header:
    facts = read_facts(path)
    return Header(facts.size, facts.lossy, False, pages=facts.frames, is_dicom=True)


def _tiff_header(file: BinaryIO) -> Header:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > tiff.filehandle.size:
            raise ValueError("the pixels end past the file")
        tag = _valid_tag(page.tags.valueof("Orientation"))
        return Header(
            turned(Size(page.imagewidth, page.imagelength), tag),
            lossy=page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG),
            transparent=any(page.extrasamples),
            colour_tagged_grey=page.samplesperpixel == 3
            and page.photometric == tifffile.PHOTOMETRIC.MINISBLACK,
            floating=page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP,
            orientation=tag,
            pages=sum(not each.aspage().is_reduced for each in tiff.pages),  # thumbnails are none
        )


def turned(size: Size, orientation: int) -> Size:
    """From the stored size to the shown one, or back."""
    return Size(size.height, size.width) if orientation > 4 else size
