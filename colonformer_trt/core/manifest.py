"""What `manifest.json` holds. docs/formats.md describes each field."""

import math
from collections.abc import Sequence
from typing import Literal

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import FrameFormat, Size
from colonformer_trt.core.options import Record
from colonformer_trt.core.variants import WeightsInfo

FORMAT_VERSION = 2
MAX_BATCH = 64

Precision = Literal["fp32", "fp16", "int8"]
CalibrationMethod = Literal["minmax", "percentile", "entropy", "smooth"]
EngineLibrary = Literal["tensorrt", "tensorrt_rtx"]

INPUT_NAME = "frame"
OUTPUT_NAMES = ("mask", "logits", "score", "area", "thumbnail")
THUMBNAIL_CELLS = 32  # on each side
THUMBNAIL_TOLERANCE = 0.5  # levels of 255
UNTRAINED_PREFIX = "untrained_"
GATE = "Parity gate"
# A reference of other weights, precision or frames may differ through no fault of the bundle's.
GATE_ON_OTHER_MODEL = "Parity gate against another model"
# The score is computed from the logits in FP32, whatever the network's precision.
SCORE_TOLERANCE = 1e-3


def logit_tolerance(precision: Precision, largest_logit: float) -> float:
    """The most that rounding may move a logit. Rounding errors grow with the values."""
    return {"fp32": 1e-3, "fp16": 0.02, "int8": 0.1}[precision] * max(1.0, largest_logit)


class Tensor(Record, frozen=True):
    name: str
    dtype: Literal["uint8", "int32", "float32"]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (1 if self.dtype == "uint8" else 4)


class Contract(Record, frozen=True):
    """What a graph takes and gives."""

    frame: FrameFormat
    fixed_frame: bool  # exported with --frame, so other sizes are refused, not resized
    network_size: Size
    threshold: float  # the mask is 1 where the probability is at least this, else 0
    input: Tensor
    outputs: tuple[Tensor, ...]  # in the order of OUTPUT_NAMES; version 1 has no thumbnail

    def check_consistent(self) -> None:
        """Buffers are sized from the frame, so the tensors must agree with it."""
        if not self.input.shape or not 1 <= self.batch <= MAX_BATCH:
            raise InputError(f"the batch must be from 1 to {MAX_BATCH}")
        if len(self.outputs) not in (4, 5):
            raise InputError("there must be four or five outputs")
        if not 0 < self.threshold < 1:
            raise InputError("the threshold must lie between 0 and 1")
        batch, size, cells = self.batch, self.frame.size, self.outputs[1].shape[-2:]
        expected = (
            ("uint8", (batch, *self.frame.shape)),
            ("uint8", (batch, size.height, size.width)),
            ("float32", (batch, 1, *cells)),
            ("float32", (batch,)),
            ("int32", (batch,)),
            ("float32", (batch, THUMBNAIL_CELLS, THUMBNAIL_CELLS)),
        )
        for tensor, form in zip((self.input, *self.outputs), expected, strict=False):
            if (tensor.dtype, tensor.shape) != form:
                raise InputError(f"{tensor.name} does not fit the frame")

    @property
    def batch(self) -> int:
        return self.input.shape[0]

    @property
    def has_thumbnail(self) -> bool:
        return len(self.outputs) == len(OUTPUT_NAMES)

    @property
    def logit_threshold(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))


def check_threshold(threshold: float) -> None:
    if not 0 < threshold < 1:
        raise InputError(f"The threshold must lie between 0 and 1, not {threshold}.")


