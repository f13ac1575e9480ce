"""Drawing on frames so that the lesion stays visible."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Colour = tuple[int, int, int]

# RGB. Mucosa is red and pink, so no outline is.
TRUTH_COLOUR: Colour = (255, 255, 255)
MODEL_COLOURS: tuple[Colour, ...] = (
    (0, 200, 83),
    (41, 121, 255),
    (255, 196, 0),
    (0, 210, 230),
    (170, 70, 255),
    (150, 170, 20),
    (0, 121, 107),
    (120, 144, 156),
)


def model_colour(index: int) -> Colour:
    return MODEL_COLOURS[index % len(MODEL_COLOURS)]


def css_colour(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def line_thickness(image: NDArray[Any]) -> int:
    """1 pixel on a thumbnail, 2 at 384×288, 4 at 1080p."""
    return max(1, round(math.sqrt(min(image.shape[:2])) / 9))


def draw_outline(image: NDArray[np.uint8], mask: NDArray[Any], colour: Colour) -> None:
    """Trace the edges of `mask` (bool, or non-zero on the polyp) on `image`, in place."""
    if mask.shape != image.shape[:2]:
        raise ValueError(f"A {mask.shape} mask does not fit a {image.shape} image.")
    filled = np.ascontiguousarray(mask.view(np.uint8) if mask.dtype == bool else mask, np.uint8)
    contours, _ = cv2.findContours(filled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(image, contours, -1, colour, line_thickness(image), cv2.LINE_AA)


def shrink(image: NDArray[Any], longest: int) -> NDArray[Any]:
    """A copy whose longer side is at most `longest`. A bool mask keeps even its smallest spot."""
    height, width = image.shape[:2]
    scale = min(1.0, longest / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    if image.dtype == bool:
        return cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
