"""The speed and memory targets, each beside its measured figure. Nothing is estimated."""

from collections.abc import Iterator
from typing import NamedTuple

from colonformer_trt.bench.results import Benchmark, Comparison, Machine, Route, Row
from colonformer_trt.core.frames import Size
from colonformer_trt.core.options import Record
from colonformer_trt.core.variants import DEFAULT_SIZE
from colonformer_trt.report.table import MISSING, TextTable

NOT_MEASURED = "not measured"
FULL_HD = Size(1920, 1080)
STOCK_NODES = 1650  # the count on which the target was set


class CommandCosts(Record, frozen=True):
    machine: Machine
    frames: str
    help_seconds: float | None = None  # of the slowest command
    first_mask_seconds: float | None = None  # from starting Python, with an XXS bundle
    predict_ms: float | None = None  # an image of a folder, with S, all files written
    network_ms: float | None = None  # S alone, just before and after
    export_bytes: int | None = None  # the peak for L in FP32
    int8_bytes: int | None = None  # the peak for L in INT8


class TestCounts(Record, frozen=True):
    passed: int
    skipped: dict[str, str]  # each test's reason
    failed: dict[str, str]  # the end of each test's trace


class TrainingTimes(Record, frozen=True):
    """A step of the paper's recipe: the mean over its three sizes."""

    ms: float
    plain_ms: float


class StepResult(Record, frozen=True):
    passed: bool
    seconds: float
    error: str = ""
    trace: str = ""


class GpuCheck(Record, frozen=True):
    command: str
    machine: Machine
    steps: dict[str, StepResult] = {}  # noqa: RUF012 (msgspec copies it)
    tests: TestCounts | None = None
    suite: Benchmark | None = None
    training: TrainingTimes | None = None


class Reading(NamedTuple):
    text: str
    met: bool


def target_table(
    cpu: Benchmark | None, commands: CommandCosts | None, gpu: GpuCheck | None
) -> TextTable:
    rows = [
        [where, work, target, *((found.text, "yes" if found.met else "no") if found else _UNKNOWN)]
        for where, work, target, found in (*_cpu(cpu), *_commands(commands), *_gpu(gpu))
    ]
    return TextTable("Targets", ["Where", "Work", "Target", "Measured", "Met"], rows, labels=5)


_UNKNOWN = NOT_MEASURED, MISSING
_Target = tuple[str, str, str, Reading | None]


def _cpu(results: Benchmark | None) -> Iterator[_Target]:
    def bundle(variant: str) -> Row | None:
        found = (row for row in _models(results, variant, gpu=False) if row.route == "bundle")
        return next(found, None)

    goals_by_baseline: list[tuple[Route, str, dict[str, float]]] = [
        ("stock", "the stock export", {"XS": 1.65, "S": 1.45, "L": 1.3}),
        ("eager", "eager PyTorch", {"XS": 2.6, "L": 1.9}),
    ]
    for route, title, goals in goals_by_baseline:
        for variant, goal in goals.items():
            gains = [each.network_speedup for each, _ in _against(results, bundle(variant), route)]
            reading = Reading(f"{min(gains):.2f}×", min(gains) >= goal) if gains else None
            yield "CPU", f"{variant}, network, against {title}", f"{goal}×", reading

    large, small, reading = bundle("L"), bundle("S"), None
    for _, stock in _against(results, large, "stock"):
        if large and large.nodes and stock.nodes:
            fewer = f"{large.nodes:,} against {stock.nodes:,}: {1 - large.nodes / stock.nodes:.0%}"
            reading = Reading(f"{fewer} fewer", large.nodes <= 0.75 * min(stock.nodes, STOCK_NODES))
    work = f"ONNX nodes in L, against the stock export's and against {STOCK_NODES:,}"
    yield "Any", work, "A quarter fewer", reading

    reading = None
    if small and _marks_full_hd(small):
        reading = _overhead(small.frame_to_mask.p50, small.network.p50)
    yield "CPU", "S, `Segmenter` on a 1080p frame, against the network", "Within 10%", reading
    yield _at_most("Peak memory, running L", large.host_bytes if large else None, 1, "GB")


def _commands(costs: CommandCosts | None) -> Iterator[_Target]:
    def figure(name: str) -> float | None:
        return getattr(costs, name) if costs else None

    each, network = figure("predict_ms"), figure("network_ms")
    reading = _overhead(each, network) if each and network else None
    yield "CPU", "S, `ctrt-predict` per image, against the network", "Within 10%", reading
    yield _at_most("`--help`, of the slowest command", figure("help_seconds"), 0.3, "s")
    yield _at_most("First mask from an XXS bundle", figure("first_mask_seconds"), 1.5, "s")
    yield _at_most("Peak memory, exporting L", figure("export_bytes"), 4, "GB")
    yield _at_most("Peak memory, INT8 calibration of L, 500 images", figure("int8_bytes"), 6, "GB")


