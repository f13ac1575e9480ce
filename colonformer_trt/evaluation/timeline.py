"""A video's alarm, frame by frame, read back from the lines that `ctrt-predict` wrote."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box
from colonformer_trt.runtime.result import Detection
from colonformer_trt.runtime.video.alarm import Alarm, AlarmSettings, State, recording_alarm


class Timeline(NamedTuple):
    """Each array has an entry for every frame. A dropped frame leaves the alarm as it was."""

    time_ms: NDArray[np.float64]
    shown_ms: NDArray[np.float64]  # when the result was ready, which is later on a live source
    raised: NDArray[np.bool_]
    unknown: NDArray[np.bool_]  # stale, failed or without a picture
    marked: NDArray[np.bool_]  # the model ran on this frame, and outlined something
    marks: dict[int, dict[int | None, Box]]  # by frame, the box of each track that has the alarm up

    @property
    def duration_ms(self) -> NDArray[np.float64]:
        """Until the next frame. The last lasts as long as the one before."""
        gaps = np.diff(self.time_ms)
        return np.append(gaps, gaps[-1] if len(gaps) else 0.0)


class _Region(msgspec.Struct):
    box: list[int]
    area: int
    score: float
    track: int | None = None
    alarm: bool = True  # with no tracks, the frame's state decides


class _Line(msgspec.Struct):
    frame: int | None
    time_ms: float
    state: State
    score: float | None
    share: float | None
    age_ms: float | None = None
    view: list[int] | None = None
    regions: list[_Region] | None = None


def read_timeline(path: Path, settings: AlarmSettings | None = None) -> Timeline:
    """With `settings`, the alarm is worked out again from the stored regions."""
    values, alarm = array("d"), None
    marks: dict[int, dict[int | None, Box]] = {}
    for line in _frame_lines(path):
        age_ms, state = line.age_ms or 0.0, line.state
        if settings:
            alarm = alarm or (recording_alarm if line.age_ms is None else Alarm)(settings)
            _replay(alarm, line)
            state = alarm.state(line.time_ms + age_ms)
        for region in (line.regions or ()) if state is State.POLYP else ():
            if region.alarm:
                boxes, box = marks.setdefault(line.frame or 0, {}), Box.parse(region.box)
                boxes[region.track] = box.union(boxes.get(region.track, box))
        flags = state is State.POLYP, state not in (State.POLYP, State.CLEAR), bool(line.share)
        values.extend((line.frame or 0, line.time_ms, age_ms, *flags))
    if not values:
        raise InputError(f"{path} holds no frames. Run ctrt-predict again.")
    numbers, times, ages, raised, unknown, marked = np.asarray(values).reshape(-1, 6).T
    if (np.diff(numbers) <= 0).any():
        raise InputError(f"{path} has frames out of order. Run ctrt-predict again.")
    frames = np.arange(numbers[-1] + 1)
    latest = np.searchsorted(numbers, frames, side="right") - 1
    started, ran = latest >= 0, numbers[latest] == frames
    time_ms = np.interp(frames, numbers, times)
    return Timeline(
        time_ms,
        time_ms + ages[latest],
        started & (raised[latest] > 0),
        ~started | (unknown[latest] > 0),
        ran & (marked[latest] > 0),
        marks,
    )


def _replay(alarm: Alarm, line: _Line) -> None:
    """It also gives the line's regions their new tracks."""
    if line.score is None or line.share is None:
        alarm.fail(line.time_ms)
    elif line.view is None or line.regions is None:  # it has only a score
        alarm.update(line.time_ms, line.score, line.share)
    else:
        regions = [Detection(Box.parse(each.box), each.area, each.score) for each in line.regions]
        blind = line.state is State.NO_PICTURE
        alarm.follow_regions(line.time_ms, None if blind else regions, Box.parse(line.view))
        lasting = {track.number for track in alarm.tracks if track.confirmed}
        for region, number in zip(line.regions, alarm.numbers, strict=False):
            region.track, region.alarm = number, number in lasting


def _frame_lines(path: Path) -> Iterator[_Line]:
    decoder = msgspec.json.Decoder(_Line)
    with path.open("rb") as file:
        for number, text in enumerate(file, start=1):
            try:
                line = decoder.decode(text)
            except msgspec.DecodeError as error:
                raise InputError(
                    f"{path}, line {number}, is not as ctrt-predict writes it: {error}."
                ) from None
            if line.frame is not None:
                yield line