def make_contract(
    weights: WeightsInfo,
    size: Size | None = None,
    frame: FrameFormat | None = None,
    batch: int = 1,
    threshold: float = 0.5,
) -> Contract:
    """With no `frame`, the graph takes RGB at the network's size."""
    size = size or weights.size
    weights.architecture.check_size(size)
    if not 1 <= batch <= MAX_BATCH:
        raise InputError(f"The batch must be from 1 to {MAX_BATCH}, not {batch}.")
    check_threshold(threshold)
    taken = frame or FrameFormat(size)
    cells = weights.architecture.logits_size(size)
    prefix = "" if weights.trained else UNTRAINED_PREFIX
    mask, logits, score, area, thumbnail = (prefix + name for name in OUTPUT_NAMES)
    return Contract(
        frame=taken,
        fixed_frame=frame is not None,
        network_size=size,
        threshold=threshold,
        input=Tensor(INPUT_NAME, "uint8", (batch, *taken.shape)),
        outputs=(
            Tensor(mask, "uint8", (batch, taken.size.height, taken.size.width)),
            Tensor(logits, "float32", (batch, 1, cells.height, cells.width)),
            Tensor(score, "float32", (batch,)),
            Tensor(area, "int32", (batch,)),
            Tensor(thumbnail, "float32", (batch, THUMBNAIL_CELLS, THUMBNAIL_CELLS)),
        ),
    )


class Cost(Record, frozen=True):
    """Multiply-accumulates are for one frame."""

    parameters: int
    plain_macs: int
    plain_macs_without_attention: int  # the paper's way of counting
    graph_macs: int


class HalfPrecision(Record, frozen=True):
    ranges_from: Literal["real", "synthetic"]
    frames: int
    largest_value: float  # among the tensors held in FP16
    kept_for_range: tuple[str, ...]  # nodes left in FP32 because of their measured range


class Quantization(Record, frozen=True):
    method: str
    calibration_frames: int
    held_out_frames: int
    eligible_macs: int
    int8_macs: int
    returned_to_fp16: tuple[str, ...]


class EngineInfo(Record, frozen=True):
    library: EngineLibrary
    version: str
    targets: tuple[int, ...]  # compute capabilities, 86 for 8.6
    built_on: str | None  # the GPU's name, if the engine was built for the GPU at hand


class Check(Record, frozen=True):
    """One comparison that was run, and on what."""

    name: str
    passed: bool
    backend: str
    hardware: str
    simulated: bool  # reduced precision imitated on a CPU: not an engine's result
    data: str
    frames: int
    measured: dict[str, float]
    limits: dict[str, float]
    data_sha256: str | None = None
    reference_sha256: str | None = None
    engine_sha256: str | None = None  # set if the engine itself ran
    bars_use: bool = False  # it showed that the bundle disagrees with its own weights


def barring_checks(checks: Sequence[Check]) -> list[Check]:
    """The failures that no later run has cleared. A bundle with any does not open.

    cpp/src/bundle.cpp has the same rule.
    """
    failures: list[Check] = []
    for check in checks:
        if check.bars_use:
            failures.append(check)
        else:
            failures = [failure for failure in failures if not _is_rerun_of(check, failure)]
    return failures


def _is_rerun_of(check: Check, failure: Check) -> bool:
    """Whether `check` ran the failed comparison again, with an engine if the failure had one."""
    if failure.engine_sha256 and not check.engine_sha256:
        return False
    return (
        check.name == failure.name
        and check.data_sha256 == failure.data_sha256
        and check.reference_sha256 == failure.reference_sha256
    )


class Manifest(Record, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    manifest_sha256: str = ""  # of the file, with this value's 64 digits read as zeros
    weights: WeightsInfo
    checkpoint_sha256: str | None
    contract: Contract
    precision: Precision
    half: HalfPrecision | None = None
    int8: Quantization | None = None
    cost: Cost
    known_answer_tolerance: float  # the most that any logit may differ by
    gate_limits: dict[str, float] = {}  # noqa: RUF012 (msgspec copies it); the profile's own
    files: dict[str, str]  # name to SHA-256
    tools: dict[str, str]
    engine: EngineInfo | None = None
    checks: tuple[Check, ...] = ()  # oldest first, and only ever added to

    def __post_init__(self) -> None:
        self.contract.check_consistent()
