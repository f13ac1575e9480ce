"""Which part of a frame the model looks at, and which part may be shown."""

from typing import Literal

from colonformer_trt.core.frames import Box, BoxLike, Size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.core.progress import note
from colonformer_trt.data.decoding import Frame
from colonformer_trt.data.field_of_view import (
    Survey,
    View,
    crop_fault,
    rough_size,
    shows_tissue,
    survey_recording,
)
from colonformer_trt.data.video import Recording

Crop = Box | Literal["auto", "none"] | None  # None: what suits the source and the model

_SAMPLE_MS = 500


def parse_crop(crop: BoxLike | None) -> Crop:
    if crop is None:
        return None
    word = str(crop).strip().lower()
    return "auto" if word == "auto" else "none" if word == "none" else Box.parse(crop)


def given_view(crop: Crop, contract: Contract, size: Size) -> Box | None:
    """The user's crop, or the bundle's. None if it is for us to find."""
    if isinstance(crop, Box):
        crop.check_inside(size)
        return crop
    if crop is None and contract.fixed_frame:
        return contract.frame.own_view(size)
    return size.whole if crop == "none" else None


def combined(given: Box | None, found: View, size: Size, full_frame: bool) -> View:
    """Looking at everything is no reason to show everything."""
    shown = given if given and given != size.whole else found.shown
    return View(given or found.seen, size.whole if full_frame else shown)


class Views:
    """A video's view, for each size of frame that it has.

    A recording is searched beforehand. A camera's first frames say little about the rest, so its
    search goes on, and nothing is shown until it has had a picture.
    """

    def __init__(
        self, crop: Crop, contract: Contract, recording: Recording | None, *, full_frame: bool
    ) -> None:
        self._crop, self._contract, self._full_frame = crop, contract, full_frame
        self._searches: dict[Size, Survey] = {}
        self._due_ms = 0.0
        searched = recording and not isinstance(crop, Box)
        self._found = survey_recording(recording) if recording and searched else {}
        self._settled = set(self._found)
        taken = contract.frame
        found = self._found.get(taken.size) if crop is None and contract.fixed_frame else None
        if found and recording and (fault := crop_fault(recording.path, found.seen, taken)):
            note(f"warning: {fault} For this run, use --crop auto.")

    def __call__(self, frame: Frame) -> View:
        size = frame.size
        given = given_view(self._crop, self._contract, size)
        is_open = size not in self._settled and given in (None, size.whole)
        if is_open and (frame.time_ms >= self._due_ms or size not in self._found):
            self._search(frame)
        return combined(
            given, self._found.get(size, View(size.whole, None)), size, self._full_frame
        )

    def _search(self, frame: Frame) -> None:
        size = frame.size
        if shows_tissue(small := frame.resized(size.whole, rough_size(size))):
            survey = self._searches.setdefault(size, Survey(size))
            survey.add(small)
            self._found[size] = survey.view()
        self._due_ms = frame.time_ms + _SAMPLE_MS
