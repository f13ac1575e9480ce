"""One picture of a data set with its masks outlined, where a wrong mask shows at a glance."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.text import storable
from colonformer_trt.data.field_of_view import view_only
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.layouts import find_layouts
from colonformer_trt.data.masks import HALF
from colonformer_trt.data.samples import Sample
from colonformer_trt.data.survey import SetSurvey, Survey
from colonformer_trt.report.drawing import draw_outline, model_colour, shrink

_COLUMNS = 8
_MOST_ROWS = 3  # for each set
_TILE = 192
_CAPTION = 22
_HEADING = 40
_BACKGROUND = 28
_NAME_LENGTH = 12


def check_sheet_path(path: Path, data: Path) -> None:
    """Refuse to put the sheet where it would replace, or be taken for, an image or a mask."""
    for layout in find_layouts(data) if data.is_dir() else ():
        folders = {file.parent for file in (*layout.images, *layout.masks)}
        if path.parent.resolve() in {folder.resolve() for folder in folders}:
            raise InputError(f"{path} would lie among the data. Put the sheet in another folder.")


def write_contact_sheet(survey: Survey, path: Path | str) -> None:
    """For each set, up to 24 samples spread evenly from the smallest polyp to the largest."""
    write_image(Path(path), np.vstack([_block(found) for found in survey.sets]))


def _block(found: SetSurvey) -> NDArray[np.uint8]:
    count = min(len(found.samples), _COLUMNS * _MOST_ROWS)
    spread = np.linspace(0, len(found.samples) - 1, count).round().astype(int)
    rows, step = -(-count // _COLUMNS), _TILE + _CAPTION
    block = np.full((_HEADING + rows * step, _COLUMNS * _TILE, 3), _BACKGROUND, np.uint8)
    _write(block, f"{found.name}: {count} of {len(found.samples)} images", 6, 28, scale=0.7)
    for place, index in enumerate(np.argsort(found.areas, kind="stable")[spread]):
        sample, area = found.samples[index], found.areas[index]
        x, y = place % _COLUMNS * _TILE + 2, _HEADING + place // _COLUMNS * step
        tile = _tile(sample)
        bottom = y + _TILE - 4
        block[bottom - tile.shape[0] : bottom, x : x + tile.shape[1]] = tile
        name = sample.name if len(sample.name) <= _NAME_LENGTH else f"{sample.name[:10]}..."
        _write(block, f"{name}  {f'{area:.1%}' if area else 'no polyp'}", x + 2, bottom + 16, 0.45)
    return block


def _tile(sample: Sample) -> NDArray[np.uint8]:
    image = shrink(view_only(read_image(sample.image)), _TILE - 4)
    draw_outline(image, shrink(sample.read_truth() > HALF, _TILE - 4), model_colour(0))
    return image


def _write(image: NDArray[np.uint8], text: str, x: int, y: int, scale: float) -> None:
    text = storable(text)
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, (235,) * 3, 1, cv2.LINE_AA)
