"""Timing models and their baselines side by side."""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import numpy as np
from msgspec.structs import replace

from colonformer_trt.bench.cases import (
    Case,
    Suite,
    checkpoint_file,
    model_cases,
    suite_cases,
    with_baselines,
)
from colonformer_trt.bench.measure import Answers, Session, in_session
from colonformer_trt.bench.prepare import Preparer, Ready, find_inputs
from colonformer_trt.bench.results import Baseline, Benchmark, Comparison, Failure, Machine, Row
from colonformer_trt.core.errors import CtrtError, InputError
from colonformer_trt.core.frames import Size, check_frame_size
from colonformer_trt.core.manifest import logit_tolerance
from colonformer_trt.core.options import read_toml
from colonformer_trt.core.progress import track
from colonformer_trt.engine import cuda
from colonformer_trt.runtime.loader import Model, listed_models

ROUNDS = 5
DEFAULT_SECONDS = 3.0
# This catches a baseline that does other work. Only the parity gate judges a model.
LEAST_DICE = 0.95


def benchmark(
    models: Model | Sequence[Model] = (),
    *,
    suite: Path | str | None = None,
    data: Path | str | None = None,
    baselines: bool = False,
    compile: bool = True,
    checkpoints: Model | Sequence[Model] = (),
    batches: Sequence[int] = (1,),
    frame: Size | str = "1920x1080",
    paced: float | None = None,
    profile: bool = False,
    seconds: float | None = None,
    gpu: bool = True,
    jobs: int = 1,
    ready_within: float | None = None,
    command: str = "",
) -> Benchmark:
    """Measure models side by side, each in a process of its own, and one at a time.

    One that fails is listed in the result's `failures`, and the others go on.

    Args:
        models: One or a list of bundles, checkpoints, packaged names and live networks.
        suite: A TOML file of models to export and measure too.
        data: Real frames to time on. With masks, Dice is added.
        baselines: Add eager PyTorch, torch.compile and a stock export.
        compile: False leaves out torch.compile, which takes minutes to start.
        checkpoints: The bundles' checkpoints, for their baselines.
        batches: Batch sizes for checkpoints. A bundle has its own.
        frame: The RGB frames' size. A bundle exported for a frame gets its own.
        paced: Also feed frames at this rate a second, and count misses.
        profile: Add each layer's time.
        seconds: The time for each figure of each model. The default is the suite's, or 3.
        gpu: False leaves the GPU unused.
        jobs: How many models to prepare at once.
        ready_within: A model that is not loaded within this many seconds fails.
        command: A command line to record in the results.
    """
    deadline = None if ready_within is None else time.monotonic() + ready_within
    models = listed_models(models)
    if not models and not suite:
        raise InputError("Give a model, such as XXS, or --suite FILE.")
    check_frame_size(size := Size.parse(str(frame)))
    if planned := read_toml(suite, Suite) if suite else None:
        seconds = planned.seconds if seconds is None else seconds
        paced = planned.paced if paced is None else paced
    seconds = DEFAULT_SECONDS if seconds is None else seconds
    for name, value, most in (
        ("seconds", seconds, 3600),
        ("paced", paced, 1000),
        ("jobs", jobs, 256),
    ):
        if value is not None and not 0 < value <= most:
            raise InputError(f"--{name} must be above 0 and at most {most}, not {value:g}.")
    inputs = find_inputs(data)

    with tempfile.TemporaryDirectory(prefix="ctrt-bench-") as scratch, ExitStack() as workers:
        cases = [
            case
            for index, model in enumerate(models)
            for case in model_cases(model, batches, gpu, Path(scratch, f"{index}.safetensors"))
        ]
        cases += suite_cases(planned, gpu) if planned else []
        if baselines:
            cases = [dataclasses.replace(case, baselines=get_args(Baseline)) for case in cases]
        files = (
            checkpoint_file(each, Path(scratch, f"checkpoint-{index}.safetensors"))
            for index, each in enumerate(listed_models(checkpoints))
        )
        cases = with_baselines(cases, dict(files))
        cases = [case for case in cases if compile or case.route != "compile"]

        run = _Run(cases, Preparer(workers, inputs, size, jobs, deadline), Path(scratch))
        run.sample(seconds)
        if paced:
            run.add("paced", Session.paced, paced, seconds, where=lambda row: True)
        if sets := inputs.datasets:
            run.add(
                "dice", Session.dice, sets, where=lambda row: row.trained and not row.is_baseline
            )
        if profile:
            run.add("layers", Session.layers, where=lambda row: not row.is_baseline)
        rows = [replace(row, gpu_bytes=_release(run.ready[row.name])) for row in run.rows]
    pairs = [(row, run.ready[row.name]) for row in rows]
    return Benchmark(
        command=command,
        machine=Machine.here(),
        frames=inputs.description,
        jobs=jobs,
        rows=rows,
        comparisons=[
            compare(model, baseline, ours.answers, theirs.answers)
            for model, ours in pairs
            for baseline, theirs in pairs
            if baseline.is_baseline and not model.is_baseline and ours.case.task == theirs.case.task
        ],
        failures=run.failures,
    )


