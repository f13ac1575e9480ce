"""Showing a result on its picture, and as plain values. Nothing is drawn over a lesion."""

from typing import Any

import cv2
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from colonformer_trt.core.frames import Box, Size
from colonformer_trt.report.drawing import Colour, draw_outline, line_thickness, model_colour
from colonformer_trt.runtime.result import Result

POLYP_COLOUR, WARNING_COLOUR = model_colour(0), model_colour(2)
PLAIN_COLOUR: Colour = (200, 200, 200)

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MOST_BOXES = 8  # more than this is noise, and would bury the picture


def describe(result: Result) -> dict[str, Any]:
    """For JSON. Boxes are x, y, width and height, and areas are in pixels."""
    regions = [
        {"box": astuple(found.box), "area": found.area, "score": round(found.score, 4)}
        for found in result.detections
    ]
    score, share = round(result.score, 4), round(result.share, 6)
    where = {"size": astuple(result.size), "view": astuple(result.view)}
    return where | {"score": score, "area": result.area, "share": share, "regions": regions}


def draw_result(picture: NDArray[np.uint8], result: Result) -> None:
    """On RGB, in place: the view, each region's outline, and a box with its score."""
    draw_view(picture, result.view)
    draw_outlines(picture, result)
    for found in result.detections[:_MOST_BOXES]:
        draw_marker(picture, found.box, f"{found.score:.2f}")


def draw_view(picture: NDArray[np.uint8], view: Box) -> None:
    if view != Size.of(picture).whole:
        _draw_box(picture, view, 1, (110, 110, 110), 1)


def draw_outlines(picture: NDArray[np.uint8], result: Result) -> None:
    if result.detections:
        draw_outline(picture, result.mask, POLYP_COLOUR)


def draw_marker(picture: NDArray[np.uint8], box: Box, text: str) -> None:
    thickness, height = line_thickness(picture), _label_size(picture, text)[1]
    left, top, _, bottom = _draw_box(picture, box, 4 * thickness, POLYP_COLOUR, thickness)
    if top >= height:
        _draw_label(picture, text, left, top - height, POLYP_COLOUR)
    elif bottom + height < len(picture):
        _draw_label(picture, text, left, bottom, POLYP_COLOUR)


def draw_status(picture: NDArray[np.uint8], text: str, colour: Colour) -> None:
    """In the top left corner, which an endoscope's picture leaves black."""
    _draw_label(picture, text, 0, 0, colour)


def _draw_box(
    picture: NDArray[np.uint8], box: Box, margin: int, colour: Colour, thickness: int
) -> tuple[int, int, int, int]:
    left, top = max(box.x - margin, 0), max(box.y - margin, 0)
    right = min(box.x + box.width + margin, picture.shape[1]) - 1
    bottom = min(box.y + box.height + margin, picture.shape[0]) - 1
    cv2.rectangle(picture, (left, top), (right, bottom), colour, thickness)
    return left, top, right, bottom


def _font_scale(picture: NDArray[np.uint8]) -> float:
    return 0.25 * line_thickness(picture)


def _label_size(picture: NDArray[np.uint8], text: str) -> tuple[int, int]:
    (width, height), _ = cv2.getTextSize(text, _FONT, _font_scale(picture), 1)
    padding = 2 * line_thickness(picture)
    return width + 2 * padding, height + 2 * padding


def _draw_label(picture: NDArray[np.uint8], text: str, x: int, y: int, colour: Colour) -> None:
    width, height = _label_size(picture, text)
    x, padding = max(0, min(x, picture.shape[1] - width)), 2 * line_thickness(picture)
    cv2.rectangle(picture, (x, y), (x + width, y + height), colour, cv2.FILLED)
    baseline = x + padding, y + height - padding
    cv2.putText(picture, text, baseline, _FONT, _font_scale(picture), (0, 0, 0), 1, cv2.LINE_AA)
