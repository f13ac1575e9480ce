"""Running a model over a file or a live source, while the next frame is decoded."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from copy import copy
from typing import NamedTuple

from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.frames import Box
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.decoding import Frame
from colonformer_trt.data.field_of_view import View
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.runtime.fitting import Fitted, fit
from colonformer_trt.runtime.result import Result
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.runtime.video.alarm import Alarm, State
from colonformer_trt.runtime.video.handover import produced
from colonformer_trt.runtime.video.tracks import Track

_POLL_S = 0.05

_Seen = tuple[Frame, View]


class Step(NamedTuple):
    """One frame's outcome or, from a live source, word that there has been none for too long."""

    time_ms: float
    state: State
    frame: Frame | None = None
    view: View | None = None
    result: Result | CheckFailed | None = None
    tracks: Sequence[Track] = ()  # as they were after this frame
    numbers: Sequence[int | None] = ()  # the track of each of the result's regions
    frozen: bool = False
    age_ms: float | None = None  # live: from the frame's arrival to this step
    dropped: int = 0  # live: frames passed over since the last one


def file_steps(
    segment: Segmenter,
    frames: Iterable[Frame],
    alarm: Alarm,
    views: Callable[[Frame], View],
) -> Generator[Step, None, None]:
    """Every frame, in order. Decoding and the model each run ahead on a thread."""
    fitted = (_prepared(frame, views(frame), segment.contract) for frame in frames)
    with produced(fitted) as decoded, produced(segment.run_fitted(decoded)) as results:
        for seen, result in results:
            yield _step(alarm, seen, result)


def live_steps(
    segment: Segmenter,
    frames: Iterable[Frame],
    alarm: Alarm,
    views: Callable[[Frame], View],
    clock: Callable[[], float] = time.monotonic,
) -> Generator[Step, None, None]:
    """The newest frame, each time the model is free. Nothing queues, so nothing grows.

    While no result is fresh, a step without a frame comes every 50 ms. `clock` gives seconds.
    """
    start, expected = clock(), 0

    def now_ms() -> float:
        return 1000 * (clock() - start)

    def infer(frame: Frame) -> tuple[_Seen, Result | CheckFailed]:
        return next(segment.run_fitted([_prepared(frame, views(frame), segment.contract)]))

    stamped = (frame._replace(time_ms=now_ms()) for frame in frames)
    with (
        produced(stamped, newest=True, patience_s=1) as arrivals,
        produced(map(infer, arrivals), newest=True) as results,
    ):
        try:
            while True:
                while not results.ready(_POLL_S):
                    if alarm.state(now_ms()) is State.STALE and now_ms() > alarm.settings.stale_ms:
                        yield Step(now_ms(), State.STALE)
                if (item := next(results, None)) is None:
                    return
                step, number, now = _step(alarm, *item), item[0][0].number, now_ms()
                age_ms, dropped, expected = now - step.time_ms, number - expected, number + 1
                yield step._replace(state=alarm.state(now), age_ms=age_ms, dropped=dropped)
        finally:
            arrivals.close()  # frees the model's thread if it is waiting for a frame


def _prepared(frame: Frame, view: View, contract: Contract) -> tuple[_Seen, Fitted]:
    return (frame, view), fit_frame(frame, contract, view.seen)


def fit_frame(frame: Frame, contract: Contract, view: Box) -> Fitted:
    """As `fit`. A frame that is what the bundle takes reaches it untouched."""
    taken, size = contract.frame, frame.size
    if view != taken.own_view(size):
        return Fitted(encode_frame(frame.resized(view, taken.view.size), taken), size, view)
    if (own := frame.own_bytes(taken.pixel_format, taken.color)) is not None:
        return Fitted(own.reshape(taken.shape), size, view)
    return fit(frame.rgb(), contract, view)


def _step(alarm: Alarm, seen: _Seen, result: Result | CheckFailed) -> Step:
    time_ms = seen[0].time_ms
    state = (
        alarm.fail(time_ms) if isinstance(result, CheckFailed) else alarm.follow(time_ms, result)
    )
    tracks = list(map(copy, alarm.tracks))
    return Step(time_ms, state, *seen, result, tracks, alarm.numbers, alarm.frozen)
