"""Clocks, and what is made of their readings. All results are in milliseconds."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from colonformer_trt.bench.results import Paced, Timing
from colonformer_trt.engine.cuda import checked, driver


def summarise(samples: Sequence[float]) -> Timing:
    p99 = float(np.percentile(samples, 99, method="inverted_cdf"))
    median, mean = float(np.median(samples)), float(np.mean(samples))
    return Timing(median, p99, max(samples), mean, len(samples))


def wall_clock(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


class EventClock:
    """Times work that is queued on the default stream of the current CUDA context."""

    def __init__(self) -> None:
        self._cu = cu = driver()
        self._stream = cu.CUstream(0)
        flags = cu.CUevent_flags.CU_EVENT_DEFAULT
        self._start, self._end = (checked(cu.cuEventCreate(flags)) for _ in range(2))

    def __call__(self, work: Callable[[], object]) -> float:
        cu = self._cu
        checked(cu.cuStreamSynchronize(self._stream))
        checked(cu.cuEventRecord(self._start, self._stream))
        work()
        checked(cu.cuEventRecord(self._end, self._stream))
        checked(cu.cuEventSynchronize(self._end))
        return float(checked(cu.cuEventElapsedTime(self._start, self._end)))


def run_paced(
    work: Callable[[], object],
    fps: float,
    frames: int,
    clock: Callable[[], float] = time.perf_counter,
    sleep: Callable[[float], None] = time.sleep,
) -> Paced:
    """Frames arrive on a clock, and each is due when the next comes. The newest frame wins."""
    began, index, latencies = clock(), 0, []
    while index < frames:
        arrival = began + index / fps
        sleep(max(0.0, arrival - clock()))
        work()
        now = clock()
        latencies.append(1000 * (now - arrival))
        index = max(index + 1, int((now - began) * fps))
    late = sum(latency > 1000 / fps for latency in latencies)
    return Paced(fps, frames, late, frames - len(latencies), summarise(latencies))
