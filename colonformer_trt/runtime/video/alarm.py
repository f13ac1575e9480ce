"""From each frame's regions to an alarm that does not flicker."""

import math
from collections.abc import Sequence
from enum import Enum
from itertools import count

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box
from colonformer_trt.core.options import Record, convert
from colonformer_trt.runtime.result import Detection, Result
from colonformer_trt.runtime.video.tracks import MOST_REGIONS, MOST_TRACKS, Track, match

FROZEN_MS = 300
_STILL = 0.5  # the mean change in a thumbnail's levels. Live tissue moves it by 2 or more
_EVERYWHERE = Box(0, 0, 1, 1)


class State(str, Enum):
    CLEAR = "clear"  # the model is working, and the alarm is off
    POLYP = "polyp"
    STALE = "stale"  # there is no recent result
    FAILED = "failed"  # the model gave no usable result for the latest frame
    NO_PICTURE = "no_picture"  # the latest frame shows no tissue


class AlarmSettings(Record, frozen=True):
    """When an Alarm rises and falls.

    Args:
        on: The least score that raises the alarm.
        off: The least score that keeps it up.
        min_area: For either, the least share of the view that the polyp must cover.
        on_ms: How long every frame must show the same polyp before the alarm rises.
        off_ms: How long no frame may show it before its track ends.
        stale_ms: The age at which a result no longer describes the scene.
    """

    on: float = 0.8
    off: float = 0.5
    min_area: float = 0.001
    on_ms: float = 100
    off_ms: float = 500
    stale_ms: float = 500

    def __post_init__(self) -> None:
        if not 0 <= self.off <= self.on <= 1:
            raise InputError(
                f"The alarm needs 0 <= off <= on <= 1, not off={self.off} and on={self.on}."
            )
        if not 0 <= self.min_area < 1:
            raise InputError(f"min_area is a share of the view, from 0 to 1; not {self.min_area}.")
        if not (self.on_ms >= 0 and self.off_ms >= 0 and self.stale_ms > 0):
            raise InputError("on_ms and off_ms must be 0 or more, and stale_ms more than 0.")

    @classmethod
    def parse(cls, text: str | None) -> "AlarmSettings":
        """Read "on=0.9,on_ms=200". Settings left out keep their defaults."""
        pairs = [part.partition("=") for part in (text or "").split(",") if part.strip()]
        values = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
        if not all(values.values()) or not values.keys() <= set(cls.__struct_fields__):
            raise InputError(
                f"{text!r} is not a list of alarm settings. Write it as on=0.9,on_ms=200, "
                f"choosing from {', '.join(cls.__struct_fields__)}."
            )
        numbers = {key: f"0{value}" if value[0] == "." else value for key, value in values.items()}
        return convert(numbers, cls, "--alarm")


