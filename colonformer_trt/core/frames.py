"""Sizes, crops and the pixel formats that a graph can take."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import Record

PixelFormat = Literal["rgb", "bgr", "rgba", "bgra", "uyvy", "yuyv", "nv12"]
Color = Literal["bt601-limited", "bt601-full", "bt709-limited", "bt709-full"]

YUV_FORMATS = ("uyvy", "yuyv", "nv12")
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


class FrameFormat(Record, frozen=True):
    """The bytes of one frame. The network sees `crop`; the mask covers the whole frame."""

    size: Size
    pixel_format: PixelFormat = "rgb"
    color: Color | None = None
    crop: Box | None = None

    def __post_init__(self) -> None:
        check_frame_size(self.size)
        if self.crop:
            self.crop.check_inside(self.size)
        if self.pixel_format not in YUV_FORMATS:
            if self.color:
                raise InputError(f"--color is for {', '.join(YUV_FORMATS)} frames only.")
            return
        if not self.color:
            raise InputError(f"A {self.pixel_format} frame needs a colour standard (--color).")
        if self.size.width % 2 or (self.pixel_format == "nv12" and self.size.height % 2):
            sides = "width and height" if self.pixel_format == "nv12" else "width"
            raise InputError(f"A {self.pixel_format} frame needs an even {sides}, not {self.size}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Rows, columns and bytes per column. NV12's chroma rows follow its luma rows."""
        if self.pixel_format == "nv12":
            return self.size.height * 3 // 2, self.size.width, 1
        depth = 2 if self.pixel_format in YUV_FORMATS else len(self.pixel_format)
        return self.size.height, self.size.width, depth

    @property
    def view(self) -> Box:
        """The part of the frame that the network sees."""
        return self.crop or self.size.whole

    @property
    def windows(self) -> tuple[Box, ...]:
        """The rows and columns of `shape` that a graph reads: the view, and its chroma."""
        view = self.view
        if self.pixel_format not in YUV_FORMATS:
            return (view,)
        left, right = view.x // 2 * 2, (view.x + view.width + 1) // 2 * 2  # whole pairs
        luma = Box(left, view.y, right - left, view.height)
        if self.pixel_format != "nv12":
            return (luma,)
        top, bottom = view.y // 2, (view.y + view.height + 1) // 2
        return luma, Box(left, self.size.height + top, right - left, bottom - top)

    def own_view(self, size: Size) -> Box | None:
        """A picture of the frame's size is a capture. On any other, the crop means nothing."""
        return self.view if size == self.size else None

    def __str__(self) -> str:
        crop = f"cropped to {self.crop}" if self.crop else None
        return " ".join(filter(None, (str(self.size), self.pixel_format, self.color, crop)))


def luma_weights(color: Color) -> tuple[float, float, float]:
    """The shares of red, green and blue in luma."""
    red, blue = (0.299, 0.114) if color.startswith("bt601") else (0.2126, 0.0722)
    return red, 1 - red - blue, blue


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
