"""Sizes, crops and the pixel formats that a graph can take."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import Record

PixelFormat = Literal["rgb", "bgr", "rgba", "bgra", "uyvy", "yuyv", "nv12", "p010", "v210"]
Color = Literal["bt601-limited", "bt601-full", "bt709-limited", "bt709-full"]

YUV_FORMATS = ("uyvy", "yuyv", "nv12", "p010", "v210")
MAX_PIXELS = 64_000_000


class Size(Record, frozen=True):
    width: int
    height: int

    @classmethod
    def parse(cls, text: str | int) -> "Size":
        """Read "352" or "1920x1080", width first."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×]\s*(\d{1,9})\s*)?", str(text))
        if not match:
            raise InputError(f"{text!r} is not a size. Write it as 352 or 1920x1080.")
        return cls(int(match[1]), int(match[2] or match[1]))

    @classmethod
    def of(cls, picture: Any) -> "Size":
        """The size of an array whose first two axes are rows and columns."""
        return cls(picture.shape[1], picture.shape[0])

    @property
    def whole(self) -> "Box":
        return Box(0, 0, self.width, self.height)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


class Box(Record, frozen=True):
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def parse(cls, given: "BoxLike") -> "Box":
        """Read "X,Y,W,H", or four whole numbers in that order."""
        text = str(given)
        if isinstance(given, Iterable) and not isinstance(given, str):
            text = ",".join(map(str, given))
        if not re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*){3}", text):
            raise InputError(f"{text!r} is not a crop. Write X,Y,W,H, such as 320,0,1280,1080.")
        return cls(*map(int, text.split(",")))

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, to index an image."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def iou(self, other: "Box", margin: int = 0) -> float:
        """Intersection over union, once each box is grown by `margin` on every side."""
        a, b, grown = self, other, 2 * margin
        width = min(a.x + a.width, b.x + b.width) - max(a.x, b.x) + grown
        height = min(a.y + a.height, b.y + b.height) - max(a.y, b.y) + grown
        if width <= 0 or height <= 0:
            return 0.0
        both = (a.width + grown) * (a.height + grown) + (b.width + grown) * (b.height + grown)
        return width * height / (both - width * height)

    def union(self, other: "Box") -> "Box":
        x, y = min(self.x, other.x), min(self.y, other.y)
        right = max(self.x + self.width, other.x + other.width)
        return Box(x, y, right - x, max(self.y + self.height, other.y + other.height) - y)

    def check_inside(self, size: Size) -> None:
        fits = self.x + self.width <= size.width and self.y + self.height <= size.height
        if not fits or min(self.x, self.y) < 0 or min(self.width, self.height) < 1:
            raise InputError(f"The crop {self} (X,Y,W,H) does not lie inside a {size} frame.")

    def __str__(self) -> str:
        return f"{self.x},{self.y},{self.width},{self.height}"


BoxLike = Box | str | Iterable[int]


class Window(NamedTuple):
    """Part of a frame's array."""

    rows: range
    columns: range

    @property
    def slices(self) -> tuple[slice, slice]:
        rows, columns = self
        return slice(rows.start, rows.stop, rows.step), slice(columns.start, columns.stop)


