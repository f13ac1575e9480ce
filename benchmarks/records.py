"""What the files in benchmarks/results hold."""

import msgspec

from colonformer_trt.bench.results import Benchmark, Machine
from colonformer_trt.core.options import Record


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

    def __str__(self) -> str:
        return f"A training step takes {self.ms:.1f} ms, against {self.plain_ms:.1f} in plain FP32."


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


class SetAccuracy(msgspec.Struct):
    dice: float | None
    false_alarm_rate: float | None


class ModelAccuracy(msgspec.Struct):
    name: str
    sets: dict[str, SetAccuracy]


class Accuracy(msgspec.Struct):
    """What the README's plot needs of `ctrt-eval --json`."""

    models: list[ModelAccuracy]
