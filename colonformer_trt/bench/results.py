"""What a benchmark gives, and what its JSON holds. Times are in milliseconds unless named."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from colonformer_trt.bench.worker import Crashed
from colonformer_trt.core.environment import cpu_name, versions
from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.files import write_json
from colonformer_trt.core.frames import FrameFormat, Size
from colonformer_trt.core.manifest import Precision
from colonformer_trt.core.options import Record
from colonformer_trt.engine.cuda import current_gpu
from colonformer_trt.engine.library import Unavailable

Baseline = Literal["eager", "compile", "stock"]
Route = Literal["bundle", "checkpoint"] | Baseline

_PACKAGES = (
    *("torch", "onnxruntime", "onnxsim", "tensorrt", "tensorrt-rtx"),
    *("cuda-bindings", "numpy", "opencv-python-headless"),
)


class Machine(Record, frozen=True):
    cpu: str
    gpu: str | None
    versions: dict[str, str]

    @classmethod
    def here(cls) -> "Machine":
        gpu = current_gpu()
        return cls(cpu_name(), str(gpu) if gpu else None, versions(*_PACKAGES))

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.gpu, self.cpu)))


class Timing(Record, frozen=True):
    p50: float
    p99: float  # a sample, never interpolated: below 100 samples it is the worst
    worst: float
    mean: float
    samples: int


class Paced(Record, frozen=True):
    fps: float
    frames: int
    late: int  # the mask came after the next frame had arrived
    dropped: int  # a newer frame had arrived before this one could start
    latency: Timing  # from a frame's arrival


class Layer(Record, frozen=True):
    """Per run of the network."""

    name: str
    operator: str  # empty where the runtime does not say
    ms: float
    calls: float


def total_by(layers: Iterable[Layer], key: Callable[[Layer], tuple[str, str]]) -> tuple[Layer, ...]:
    """Add up the layers to which `key` gives the same name and operator. Slowest first."""
    groups = defaultdict(list)
    for layer in layers:
        groups[key(layer)].append(layer)
    totals = (
        Layer(*names, sum(x.ms for x in group), round(sum(x.calls for x in group), 3))
        for names, group in groups.items()
    )
    return tuple(sorted(totals, key=lambda layer: -layer.ms))


class Row(Record, frozen=True, kw_only=True):
    """One model, or one baseline."""

    name: str
    route: Route
    description: str
    on_gpu: bool
    architecture: str
    trained: bool
    weights_sha256: str | None  # None for seeded weights
    precision: Precision
    batch: int
    network_size: Size
    frame: FrameFormat  # what `frame_to_mask` starts from
    parameters: int
    plain_macs: int
    paper_macs: int
    run_macs: int | None  # of the graph that runs, where that is known
    nodes: int | None  # in the ONNX file
    file_bytes: int | None
    host_bytes: int | None  # the peak of a process that loads only this and runs a frame
    gpu_bytes: int | None = None  # what that process holds, its CUDA context included
    load_seconds: float  # up to the first mask, with imports and any compilation
    network: Timing  # one batch
    frame_to_mask: Timing  # one frame, by the wall clock
    frame_to_regions: Timing | None = None  # the same, to boxes, areas and scores
    marked_frames: int  # only these are timed; with none, `frame_to_mask` is too low
    paced: Paced | None = None
    dice: dict[str, float | None] = {}  # noqa: RUF012 (msgspec copies it); by set
    layers: tuple[Layer, ...] = ()

    @property
    def is_baseline(self) -> bool:
        return self.route not in ("bundle", "checkpoint")

    @property
    def frames_per_second(self) -> float:
        return 1000 * self.batch / self.network.mean


class Comparison(Record, frozen=True):
    """A model against a baseline with its weights. Speed-ups are ratios of medians."""

    model: str
    baseline: str
    network_speedup: float
    frame_speedup: float
    mask_dice: float | None  # over all frames' pixels; None if every mask is empty
    logit_error: float | None  # the mean difference; None if it is not finite
    same_masks: bool
    regions_speedup: float | None = None


class Failure(Record, frozen=True):
    name: str
    reason: str
    skipped: bool  # this machine lacks what it needs, and nothing is wrong
    trace: str = ""

    @classmethod
    def of(cls, name: str, error: CtrtError) -> "Failure":
        trace = error.args[1] if isinstance(error, Crashed) else ""
        return cls(name, str(error), isinstance(error, Unavailable), trace)


class Benchmark(Record, frozen=True, kw_only=True):
    command: str
    machine: Machine
    frames: str  # where they came from
    jobs: int  # how many were loaded at once
    rows: list[Row]
    comparisons: list[Comparison]
    failures: list[Failure]

    @property
    def passed(self) -> bool:
        agreed = all(comparison.same_masks for comparison in self.comparisons)
        return bool(self.rows) and agreed and all(failure.skipped for failure in self.failures)

    def write_json(self, path: Path | str) -> None:
        write_json(Path(path), self)

    def write_report(self, path: Path | str) -> None:
        """Write one HTML file with the tables, the plots and any profiles."""
        from colonformer_trt.bench.report import write_report

        write_report(self, path)

    def row(self, name: str) -> Row:
        return next(row for row in self.rows if row.name == name)
