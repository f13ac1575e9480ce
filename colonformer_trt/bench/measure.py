"""What a worker does: load one case, and measure it. Times are in milliseconds."""

import importlib.util
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.bench.cases import Case
from colonformer_trt.bench.profiling import profile_layers
from colonformer_trt.bench.results import Layer, Paced, Row, Timing
from colonformer_trt.bench.runners import Frame, OwnRunner, open_runner
from colonformer_trt.bench.worker import peak_memory
from colonformer_trt.core.bundle import ENGINE, GRAPH, read_manifest
from colonformer_trt.core.frames import FrameFormat, Size
from colonformer_trt.data.pixels import encode_frame, without_border
from colonformer_trt.data.samples import DataSet
from colonformer_trt.engine.cuda import callers_context, checked, driver
from colonformer_trt.evaluation.evaluate import native_dice

T = TypeVar("T")
Answers = list[tuple[NDArray[np.uint8], NDArray[np.float32]]]  # masks as bits, and their logits

LEAST_SAMPLES = 2


class Session:
    current: "Session"  # the worker's only one

    def __init__(self, case: Case, size: Size, pictures: Sequence[Frame]) -> None:
        self._format = frame = (
            case.contract.frame if case.contract.fixed_frame else FrameFormat(size)
        )
        first = _as_frame(pictures[0], frame)
        began = time.perf_counter()
        if case.on_gpu:
            checked(driver().cuCtxSetCurrent(callers_context()))
        self._case, self._picture, self._runner = case, pictures[0], open_runner(case, frame)
        self._runner.segment(first)
        self._load_seconds = time.perf_counter() - began
        self._runner.segment(first)  # a runtime may take its memory anew on the second run
        self._host_bytes = peak_memory()

        frames = [_as_frame(picture, frame) for picture in pictures]
        answers = list(map(self._runner.segment, frames))
        self.answers: Answers = [(np.packbits(mask), logits) for mask, logits in answers]
        # An empty mask has no regions to find, so timing such frames would favour us.
        self._marked = [each for each, (mask, _) in zip(frames, answers, strict=True) if mask.any()]
        self._frames = cycle(self._marked or frames)
        self._samples: list[list[float]] = [[], [], []]
        self._clock = EventClock() if case.on_gpu else wall_clock

    def sample(self, seconds: float) -> None:
        """Time the network alone, to the mask and to regions, each for about `seconds`."""
        runner, frames, batch = self._runner, self._frames, self._case.contract.batch
        timers = (
            lambda: self._clock(runner.stage(list(islice(frames, batch)))),
            lambda: wall_clock(lambda: runner.segment(next(frames))),
            lambda: wall_clock(lambda: runner.regions(next(frames))),
        )
        for timer, samples in zip(timers, self._samples, strict=True):
            timer()  # another worker has had the caches and the device
            least, end = len(samples) + LEAST_SAMPLES, time.perf_counter() + seconds
            while len(samples) < least or time.perf_counter() < end:
                samples.append(timer())

    def row(self) -> Row:
        case, nodes = self._case, None
        file = case.folder / (ENGINE if case.on_gpu else GRAPH) if case.folder else case.checkpoint
        if case.folder and importlib.util.find_spec("onnx"):  # a device may lack it
            import onnx

            nodes = len(onnx.load(case.folder / GRAPH).graph.node)
        run_macs = None if case.route == "checkpoint" else case.cost.plain_macs
        if case.folder and case.route == "bundle":
            run_macs = read_manifest(case.folder).cost.graph_macs
        network, to_mask, to_regions = map(summarise, self._samples)
        return Row(
            name=case.name,
            route=case.route,
            description=self._runner.description,
            on_gpu=case.on_gpu,
            architecture=str(case.info.architecture),
            trained=case.info.trained,
            weights_sha256=case.sha256,
            precision=self._runner.precision,
            batch=case.contract.batch,
            network_size=case.contract.network_size,
            frame=self._format,
            parameters=case.cost.parameters,
            plain_macs=case.cost.plain_macs,
            paper_macs=case.cost.plain_macs_without_attention,
            run_macs=run_macs,
            nodes=nodes,
            file_bytes=file.stat().st_size if file else None,
            host_bytes=self._host_bytes,
            load_seconds=self._load_seconds,
            network=network,
            frame_to_mask=to_mask,
            frame_to_regions=to_regions,
            marked_frames=len(self._marked),
        )

    def paced(self, fps: float, seconds: float) -> Paced:
        self._runner.segment(next(self._frames))
        count = max(LEAST_SAMPLES, round(fps * seconds))
        return run_paced(lambda: self._runner.segment(next(self._frames)), fps, count)

    def dice(self, datasets: Sequence[DataSet]) -> dict[str, float | None]:
        assert isinstance(self._runner, OwnRunner)
        return {each.name: native_dice(self._runner.segmenter, each) for each in datasets}

    def layers(self) -> tuple[Layer, ...]:
        assert isinstance(self._runner, OwnRunner)
        return profile_layers(self._runner, [_as_frame(self._picture, self._case.contract.frame)])


def load(case: Case, size: Size, pictures: Sequence[Frame]) -> Answers:
    Session.current = Session(case, size, pictures)
    return Session.current.answers


def in_session(method: Callable[..., T], *arguments: Any) -> T:
    return method(Session.current, *arguments)


def _as_frame(picture: Frame, frame: FrameFormat) -> Frame:
    return encode_frame(without_border(picture, frame), frame)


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
