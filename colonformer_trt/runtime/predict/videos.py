"""One video or camera: a line per frame, the overlay video, and the events."""

import json
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.progress import progress
from colonformer_trt.data.images import write_image
from colonformer_trt.data.video import Frame, clock_text
from colonformer_trt.report.drawing import shrink
from colonformer_trt.runtime import overlay
from colonformer_trt.runtime.predict.folder import OutputFolder
from colonformer_trt.runtime.predict.sources import Source
from colonformer_trt.runtime.predict.summary import (
    EVENTS_CSV,
    EVENTS_JSON,
    EVENTS_PAGE,
    VideoSummary,
)
from colonformer_trt.runtime.result import Result
from colonformer_trt.runtime.video.alarm import Alarm, State
from colonformer_trt.runtime.video.events import Event, EventFinder
from colonformer_trt.runtime.video.handover import Channel, consumed
from colonformer_trt.runtime.video.interruption import interruption
from colonformer_trt.runtime.video.streams import Step
from colonformer_trt.runtime.video.window import window
from colonformer_trt.runtime.video.writer import LIVE_FPS, at_own_pace, in_real_time, write_video

THUMBNAIL_SIDE = 480

_STATUS = {
    State.CLEAR: ("", overlay.PLAIN_COLOUR),
    State.POLYP: (" POLYP", overlay.POLYP_COLOUR),
    State.STALE: (" NO RESULT: STALE", overlay.WARNING_COLOUR),
    State.FAILED: (" NO RESULT: FAILED", overlay.WARNING_COLOUR),
}


class Recorder:
    """Stores one source's steps, and fills in its summary."""

    def __init__(self, source: Source, folder: OutputFolder, summary: VideoSummary) -> None:
        self._source, self._folder, self._summary = source, folder, summary
        self._lines, self._video, self._events = folder.video_files(source)
        self._latest: Frame | None = None
        self._stale = False

    def record(
        self,
        steps: Generator[Step, None, None],
        alarm: Alarm,
        *,
        total: int | None = None,
        overlays: bool = True,
        show: bool = False,
    ) -> None:
        """Go on until the source ends or the user stops it. Either way the files are complete."""
        summary, finder = self._summary, EventFinder(alarm)
        with self._folder.writing(self._source, self._events / EVENTS_JSON):
            summary.write_json(self._events)  # so that a run that is killed is known to be partial
        started = time.monotonic()
        try:
            with ExitStack() as stack:
                stop = stack.enter_context(interruption())
                stack.enter_context(self._folder.writing(self._source, self._lines))
                # Line by line, so that another program can follow a live run.
                lines = stack.enter_context(self._lines.open("w", buffering=1))
                encode = stack.enter_context(self._encoder()) if overlays else None
                display = stack.enter_context(window()) if show else None
                advance = stack.enter_context(progress(f"Segmenting {summary.name}", total))
                for step in stack.enter_context(closing(steps)):
                    summary.count(step)
                    if step.frame or not self._stale:
                        lines.write(json.dumps(_line(step)) + "\n")
                    frame = self._draw(step)
                    self._keep(finder.follow(step))
                    if frame and encode:
                        encode(frame)
                    advance(bool(step.frame), f"{clock_text(step.time_ms)} {step.state.value}")
                    if stop.is_set() or (frame and display and not display(frame.bgr)):
                        summary.interrupted = True
                        break
        except InputError as error:
            summary.errors.append(error)
        summary.seconds = round(time.monotonic() - started, 3)
        self._keep(finder.finish())

    def write_summary(self) -> None:
        files = (self._events / name for name in (EVENTS_JSON, EVENTS_PAGE, EVENTS_CSV))
        with self._folder.writing(self._source, *files):
            self._summary.write(self._events)

    def _draw(self, step: Step) -> Frame | None:
        """Without a new frame, the last one is shown dimmed, so that it cannot pass for live."""
        frame, self._stale = step.frame, step.frame is None
        if frame:
            self._latest = frame
        elif self._latest:
            frame = Frame(self._latest.number, step.time_ms, self._latest.bgr // np.uint8(3))
        else:
            return None
        if isinstance(step.result, Result):
            overlay.draw_result(frame.bgr, step.result, boxes=step.state is State.POLYP, bgr=True)
        text, colour = _STATUS[step.state]
        overlay.draw_status(frame.bgr, f"{clock_text(step.time_ms)} #{frame.number}{text}", colour)
        return frame

    def _keep(self, ended: tuple[Event, NDArray[np.uint8]] | None) -> None:
        if ended is None:
            return
        event, picture = ended
        self._summary.events.append(event)
        event.thumbnail = f"{len(self._summary.events):04d}.jpg"
        path = self._events / event.thumbnail
        small = cv2.cvtColor(shrink(picture, THUMBNAIL_SIDE), cv2.COLOR_BGR2RGB)
        with self._folder.writing(self._source, path):
            write_image(path, small)

    @contextmanager
    def _encoder(self) -> Iterator[Callable[[Frame], None]]:
        self._summary.overlay = self._video.relative_to(self._folder.path).as_posix()
        live, size = self._summary.live, self._summary.size
        fps = min(self._summary.fps, LIVE_FPS) if live else self._summary.fps

        def encode(frames: Channel[Frame]) -> None:
            pictures = (in_real_time if live else at_own_pace)(frames, fps)
            write_video(self._video, pictures, size, fps)

        with self._folder.writing(self._source, self._video), consumed(encode, newest=live) as feed:
            yield feed


def _line(step: Step) -> dict[str, object]:
    line: dict[str, object] = {
        "frame": step.frame.number if step.frame else None,
        "time_ms": round(step.time_ms, 3),
        "state": step.state.value,
    }
    if isinstance(step.result, Result):
        line |= overlay.describe(step.result)
    else:
        line |= dict.fromkeys(("score", "area", "share", "regions"))
    if step.age_ms is not None:
        line |= {"age_ms": round(step.age_ms, 1), "dropped": step.dropped}
    return line