class _Run:
    def __init__(self, cases: Sequence[Case], preparer: Preparer, scratch: Path) -> None:
        self.ready: dict[str, Ready] = {}
        self.rows: list[Row] = []
        self.failures: list[Failure] = []
        slowest_first = sorted(
            cases,
            key=lambda case: (case.route != "compile", not case.compiled, case.route != "stock"),
        )
        with ThreadPoolExecutor(preparer.jobs) as pool:
            pending = {
                case.name: pool.submit(preparer.prepare, case, scratch / str(index))
                for index, case in enumerate(slowest_first)
            }
            try:
                for case in track(cases, "Preparing"):
                    try:
                        self.ready[case.name] = pending[case.name].result()
                    except CtrtError as error:
                        self.failures.append(Failure.of(case.name, error))
            except BaseException:  # on Ctrl-C, the pool would wait for every case
                pool.shutdown(wait=False, cancel_futures=True)
                preparer.stop()
                raise

    def sample(self, seconds: float) -> None:
        """In turns, back and forth, so that a drift in the machine's speed falls on all alike."""
        names = list(self.ready)
        turns = [name for turn in range(ROUNDS) for name in (names[::-1] if turn % 2 else names)]
        for name in track(turns, "Timing"):
            try:
                if name in self.ready:
                    self.ready[name].worker.call(in_session, Session.sample, seconds / ROUNDS)
            except CtrtError as error:
                self.failures.append(Failure.of(name, error))
                del self.ready[name]
        for name, ready in self.ready.items():
            try:
                self.rows.append(ready.worker.call(in_session, Session.row))
            except CtrtError as error:
                self.failures.append(Failure.of(name, error))

    def add(self, field: str, *call: Any, where: Callable[[Row], bool]) -> None:
        """Fill one field of the rows. A failure costs only that figure."""
        for index, row in enumerate(track(self.rows, f"Measuring {field}")):
            try:
                if where(row):
                    value = self.ready[row.name].worker.call(in_session, *call)
                    self.rows[index] = replace(row, **{field: value})
            except CtrtError as error:
                self.failures.append(Failure.of(f"{row.name} ({field})", error))


def _release(ready: Ready) -> int | None:
    """End a GPU's worker, and return the memory that this frees."""
    if not ready.case.on_gpu:
        return None
    with cuda.entered(cuda.callers_context()):
        before = cuda.checked(cuda.driver().cuMemGetInfo())
        ready.worker.stop()
        freed = int(cuda.checked(cuda.driver().cuMemGetInfo()) - before)
    return freed if freed > 0 else None


def compare(model: Row, baseline: Row, ours: Answers, theirs: Answers) -> Comparison:
    """Logits count too, since empty masks always agree."""
    masks = [np.stack([mask for mask, _ in side]) for side in (ours, theirs)]
    logits = [np.stack([each for _, each in side]) for side in (ours, theirs)]
    shared, *marked = (
        int(np.count_nonzero(np.unpackbits(bits))) for bits in (masks[0] & masks[1], *masks)
    )
    dice = 2 * shared / sum(marked) if any(marked) else None
    error = float(np.abs(logits[0] - logits[1]).mean())
    # Never FP32's limit: OpenCV rounds the resized picture to bytes, and a graph does not.
    precision = "int8" if model.precision == "int8" else "fp16"
    limit = logit_tolerance(precision, float(np.abs(logits[0]).max()))  # type: ignore[arg-type]
    slow, fast = baseline.frame_to_regions, model.frame_to_regions
    return Comparison(
        model.name,
        baseline.name,
        network_speedup=baseline.network.p50 / model.network.p50,
        frame_speedup=baseline.frame_to_mask.p50 / model.frame_to_mask.p50,
        mask_dice=dice,
        logit_error=error if np.isfinite(error) else None,
        same_masks=error <= limit and (dice is None or dice >= LEAST_DICE),
        regions_speedup=slow.p50 / fast.p50 if slow and fast else None,
    )
