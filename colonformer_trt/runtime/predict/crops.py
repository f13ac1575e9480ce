"""Which part of a source's frames the model looks at. It is chosen once for each source."""

from collections.abc import Callable
from typing import Literal

from colonformer_trt.core.frames import Box, BoxLike, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.core.progress import note
from colonformer_trt.data.field_of_view import FieldOfView, crop_doubt

Crop = Box | Literal["auto", "none"] | None  # None: what suits the source and the model


def parse_crop(crop: BoxLike | None) -> Crop:
    if crop is None:
        return None
    word = str(crop).strip().lower()
    return "auto" if word == "auto" else "none" if word == "none" else Box.parse(crop)


def choose_view(
    crop: Crop,
    contract: Contract,
    size: Size,
    find: Callable[[], FieldOfView],
    *,
    recording: str | None,
) -> Box:
    """Unasked, only a recording is searched: a camera's first frames say little about the rest."""
    own = contract.frame.own_view(size) if contract.fixed_frame else None
    if isinstance(crop, Box):
        crop.check_inside(size)
        view = crop
    elif crop == "auto" or (crop is None and recording and not own):
        view = find().box
    else:
        view = own if own and crop is None else size.whole
    if contract.fixed_frame and view != own:
        note(
            f"The bundle takes {contract.frame} frames. "
            f"The part {view} of these {size} frames is scaled to fit it."
        )
    elif crop is None and recording and own and (doubt := crop_doubt(recording, contract.frame)):
        note(f"warning: {doubt} For this run, use --crop auto.")
    return view