class Alarm:
    """Follows each polyp, and is up while one has lasted. It acts alike at any frame rate.

        alarm = Alarm()
        alarm.follow(captured_ms, result)
        alarm.fail(captured_ms)     # instead, if the model gave no result
        alarm.state(now_ms)         # what to display; ask even when no frame has come

    Times are those of the frames' capture, on one clock that never goes back. Time without
    results neither raises the alarm nor lowers it.

    Args:
        settings: The thresholds and times. The default is `AlarmSettings()`.

    Attributes:
        tracks: What is being followed, oldest first. Box those that are `confirmed`.
        numbers: The track of each of the latest result's `detections`; None past the 32nd.
        frozen: The picture has not changed for 300 ms. The state is what it would be otherwise.
    """

    def __init__(self, settings: AlarmSettings | None = None) -> None:
        self.settings = settings or AlarmSettings()
        self.tracks: list[Track] = []
        self.numbers: list[int | None] = []
        self.frozen = False
        self._latest_ms = -math.inf
        self._blind: State | None = None
        self._new_numbers = count(1)
        self._still: tuple[float, NDArray[np.float32]] | None = None  # since when, and showing what

    @property
    def raised(self) -> bool:
        """It is held through stale and failed spells."""
        return any(track.confirmed for track in self.tracks)

    def follow(self, time_ms: float, result: Result) -> State:
        """Take a frame's result."""
        if result.has_picture is False:
            return self.follow_regions(time_ms, None, result.view)
        state = self.follow_regions(time_ms, result.detections, result.view)
        self._watch_for_freeze(result.thumbnail)
        return state

    def follow_regions(
        self, time_ms: float, regions: Sequence[Detection] | None, view: Box
    ) -> State:
        """Take a frame's regions, largest first, or None if it has no picture."""
        self._move_to(time_ms, State.NO_PICTURE if regions is None else None)
        found: dict[int, Box] = {}
        tracked = (regions or ())[:MOST_REGIONS]
        boxes = [region.box for region in tracked]
        for index, region in enumerate(tracked):
            track = match(self.tracks, found, boxes[index:], view.width) or self._start(region.box)
            self.numbers.append(track.number if track else None)
            if track:
                track.box = region.box.union(found.get(track.number, region.box))
                found[track.number] = track.box
                track.seen_ms, track.score = time_ms, max(track.score, region.score)
                track.area += region.area / (view.width * view.height)
        self.numbers += [None] * (len(regions or ()) - len(self.numbers))
        return self._advance()

    def update(self, time_ms: float, score: float, area: float) -> State:
        """Take only a frame's peak score and its polyp area, as a share of the view.

        All its marks then count as one polyp, and the picture is not checked. Prefer `follow`.
        """
        if not (math.isfinite(score) and math.isfinite(area)):
            return self.fail(time_ms)
        self._move_to(time_ms, None)
        track = self.tracks[0] if self.tracks else self._start(_EVERYWHERE)
        assert track
        track.seen_ms, track.score, track.area = time_ms, score, area
        return self._advance()

    def fail(self, time_ms: float) -> State:
        """Record that a frame gave no result."""
        self._move_to(time_ms, State.FAILED)
        return State.FAILED

    def state(self, now_ms: float) -> State:
        """What to display at `now_ms`."""
        if self._latest_ms == -math.inf or not now_ms - self._latest_ms <= self.settings.stale_ms:
            return State.STALE
        return self._blind or (State.POLYP if self.raised else State.CLEAR)

    def _move_to(self, time_ms: float, blind: State | None) -> None:
        if not (math.isfinite(time_ms) and time_ms >= self._latest_ms):
            raise InputError(f"Time must not go back: {time_ms} ms follows {self._latest_ms} ms.")
        broken = blind is State.FAILED or time_ms - self._latest_ms > self.settings.stale_ms
        for track in self.tracks:
            track.score, track.area, track.shown = 0.0, 0.0, False
            if broken:
                track.contrary_since_ms = None
        if broken or blind:
            self._still = None
        self._latest_ms, self._blind, self.numbers, self.frozen = time_ms, blind, [], False

    def _start(self, box: Box) -> Track | None:
        """When there is no room, the speck that was seen longest ago gives way."""
        if len(self.tracks) == MOST_TRACKS:
            spare = [each for each in self.tracks if not (each.confirmed or each.area)]
            if not spare:
                return None
            self.tracks.remove(min(spare, key=lambda each: each.seen_ms))
        self.tracks.append(track := Track(next(self._new_numbers), box, self._latest_ms))
        return track

    def _advance(self) -> State:
        self.tracks = [track for track in self.tracks if self._goes_on(track)]
        return self.state(self._latest_ms)

    def _goes_on(self, track: Track) -> bool:
        settings, is_there = self.settings, track.seen_ms == self._latest_ms
        threshold = settings.off if track.confirmed else settings.on
        track.shown = is_there and track.score >= threshold and track.area >= settings.min_area
        if track.shown == track.confirmed:
            track.contrary_since_ms = None
            return is_there or not self._has_lasted(track.seen_ms, settings.off_ms)
        if track.contrary_since_ms is None:
            track.contrary_since_ms = self._latest_ms
        if track.confirmed:
            return not self._has_lasted(track.contrary_since_ms, settings.off_ms)
        if self._has_lasted(track.contrary_since_ms, settings.on_ms):
            track.confirmed, track.contrary_since_ms = True, None
        return True

    def _watch_for_freeze(self, thumbnail: NDArray[np.float32] | None) -> None:
        """Against the first frame of the spell, so that slow motion adds up."""
        if thumbnail is None:
            return
        if (
            self._still
            and cv2.norm(thumbnail, self._still[1], cv2.NORM_L1) < _STILL * thumbnail.size
        ):
            self.frozen = self._has_lasted(self._still[0], FROZEN_MS)
        else:
            self._still = self._latest_ms, thumbnail

    def _has_lasted(self, since_ms: float, duration_ms: float) -> bool:
        # Three frames at 30 a second are 100 ms, however their times were rounded.
        return self._latest_ms - since_ms >= duration_ms - 0.01


def recording_alarm(settings: AlarmSettings) -> Alarm:
    """For a file read frame by frame, where no result is late however far apart frames are."""
    return Alarm(replace(settings, stale_ms=math.inf))
