"""Still images. Other threads read ahead of the model and write behind it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed, CtrtError, InputError
from colonformer_trt.core.files import atomic_file
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.field_of_view import FieldOfView, View, blank_outside, still_view
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.iteration import read_ahead
from colonformer_trt.runtime.fitting import Fitted, fit
from colonformer_trt.runtime.overlay import describe, draw_result
from colonformer_trt.runtime.predict.folder import OutputFolder, is_written
from colonformer_trt.runtime.predict.sources import Source
from colonformer_trt.runtime.result import Detection, Result
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.runtime.video.views import Crop, combined, given_view

StillCrop = Crop | FieldOfView
_Picture = tuple[Source, NDArray[np.uint8] | None]  # None if it is to have no overlay


class ImageSummary(NamedTuple):
    source: Source
    score: float
    share: float  # of the view that is polyp
    detections: list[Detection]
    has_picture: bool


def predict_images(
    segment: Segmenter,
    sources: Sequence[Source],
    folder: OutputFolder,
    crop: StillCrop = None,
    *,
    overlays: bool = True,
    full_frame: bool = False,
) -> Iterator[ImageSummary | CtrtError]:
    """Write each image's results, and yield its summary or what went wrong with it."""
    unreadable: list[InputError] = []

    def read(source: Source) -> tuple[_Picture, Fitted] | InputError:
        try:
            picture = read_image(Path(source.address))
        except InputError as error:
            return error
        try:
            view = _view(picture, crop, segment.contract, full_frame or not overlays)
        except InputError as error:
            return InputError(f"{source.address}: {error}")
        shown = blank_outside(picture.copy(), view.shown) if overlays else None
        return (source, shown), fit(picture, segment.contract, view.seen)

    def readable() -> Iterator[tuple[_Picture, Fitted]]:
        for item in read_ahead(read, sources):
            if isinstance(item, InputError):
                unreadable.append(InputError(*item.args))  # without the traceback and its pixels
            else:
                yield item

    def write(item: tuple[_Picture, Result | CheckFailed]) -> ImageSummary | CtrtError:
        (source, picture), result = item
        if folder.overwrite:
            folder.clear(source)
        if isinstance(result, CheckFailed):
            return CheckFailed(f"{source.address}: {result}")
        if picture is not None and result.has_picture is False and not full_frame:
            picture = blank_outside(picture, None)  # such a screen may be the patient's details
        _write(folder, source, picture, result, segment)
        found = result.score, result.share, result.detections
        return ImageSummary(source, *found, bool(result.has_picture))

    yield from read_ahead(write, segment.run_fitted(readable()))
    yield from unreadable


def _view(
    picture: NDArray[np.uint8], crop: StillCrop, contract: Contract, full_frame: bool
) -> View:
    size = Size.of(picture)
    if isinstance(crop, FieldOfView):
        if size != crop.size:
            raise InputError(f"It is {size}, and the field of view is for {crop.size} images.")
        crop = crop.box
    given = given_view(crop, contract, size)
    needs_search = not given or (given == size.whole and not full_frame)
    found = still_view(picture) if needs_search else View(size.whole, None)
    return combined(given, found, size, full_frame)


def _write(
    folder: OutputFolder,
    source: Source,
    picture: NDArray[np.uint8] | None,
    result: Result,
    segment: Segmenter,
) -> None:
    mask, overlay, regions = folder.image_files(source)
    record = {
        "source": source.address,
        "model": segment.description,
        "model_sha256": segment.sha256,
        "run": folder.run_hash(source),
        "has_picture": result.has_picture,
        **describe(result),
    }
    # An identical run adds only what is missing, so a mask that was corrected by hand stays.
    if not is_written(regions):
        with atomic_file(regions, durable=False) as partial:
            partial.write_text(json.dumps(record) + "\n")
    if not is_written(mask):
        write_image(mask, result.mask)
    if picture is not None and not is_written(overlay):
        if result.has_picture is not False:
            draw_result(picture, result)
        write_image(overlay, picture)
