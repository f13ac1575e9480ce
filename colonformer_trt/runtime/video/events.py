"""Polyp events: one for each time that the alarm is up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.runtime.result import Result
from colonformer_trt.runtime.video.alarm import Alarm
from colonformer_trt.runtime.video.streams import Step


@dataclass
class Event:
    start_ms: float  # the first frame of those that raised the alarm
    start_frame: int
    end_ms: float  # the last frame that kept it up
    end_frame: int
    alarm_ms: float | None = None  # when it rose
    score: float = 0.0  # the highest
    thumbnail_frame: int = 0
    thumbnail: str = ""


class EventFinder:
    """Follows an alarm. It holds one picture: the view of the open event's best frame."""

    def __init__(self, alarm: Alarm) -> None:
        self._alarm = alarm
        self._event: Event | None = None
        self._best: tuple[float, NDArray[np.uint8]] | None = None

    def follow(self, step: Step) -> tuple[Event, NDArray[np.uint8]] | None:
        """Call it after each update of the alarm. Gives an event and its picture as it ends."""
        alarm, frame, result = self._alarm, step.frame, step.result
        if frame is None:
            return None
        if not alarm.raised and not alarm.pending:
            return self.finish()
        if not alarm.sees_polyp or not isinstance(result, Result):
            return None
        event = self._event
        if event is None or (event.alarm_ms is None and self._after_gap(event, frame.time_ms)):
            event = self._event = Event(frame.time_ms, frame.number, frame.time_ms, frame.number)
            self._best = None
        event.end_ms, event.end_frame = frame.time_ms, frame.number
        event.score = max(event.score, round(result.score, 4))
        if alarm.raised and event.alarm_ms is None:
            event.alarm_ms = frame.time_ms
        # Frames before the alarm rises have no box drawn on them.
        if alarm.raised and (not self._best or result.score * result.area > self._best[0]):
            self._best = result.score * result.area, frame.bgr[result.view.slices]
            event.thumbnail_frame = frame.number
        return None

    def finish(self) -> tuple[Event, NDArray[np.uint8]] | None:
        """End the open event, if the alarm ever rose for it."""
        event, best, self._event, self._best = self._event, self._best, None, None
        return (event, best[1]) if event and best else None

    def _after_gap(self, event: Event, time_ms: float) -> bool:
        return time_ms - event.end_ms > self._alarm.settings.stale_ms