def _gpu(check: GpuCheck | None) -> Iterator[_Target]:
    results = check.suite if check else None
    models = _models(results, "L", gpu=True)  # an engine first, if there is one

    reading = None
    for model in models:
        if reading is None and (pairs := _against(results, model, "eager")):
            gains = {baseline.precision: each.network_speedup for each, baseline in pairs}
            text = ", ".join(f"{gain:.2f}× over {name.upper()}" for name, gain in gains.items())
            reading = Reading(f"{text} ({_runtime(model)})", min(gains.values()) >= 8)
    yield "GPU", "L in FP16, batch 1, network, against eager PyTorch at its best", "8×", reading

    gain = tail = regions = network = None
    if check and (video := [row for row in models if _takes_video(row)]):
        model = video[0]
        for each, _ in _against(results, model, "stock"):
            gain = _speedup(each.frame_speedup, 2, model)
        for each, _ in _against(results, model, "compile"):
            regions = _speedup(each.regions_speedup, 2, model)
            network = _speedup(each.network_speedup, 1.3, model)
        if "H100" in (check.machine.gpu or ""):
            p99 = model.frame_to_mask.p99
            tail = Reading(f"{p99:.2f} ms ({_runtime(model)})", p99 < 2)
    yield "GPU", "L, 1080p frame to mask, against the stock TensorRT FP16 route", "2×", gain
    yield "GPU", "L, 1080p frame to regions, against `torch.compile` with OpenCV", "2×", regions
    yield "GPU", "L, network, against `torch.compile`", "1.3×", network
    yield "GPU", "L, 1080p frame to mask, p99 on an H100", "Under 2 ms", tail

    reading = None
    if check and (step := check.training):
        text = f"{step.plain_ms / step.ms:.2f}× ({step.ms:.1f} against {step.plain_ms:.1f} ms)"
        reading = Reading(text, step.plain_ms >= 2 * step.ms)
    yield "GPU", "A training step of the paper's recipe, against plain FP32", "2×", reading


def _models(results: Benchmark | None, variant: str, *, gpu: bool) -> list[Row]:
    """Bundles first, then compiled checkpoints.

    The targets are for batch 1 at 352×352: FP16 on a GPU, and otherwise FP32."""
    wanted = variant, gpu, "fp16" if gpu else "fp32", 1, DEFAULT_SIZE
    rows = [
        row
        for row in (results.rows if results else ())
        if (row.architecture, row.on_gpu, row.precision, row.batch, row.network_size) == wanted
        and not row.is_baseline
    ]
    return sorted(rows, key=lambda row: (row.route != "bundle", "compiled" not in row.description))


def _against(
    results: Benchmark | None, model: Row | None, route: Route
) -> list[tuple[Comparison, Row]]:
    """Nothing, unless every such baseline gives the model's masks."""
    if not results or not model:
        return []
    own = (each for each in results.comparisons if each.model == model.name)
    pairs = [
        (each, baseline) for each in own if (baseline := results.row(each.baseline)).route == route
    ]
    return pairs if all(each.same_masks for each, _ in pairs) else []


def _marks_full_hd(row: Row) -> bool:
    return row.frame.size == FULL_HD and row.marked_frames > 0


def _takes_video(row: Row) -> bool:
    return _marks_full_hd(row) and row.frame.pixel_format == "uyvy"


def _runtime(row: Row) -> str:
    if row.route == "bundle":
        return "a TensorRT engine"
    return (
        "the backend `compile`" if "compiled" in row.description else "a checkpoint in a CUDA graph"
    )


def _speedup(gain: float | None, goal: float, model: Row) -> Reading | None:
    return Reading(f"{gain:.2f}× ({_runtime(model)})", gain >= goal) if gain else None


def _overhead(whole: float, network: float) -> Reading:
    return Reading(f"{whole / network - 1:+.1%}", whole <= 1.1 * network)


def _at_most(work: str, value: float | None, limit: float, unit: str) -> _Target:
    scale = 1e9 if unit == "GB" else 1
    reading = Reading(f"{value / scale:.2f} {unit}", value / scale <= limit) if value else None
    return "CPU", work, f"{limit} {unit}", reading
