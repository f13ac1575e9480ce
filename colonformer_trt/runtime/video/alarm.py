"""From each frame's score to an alarm that does not flicker."""

import math
from enum import Enum

from msgspec.structs import replace

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import Record, convert


class State(str, Enum):
    CLEAR = "clear"  # the model is working, and the alarm is off
    POLYP = "polyp"
    STALE = "stale"  # there is no recent result
    FAILED = "failed"  # the model gave no usable result for the latest frame


class AlarmSettings(Record, frozen=True):
    """When an Alarm rises and falls.

    Args:
        on: The least score that raises the alarm.
        off: The least score that keeps it up.
        min_area: For either, the least share of the view that must be polyp.
        on_ms: How long every frame must show a polyp before the alarm rises.
        off_ms: How long no frame may show one before it falls.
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
    """Thresholds with hysteresis, and persistence in time, so it acts alike at any frame rate.

        alarm = Alarm()
        alarm.update(captured_ms, result.score, result.share)
        alarm.fail(captured_ms)     # instead, if the model gave no result
        alarm.state(now_ms)         # what to display; ask even when no frame has come

    Times are those of the frames' capture, on one clock that never goes back. Time without
    results neither raises the alarm nor lowers it.

    Args:
        settings: The thresholds and times. The default is `AlarmSettings()`.
    """

    def __init__(self, settings: AlarmSettings | None = None) -> None:
        self.settings = settings or AlarmSettings()
        self.raised = False  # held through stale and failed spells
        self.sees_polyp = False  # whether the latest result met the thresholds in force
        self._latest_ms = -math.inf
        self._failed = False
        self._contrary_since_ms: float | None = None

    def update(self, time_ms: float, score: float, area: float) -> State:
        """Take a frame's peak score and its polyp area, as a share of the view."""
        if not (math.isfinite(score) and math.isfinite(area)):
            return self.fail(time_ms)
        self._move_to(time_ms)
        settings = self.settings
        threshold = settings.off if self.raised else settings.on
        self._failed, self.sees_polyp = False, score >= threshold and area >= settings.min_area
        if self.sees_polyp == self.raised:
            self._contrary_since_ms = None
        elif self._has_lasted(settings.off_ms if self.raised else settings.on_ms):
            self.raised, self._contrary_since_ms = self.sees_polyp, None
        return self.state(time_ms)

    def fail(self, time_ms: float) -> State:
        """Record that a frame gave no result."""
        self._move_to(time_ms)
        self._failed, self.sees_polyp, self._contrary_since_ms = True, False, None
        return State.FAILED

    def state(self, now_ms: float) -> State:
        if self._latest_ms == -math.inf or not now_ms - self._latest_ms <= self.settings.stale_ms:
            return State.STALE
        if self._failed:
            return State.FAILED
        return State.POLYP if self.raised else State.CLEAR

    @property
    def pending(self) -> bool:
        """Whether the latest results, if they go on, will raise or lower the alarm."""
        return self._contrary_since_ms is not None

    def _move_to(self, time_ms: float) -> None:
        if not (math.isfinite(time_ms) and time_ms >= self._latest_ms):
            raise InputError(f"Time must not go back: {time_ms} ms follows {self._latest_ms} ms.")
        if time_ms - self._latest_ms > self.settings.stale_ms:
            self._contrary_since_ms = None
        self._latest_ms = time_ms

    def _has_lasted(self, duration_ms: float) -> bool:
        if self._contrary_since_ms is None:
            self._contrary_since_ms = self._latest_ms
        # Three frames at 30 a second are 100 ms, however their times were rounded.
        return self._latest_ms - self._contrary_since_ms >= duration_ms - 0.01


def recording_alarm(settings: AlarmSettings) -> Alarm:
    """For a file read frame by frame, where no result is late however far apart frames are."""
    return Alarm(replace(settings, stale_ms=math.inf))
