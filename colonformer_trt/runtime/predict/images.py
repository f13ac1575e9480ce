"""Still images. Other threads read ahead of the model and write behind it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed, CtrtError, InputError
from colonformer_trt.core.files import atomic_file
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.data.field_of_view import FieldOfView
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.iteration import read_ahead
from colonformer_trt.runtime.fitting import Fitted, fit
from colonformer_trt.runtime.overlay import describe, draw_result
from colonformer_trt.runtime.predict.folder import OutputFolder
from colonformer_trt.runtime.predict.sources import Source
from colonformer_trt.runtime.result import Detection, Result
from colonformer_trt.runtime.segmenter import Segmenter

StillCrop = Box | FieldOfView | Literal["none"] | None
_Picture = tuple[Source, NDArray[np.uint8]]


class ImageSummary(NamedTuple):
    source: Source
    score: float
    share: float  # of the view that is polyp
    detections: list[Detection]


def predict_images(
    segment: Segmenter,
    sources: Sequence[Source],
    folder: OutputFolder,
    crop: StillCrop = None,
    *,
    overlays: bool = True,
) -> Iterator[ImageSummary | CtrtError]:
    """Write each image's results, and yield its summary or what went wrong with it."""
    unreadable: list[InputError] = []

    def read(source: Source) -> tuple[_Picture, Fitted] | InputError:
        try:
            picture = read_image(Path(source.address))
        except InputError as error:
            return error
        try:
            return (source, picture), fit(picture, segment.contract, _view(picture, crop))
        except InputError as error:
            return InputError(f"{source.address}: {error}")

    def readable() -> Iterator[tuple[_Picture, Fitted]]:
        for item in read_ahead(read, sources):
            if isinstance(item, InputError):
                unreadable.append(InputError(*item.args))  # without the traceback and its pixels
            else:
                yield item

    def write(item: tuple[_Picture, Result | CheckFailed]) -> ImageSummary | CtrtError:
        (source, picture), result = item
        folder.clear(source)
        if isinstance(result, CheckFailed):
            return CheckFailed(f"{source.address}: {result}")
        _write(folder, source, picture if overlays else None, result, segment)
        return ImageSummary(source, result.score, result.share, result.detections)

    yield from read_ahead(write, segment.run_fitted(readable()))
    yield from unreadable


def _view(picture: NDArray[np.uint8], crop: StillCrop) -> Box | None:
    size = Size.of(picture)
    if isinstance(crop, FieldOfView):
        if size != crop.size:
            raise InputError(f"It is {size}, and the field of view is for {crop.size} images.")
        return crop.box
    return size.whole if isinstance(crop, str) else crop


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
        "size": astuple(result.size),
        "view": astuple(result.view),
        **describe(result),
    }
    with folder.writing(source, mask, regions, *([] if picture is None else [overlay])):
        write_image(mask, result.mask)
        with atomic_file(regions, durable=False) as partial:
            partial.write_text(json.dumps(record) + "\n")
        if picture is not None:
            draw_result(picture, result)
            write_image(overlay, picture)
