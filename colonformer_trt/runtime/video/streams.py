"""Running a model over a file or a live source, while the next frame is decoded."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.frames import Box
from colonformer_trt.data.video import Frame
from colonformer_trt.runtime.fitting import fit
from colonformer_trt.runtime.result import Result
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.runtime.video.alarm import Alarm, State
from colonformer_trt.runtime.video.camera import GIVE_UP_MS
from colonformer_trt.runtime.video.handover import produced

_POLL_S = 0.05


class Step(NamedTuple):
    """One frame's outcome or, from a live source, word that there has been none for too long."""

    time_ms: float
    state: State
    frame: Frame | None = None
    result: Result | CheckFailed | None = None
    age_ms: float | None = None  # live: from the frame's arrival to this step
    dropped: int = 0  # live: frames passed over since the last one


def file_steps(
    segment: Segmenter, frames: Iterable[Frame], alarm: Alarm, view: Box | None = None
) -> Generator[Step, None, None]:
    """Every frame, in order. Decoding and the model each run ahead on a thread."""
    fitted = ((frame, fit(frame.bgr, segment.contract, view, bgr=True)) for frame in frames)
    with produced(fitted) as decoded, produced(segment.run_fitted(decoded)) as results:
        for frame, result in results:
            yield Step(frame.time_ms, _update(alarm, frame.time_ms, result), frame, result)


def live_steps(
    segment: Segmenter,
    pictures: Iterable[NDArray[np.uint8]],
    alarm: Alarm,
    view: Box | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Generator[Step, None, None]:
    """The newest BGR picture, each time the model is free. Nothing queues, so nothing grows.

    While no result is fresh, a step without a frame comes every 50 ms. After five seconds
    without a picture, InputError is raised. `clock` gives seconds.
    """
    start, arrived_ms = clock(), 0.0

    def now_ms() -> float:
        return 1000 * (clock() - start)

    def stamped() -> Iterator[Frame]:
        nonlocal arrived_ms
        for number, picture in enumerate(pictures):
            arrived_ms = now_ms()
            yield Frame(number, arrived_ms, picture)

    def infer(frame: Frame) -> tuple[Frame, Result | CheckFailed]:
        return next(segment.run_fitted([(frame, fit(frame.bgr, segment.contract, view, bgr=True))]))

    expected = 0
    with (
        produced(stamped(), newest=True, patience_s=1) as frames,
        produced(map(infer, frames), newest=True) as results,
    ):
        try:
            while True:
                while not results.ready(_POLL_S):
                    if alarm.state(now_ms()) is State.STALE and now_ms() > alarm.settings.stale_ms:
                        yield Step(now_ms(), State.STALE)
                    if now_ms() - arrived_ms > GIVE_UP_MS and not frames.closed:
                        raise InputError(
                            f"The camera has sent no frame for {GIVE_UP_MS / 1000:g} s. "
                            "Check its connection."
                        )
                if (item := next(results, None)) is None:
                    return
                frame, result = item
                _update(alarm, frame.time_ms, result)
                now = now_ms()
                age_ms, dropped = now - frame.time_ms, frame.number - expected
                expected = frame.number + 1
                yield Step(frame.time_ms, alarm.state(now), frame, result, age_ms, dropped)
        finally:
            frames.close()  # frees the model's thread if it is waiting for a frame


def _update(alarm: Alarm, time_ms: float, result: Result | CheckFailed) -> State:
    if isinstance(result, CheckFailed):
        return alarm.fail(time_ms)
    return alarm.update(time_ms, result.score, result.share)
