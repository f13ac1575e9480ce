"""Finding the endoscope's picture inside a frame's black border."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.colours import brightest_channel
from colonformer_trt.data.footage import find_footage
from colonformer_trt.data.images import read_image
from colonformer_trt.data.iteration import evenly
from colonformer_trt.data.picture import has_picture, thumbnail_of
from colonformer_trt.data.pixels import resize
from colonformer_trt.data.video import Recording

SAMPLES = 24

_ENOUGH_KEY_FRAMES = 8
_ROUGH_SIDE = 480  # of the copy that is searched, where that is done for each picture
_WIDE_BORDER = 0.755  # a still whose picture fills less of it is cropped: 4:3 in 16:9 is
_BRIGHTEST_BLACK = 20  # video black is 16 when its range is mislabelled
_ABOVE_BLACK = 10
_LIT_SHARE = 0.25  # of the samples: more than a title card or a flash, less than a dark lumen
_LEAST_SHARE = 0.15  # of the frame: anything smaller is a highlight in a dark picture
_LEAST_MOVED_SHARE = 0.01  # of the frame
_LEAST_MOVING = 0.15  # of the steps between samples: more than title cards give a still panel
_LEAST_SEEN = 0.9  # of the picture, inside a crop
_LEAST_FILLED = 0.75  # of a crop, by the picture


class FieldOfView(NamedTuple):
    size: Size  # of the frame
    box: Box  # the whole frame if it has no border, or if no picture stands out


class View(NamedTuple):
    seen: Box  # by the model. In doubt it is more: a crop can hide a polyp
    shown: Box | None  # in outputs. In doubt it is less: a border can hold a name


def find_crop(source: Path | str, frame: Size) -> Box:
    """The `--crop` for a bundle that takes `frame`, from samples of the same device."""
    size, box = find_field_of_view(source)
    if size != frame:
        raise InputError(
            f"{source} holds {size} frames, so it cannot give a crop for --frame {frame}. "
            "Give frames as the device delivers them."
        )
    return box


def crop_mismatch(source: Path | str, frame: FrameFormat) -> str | None:
    """What is wrong with a bundle's crop, if `source` holds frames of the bundle's size."""
    try:
        size, found = find_field_of_view(source)
    except InputError:  # mixed sizes are not one device's, and a bad file is reported when read
        return None
    return crop_fault(source, found, frame) if size == frame.size else None


def crop_fault(source: Path | str, found: Box, frame: FrameFormat) -> str | None:
    crop = frame.view
    width = min(found.x + found.width, crop.x + crop.width) - max(found.x, crop.x)
    height = min(found.y + found.height, crop.y + crop.height) - max(found.y, crop.y)
    shared = max(width, 0) * max(height, 0)
    if shared < _LEAST_SEEN * found.width * found.height:
        fault = "leaves out part of"
    elif shared < _LEAST_FILLED * crop.width * crop.height:
        fault = "takes in a wide border round"
    else:
        return None
    return f"The crop {crop} {fault} the picture in {source}. Export with --crop {found}."


def find_field_of_view(source: Path | str) -> FieldOfView:
    """For a video, an image, or a folder of either, all of one size."""
    images, videos = find_footage(Path(source))
    share = math.ceil(SAMPLES / max(1, len(videos)))
    samples = (video.sample(share, _ENOUGH_KEY_FRAMES) for video in videos)
    return field_of_view_of(chain(_stills(images), *samples))


def field_of_view_of_files(images: Sequence[Path]) -> FieldOfView:
    return field_of_view_of(_stills(images))


def _stills(images: Sequence[Path]) -> Iterator[NDArray[np.uint8]]:
    """Evenly spread. An unreadable file is an error only if all are: the rest show the view."""
    chosen = evenly(SAMPLES, len(images))
    errors = []
    for index in chosen:
        try:
            yield read_image(images[index])
        except InputError as error:
            errors.append(error)
    if errors and len(errors) == len(chosen):
        raise errors[0]


def field_of_view_of(frames: Iterable[NDArray[np.uint8]]) -> FieldOfView:
    """From RGB frames of one size. Screens such as test bars count only if that is all."""
    surveys: dict[bool, Survey] = {}
    size = None
    for frame in frames:
        if (size := size or Size.of(frame)) != Size.of(frame):
            raise InputError(
                f"The frames differ in size ({size} and {Size.of(frame)}), so they have no one "
                "field of view. Give frames from one device."
            )
        surveys.setdefault(shows_tissue(frame), Survey(size)).add(frame)
    if size is None:
        raise InputError("There are no frames to find the field of view in.")
    return FieldOfView(size, surveys[max(surveys)].view().seen)


def survey_recording(recording: Recording) -> dict[Size, View]:
    """For each size of frame in which a sample shows tissue."""
    surveys: dict[Size, Survey] = {}
    for frame in filter(shows_tissue, recording.sample(SAMPLES, _ENOUGH_KEY_FRAMES)):
        size = Size.of(frame)
        surveys.setdefault(size, Survey(size)).add(frame)
    return {size: survey.view() for size, survey in surveys.items()}


def still_view(picture: NDArray[np.uint8]) -> View:
    """From the picture alone. Models are trained on stills with narrow borders, so those stay."""
    size = Size.of(picture)
    if not shows_tissue(small := resize(picture, rough_size(size))):
        return View(size.whole, None)
    survey = Survey(size)
    survey.add(small)
    seen, shown = survey.view()
    is_wide = seen.width * seen.height < _WIDE_BORDER * size.width * size.height
    return View(seen if is_wide else size.whole, shown)


def view_only(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """For reports: blacken all that lies round the view, in place."""
    return blank_outside(picture, still_view(picture).shown)


def blank_outside(picture: NDArray[np.uint8], box: Box | None) -> NDArray[np.uint8]:
    """In place."""
    rows, columns = (box or Box(0, 0, 0, 0)).slices
    picture[: rows.start] = picture[rows.stop :] = 0
    picture[rows, : columns.start] = picture[rows, columns.stop :] = 0
    return picture


def rough_size(size: Size) -> Size:
    step = math.ceil(max(size.width, size.height) / _ROUGH_SIDE)
    return Size(math.ceil(size.width / step), math.ceil(size.height / step))


def shows_tissue(frame: NDArray[np.uint8]) -> bool:
    """Whether any large lit part of it has a picture, however wide the border."""
    small = resize(frame, rough_size(Size.of(frame)))
    stats = _solid_regions(_lit(brightest_channel(small)))[2][1:]
    large = stats[stats[:, cv2.CC_STAT_AREA] > _LEAST_MOVED_SHARE * small[..., 0].size]
    return any(has_picture(thumbnail_of(small[Box(*box).slices])) for box in large[:, :4].tolist())


class Survey:
    """What each pixel does over samples of frames of `size`, which may all be shrunk alike."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._previous: tuple[NDArray[np.uint8], NDArray[np.bool_]] | None = None

    def add(self, frame: NDArray[np.uint8]) -> None:
        lit = _lit(level := brightest_channel(frame))
        if self._previous is None:
            self._low = self._high = level
            # How often it is lit; stays lit from one sample to the next; and changes as it does.
            self._lit, self._stays_lit, self._moves = np.zeros((3, *level.shape), np.int32)
            slope = cv2.morphologyEx(level, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
            self._shaded = (slope > 0) & (slope <= 2 * _ABOVE_BLACK)
        else:
            self._stays_lit += (stays := lit & self._previous[1])
            self._moves += stays & (cv2.absdiff(level, self._previous[0]) > _ABOVE_BLACK)
        self._lit += lit
        self._low, self._high = np.minimum(self._low, level), np.maximum(self._high, level)
        self._previous = level, lit

    def view(self) -> View:
        # Measured against the best-lit pixel, so that black frames do not count.
        often_lit = self._lit > _LIT_SHARE * self._lit.max()
        count, labels, stats = _solid_regions(often_lit)
        if count == 1:
            return View(self._size.whole, None)
        # The picture is large, shaded and moving. A panel of patient data is flat and still.
        change = (self._high - self._low) + self._shaded.astype(np.float32) + np.float32(0.01)
        main = stats[1 + np.bincount(labels.ravel(), change.ravel())[1:].argmax(), :4]
        if main[2] * main[3] < _LEAST_SHARE * labels.size:
            return View(self._size.whole, self._enclosing([main]))
        # A picture may lie elsewhere too, for a long while or a short one.
        motion = self._moves - np.float32(_LEAST_MOVING) * self._stays_lit
        signs = motion if self._stays_lit.any() else self._shaded - np.float32(0.5)
        boxes = [main, *_regions_with(signs, labels, stats, _LEAST_SHARE)]
        if self._stays_lit.any():
            _, labels, stats = _solid_regions((self._stays_lit > 0) & ~often_lit)
            boxes += list(_regions_with(motion, labels, stats, _LEAST_MOVED_SHARE))
        return View(box := self._enclosing(boxes), box)

    def _enclosing(self, found: Sequence[NDArray[Any]]) -> Box:
        """In the frame's own pixels."""
        boxes, sides = np.array(found, np.int64), np.array(astuple(self._size))
        start = boxes[:, :2].min(axis=0) * sides // self._lit.shape[::-1]
        end = -(-(boxes[:, :2] + boxes[:, 2:]).max(axis=0) * sides // self._lit.shape[::-1])
        return Box(*start.tolist(), *(end - start).tolist())


def _regions_with(
    signs: NDArray[Any], labels: NDArray[Any], stats: NDArray[Any], least_share: float
) -> NDArray[Any]:
    """The boxes of the large regions over which `signs` add up to more than nothing."""
    lively = np.bincount(labels.ravel(), signs.ravel()) > 0
    large = stats[:, cv2.CC_STAT_AREA] > least_share * labels.size
    return stats[1:, :4][(lively & large)[1:]]


def _solid_regions(lit: NDArray[np.bool_]) -> tuple[int, NDArray[Any], NDArray[Any]]:
    """Opening wipes out text and rules, which could join the picture to a panel beside it."""
    brush = np.ones((min(lit.shape) // 100 * 2 + 3,) * 2, np.uint8)
    solid = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, brush)
    return cv2.connectedComponentsWithStats(solid, connectivity=4)[:3]


def _lit(level: NDArray[np.uint8]) -> NDArray[np.bool_]:
    black = min(int(np.percentile(level[::8, ::8], 5)), _BRIGHTEST_BLACK)
    return level > black + _ABOVE_BLACK