class FrameFormat(Record, frozen=True):
    """The bytes of one frame. The network sees `crop`; the mask covers the whole frame."""

    size: Size
    pixel_format: PixelFormat = "rgb"
    color: Color | None = None
    crop: Box | None = None
    interlaced: bool = False  # both fields are woven into the frame, and the top one is read

    def __post_init__(self) -> None:
        check_frame_size(self.size)
        if self.crop:
            self.crop.check_inside(self.size)
        if self.interlaced and self.view.height < 2:
            raise InputError("An interlaced frame, and its crop, need at least two rows.")
        if self.pixel_format not in YUV_FORMATS:
            if self.color:
                raise InputError(f"--color is for {', '.join(YUV_FORMATS)} frames only.")
            return
        if not self.color:
            raise InputError(f"A {self.pixel_format} frame needs a colour standard (--color).")
        if self.size.width % 2 or (self.has_chroma_plane and self.size.height % 2):
            sides = "width and height" if self.has_chroma_plane else "width"
            raise InputError(f"A {self.pixel_format} frame needs an even {sides}, not {self.size}.")

    @property
    def bits(self) -> int:
        """In each sample."""
        return 10 if self.pixel_format in ("p010", "v210") else 8

    @property
    def has_chroma_plane(self) -> bool:
        """4:2:0: rows of U, V, U, V follow the luma rows, one for every two."""
        return self.pixel_format in ("nv12", "p010")

    @property
    def sample_order(self) -> str:
        """What repeats along a row, in a format with one plane."""
        return "uyvy" if self.pixel_format == "v210" else self.pixel_format

    @property
    def shape(self) -> tuple[int, int, int]:
        """Rows, columns and bytes per column.

        A column is a pixel, but in v210 it is six, and rows are padded to a multiple of 48.
        """
        width, height = self.size.width, self.size.height
        if self.pixel_format == "v210":
            return height, (width + 47) // 48 * 8, 16
        if self.has_chroma_plane:
            return height * 3 // 2, width, 1 if self.bits == 8 else 2
        return height, width, 2 if self.color else len(self.pixel_format)

    @property
    def view(self) -> Box:
        """The part of the frame that the network sees."""
        return self.crop or self.size.whole

    @property
    def windows(self) -> tuple[Window, ...]:
        """The rows and columns of `shape` that a graph reads: the view, and its chroma.

        cpp/src/bundle.cpp has the same rule.
        """
        view, step = self.view, 2 if self.interlaced else 1
        unit = 6 if self.pixel_format == "v210" else 1
        pair = 2 if self.color and unit == 1 else 1  # two columns share their chroma
        first, last = view.x // unit, (view.x + view.width - 1) // unit
        columns = range(first // pair * pair, (last // pair + 1) * pair)
        rows = range(view.y + view.y % step, view.y + view.height, step)
        if not self.has_chroma_plane:
            return (Window(rows, columns),)
        # The chroma rows alternate between the fields too, and each serves two rows of its field.
        top, bottom = (self.size.height + row // (2 * step) * step for row in (rows[0], rows[-1]))
        return Window(rows, columns), Window(range(top, bottom + 1, step), columns)

    def own_view(self, size: Size) -> Box | None:
        """A picture of the frame's size is a capture. On any other, the crop means nothing."""
        return self.view if size == self.size else None

    def __str__(self) -> str:
        crop = f"cropped to {self.crop}" if self.crop else None
        scan = "interlaced" if self.interlaced else None
        return " ".join(filter(None, (str(self.size), self.pixel_format, self.color, scan, crop)))


def is_hd(size: Size) -> bool:
    """Players take untagged video of such a size for BT.709, and any other for BT.601."""
    return size.width >= 1280 or size.height > 576


def luma_weights(color: Color) -> tuple[float, float, float]:
    """The shares of red, green and blue in luma."""
    red, blue = (0.299, 0.114) if color.startswith("bt601") else (0.2126, 0.0722)
    return red, 1 - red - blue, blue


def yuv_levels(color: Color, bits: int) -> tuple[list[int], list[int]]:
    """The spans of Y, U and V, and their values for black."""
    unit = 2 ** (bits - 8)
    if color.endswith("limited"):
        return [219 * unit, 224 * unit, 224 * unit], [16 * unit, 128 * unit, 128 * unit]
    return [2**bits - 1] * 3, [0, 128 * unit, 128 * unit]


def turning_pixels(cells: int, pixels: int) -> list[int]:
    """The pixels on either side of each cell's centre, when `cells` are resized to `pixels`.

    A bilinear resize is linear from each of these to the next, so they hold all its peaks.
    """
    before = [((2 * cell + 1) * pixels - cells) // (2 * cells) for cell in range(cells)]
    sides = {0, pixels - 1, *before, *(pixel + 1 for pixel in before)}
    return sorted(pixel for pixel in sides if 0 <= pixel < pixels)


def check_frame_size(size: Size) -> None:
    if min(size.width, size.height) < 1 or size.width * size.height > MAX_PIXELS:
        raise InputError(
            f"A frame must hold from 1 pixel to {MAX_PIXELS // 10**6} megapixels, not {size}."
        )
