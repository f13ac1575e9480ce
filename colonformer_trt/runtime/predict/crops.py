"""Which part of a source's frames the model looks at. It is chosen once for each source."""

from itertools import islice
from typing import Literal

from colonformer_trt.core.frames import Box, BoxLike
from colonformer_trt.core.manifest import Contract
from colonformer_trt.core.progress import note
from colonformer_trt.data.field_of_view import (
    SAMPLES,
    FieldOfView,
    crop_mismatch,
    field_of_view_of,
    find_field_of_view,
)
from colonformer_trt.data.video import VideoFile
from colonformer_trt.runtime.video.camera import LiveSource

Crop = Box | Literal["auto", "none"] | None  # None: what suits the source and the model


def parse_crop(crop: BoxLike | None) -> Crop:
    if crop is None:
        return None
    word = str(crop).strip().lower()
    return "auto" if word == "auto" else "none" if word == "none" else Box.parse(crop)


def choose_view(crop: Crop, contract: Contract, source: VideoFile | LiveSource) -> Box:
    """Unasked, only a recording is searched: a camera's first frames say little about the rest."""
    size, recording = source.size, source.path if isinstance(source, VideoFile) else None
    own = contract.frame.own_view(size) if contract.fixed_frame else None
    if isinstance(crop, Box):
        crop.check_inside(size)
        view = crop
    elif crop == "auto" or (crop is None and recording and not own):
        view = _field_of_view(source).box
    else:
        view = own if own and crop is None else size.whole
    if contract.fixed_frame and view != own:
        note(
            f"The bundle takes {contract.frame} frames. "
            f"The part {view} of these {size} frames is scaled to fit it."
        )
    elif (
        crop is None
        and recording
        and own
        and (mismatch := crop_mismatch(recording, contract.frame))
    ):
        note(f"warning: {mismatch} For this run, use --crop auto.")
    return view


def _field_of_view(source: VideoFile | LiveSource) -> FieldOfView:
    if isinstance(source, VideoFile):
        return find_field_of_view(source.path)
    stride = max(1, round(2 * source.fps / SAMPLES))  # over the first two seconds or so
    return field_of_view_of(islice(source, 0, SAMPLES * stride, stride))
