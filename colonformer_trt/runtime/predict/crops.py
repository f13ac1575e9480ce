"""Which part of a source's frames the model looks at. It is chosen once for each source."""

from collections.abc import Callable
from typing import Literal

from colonformer_trt.core.frames import Box, BoxLike, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.core.progress import note
from colonformer_trt.data.field_of_view import FieldOfView

Crop = Box | Literal["auto", "none"] | None  # None: what suits the source and the model

_LEAST_SEEN = 0.9


def parse_crop(crop: BoxLike | None) -> Crop:
    if crop is None:
        return None
    word = str(crop).strip().lower()
    return "auto" if word == "auto" else "none" if word == "none" else Box.parse(crop)


def choose_view(
    crop: Crop, contract: Contract, size: Size, find: Callable[[], FieldOfView], *, recording: bool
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
    elif (
        crop is None and recording and own and _share_inside(found := find().box, own) < _LEAST_SEEN
    ):
        note(
            f"warning: the bundle's crop {own} leaves out part of this recording's picture, "
            f"{found}. Use --crop auto to see it all, or export again with --crop {found}."
        )
    return view


def _share_inside(box: Box, outer: Box) -> float:
    width = min(box.x + box.width, outer.x + outer.width) - max(box.x, outer.x)
    height = min(box.y + box.height, outer.y + outer.height) - max(box.y, outer.y)
    return max(width, 0) * max(height, 0) / (box.width * box.height)
