"""Polyp events: one for each track that has lasted."""

from collections.abc import Iterator
from dataclasses import dataclass

from colonformer_trt.runtime.video.streams import Step


@dataclass
class Event:
    start_ms: float  # the first frame of those that raised the alarm
    start_frame: int
    end_ms: float  # the last frame that kept it up
    end_frame: int
    track: int
    alarm_ms: float | None = None  # when it rose
    score: float = 0.0  # the highest
    thumbnail_frame: int = 0
    thumbnail: str = ""


class EventFinder:
    """Fills `events` as the steps come. An event is there from the moment its alarm rises."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._open: dict[int, tuple[Event, float]] = {}  # by track, with its best frame's merit
        self._best: dict[int, tuple[Event, Step]] = {}  # those not yet taken

    def follow(self, step: Step) -> None:
        if step.frame is None:
            return
        time_ms, number, earlier = step.time_ms, step.frame.number, self._open
        self._open = {t.number: earlier[t.number] for t in step.tracks if t.number in earlier}
        for track in (track for track in step.tracks if track.shown):
            if track.number not in self._open or track.contrary_since_ms == time_ms:
                self._open[track.number] = Event(time_ms, number, time_ms, number, track.number), -1
            event, best = self._open[track.number]
            event.end_ms, event.end_frame = time_ms, number
            event.score = max(event.score, round(track.score, 4))
            if track.confirmed and event.alarm_ms is None:
                self._events.append(event)
                event.alarm_ms, event.thumbnail = time_ms, f"{len(self._events):04d}.jpg"
            # Frames before the alarm rises have no box drawn on them.
            if track.confirmed and (merit := track.score * track.area) > best:
                self._open[track.number], self._best[track.number] = (event, merit), (event, step)
                event.thumbnail_frame = number

    def new_thumbnails(self) -> Iterator[tuple[Event, Step]]:
        """Each event whose best frame has changed since the last call, and that frame."""
        while self._best:
            yield self._best.popitem()[1]
