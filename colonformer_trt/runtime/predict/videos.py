"""One video or camera: a line per frame, the overlay video, and the events."""

import time
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.interruption import interruption
from colonformer_trt.core.progress import progress
from colonformer_trt.data.field_of_view import blank_outside
from colonformer_trt.data.images import write_image
from colonformer_trt.data.video import clock_text
from colonformer_trt.report.drawing import shrink
from colonformer_trt.runtime import overlay
from colonformer_trt.runtime.predict.folder import VideoFiles
from colonformer_trt.runtime.predict.summary import VideoSummary
from colonformer_trt.runtime.result import Result
from colonformer_trt.runtime.video.alarm import State
from colonformer_trt.runtime.video.events import EventFinder
from colonformer_trt.runtime.video.handover import consumed
from colonformer_trt.runtime.video.streams import Step
from colonformer_trt.runtime.video.tracks import HOLD_MS
from colonformer_trt.runtime.video.window import window
from colonformer_trt.runtime.video.writer import write_video

THUMBNAIL_SIDE = 480
LIVE_FPS = 30
SAVE_S = 1.0  # the most that a kill can cost the events

_STATUS = {
    State.CLEAR: ("", overlay.PLAIN_COLOUR),
    State.POLYP: (" POLYP", overlay.POLYP_COLOUR),
    State.STALE: (" NO RESULT: STALE", overlay.WARNING_COLOUR),
    State.FAILED: (" NO RESULT: FAILED", overlay.WARNING_COLOUR),
    State.NO_PICTURE: (" NO PICTURE", overlay.WARNING_COLOUR),
}


def record(
    steps: Generator[Step, None, None],
    summary: VideoSummary,
    files: VideoFiles | None,
    *,
    total: int | None = None,
    show: bool = False,
) -> None:
    """Fill in `summary` until the source ends or the user stops it.

    `files` are the lines, the overlay and the events' folder. With None, nothing is stored.
    """
    finder, started = EventFinder(summary.events), time.monotonic()

    def save() -> float:
        summary.seconds = round(time.monotonic() - started, 3)
        for event, step in finder.new_thumbnails():
            if files and step.view:
                picture = _drawn(step)[(step.view.shown or step.view.seen).slices]
                write_image(files[2] / event.thumbnail, shrink(picture, THUMBNAIL_SIDE))
        if files:
            summary.write(files[2])
        return time.monotonic()

    saved = save()  # first, so that whatever a kill leaves is known to be ours, and partial
    try:
        with ExitStack() as stack:
            stop = stack.enter_context(interruption())
            # Unbuffered, so that another program can follow a live run.
            lines = files and stack.enter_context(files[0].open("wb", buffering=0))
            encode = None
            if files and summary.overlay:
                encode = stack.enter_context(
                    consumed(partial(_encode, files[1], summary), newest=summary.live)
                )
            display = stack.enter_context(window()) if show else None
            advance = stack.enter_context(progress(f"Segmenting {summary.name}", total))
            latest, was_stale = Step(0, State.STALE), False
            for step in stack.enter_context(closing(steps)):
                summary.count(step)
                # By the frame's own result: a late one has the state `stale`, whatever it shows.
                is_tissue = isinstance(step.result, Result) and step.result.has_picture is not False
                if step.view and not is_tissue and not summary.full_frame:
                    # Such a screen may be the patient's details.
                    step = step._replace(view=step.view._replace(shown=None))
                finder.follow(step)
                if lines and (step.frame or not was_stale):
                    lines.write(msgspec.json.encode(_line(step)) + b"\n")
                was_stale = step.frame is None
                latest = step if step.frame else step._replace(frame=latest.frame, view=latest.view)
                if latest.frame and encode:
                    encode(latest)
                if time.monotonic() - saved > SAVE_S:
                    saved = save()
                advance(bool(step.frame), f"{clock_text(step.time_ms)} {step.state.value}")
                if stop.is_set() or (latest.frame and display and not display(_labelled(latest))):
                    summary.interrupted = True
                    break
    except InputError as error:
        summary.errors.append(error)
    save()


def _encode(path: Path, summary: VideoSummary, steps: Iterable[Step]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if summary.live:  # the encoder must leave the model its cores
        steps = (
            next(alike) for _, alike in groupby(steps, lambda step: step.time_ms * LIVE_FPS // 1000)
        )
    pictures = ((step.time_ms, _labelled(step)) for step in steps)
    write_video(path, pictures, summary.size, summary.fps)


def _drawn(step: Step) -> NDArray[np.uint8]:
    assert step.frame and step.view
    picture = blank_outside(step.frame.rgb(), step.view.shown)
    if step.result is None:  # an old frame, dimmed so that it cannot pass for live
        return picture // np.uint8(3)
    if isinstance(step.result, Result):
        overlay.draw_view(picture, step.view.seen)
    if isinstance(step.result, Result) and step.state in (State.CLEAR, State.POLYP):
        overlay.draw_outlines(picture, step.result)
        for track in step.tracks:
            if track.confirmed and step.time_ms - track.seen_ms <= HOLD_MS:
                score = f"{track.score:.2f}" if track.score else ""
                overlay.draw_marker(picture, track.box, f"#{track.number} {score}".strip())
    return picture


def _labelled(step: Step) -> NDArray[np.uint8]:
    assert step.frame
    picture, (text, colour) = _drawn(step), _STATUS[step.state]
    text += " FROZEN" if step.frozen else ""
    overlay.draw_status(
        picture, f"{clock_text(step.time_ms)} frame {step.frame.number}{text}", colour
    )
    return picture


def _line(step: Step) -> dict[str, object]:
    line: dict[str, object] = {
        "frame": step.frame.number if step.frame else None,
        "time_ms": round(step.time_ms, 3),
        "state": step.state.value,
        "frozen": step.frozen,
    }
    if not isinstance(result := step.result, Result):
        line |= dict.fromkeys(("size", "view", "score", "area", "share", "regions"))
    elif result.has_picture is False:
        line |= {"size": astuple(result.size), "view": astuple(result.view)}
        line |= {"score": 0.0, "area": 0, "share": 0.0, "regions": []}
    else:
        found = overlay.describe(result)
        lasting = {track.number for track in step.tracks if track.confirmed}
        for region, number in zip(found["regions"], step.numbers, strict=True):
            region |= {"track": number, "alarm": number in lasting}
        line |= found
    if step.age_ms is not None:
        line |= {"age_ms": round(step.age_ms, 1), "dropped": step.dropped}
    return line
