"""Everything that needs a GPU, in one run with a time limit: tests, a suite, a training step."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from xml.etree import ElementTree

from msgspec.structs import replace
from typer import Exit, Option

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # the package need not be installed

from colonformer_trt.bench.results import Benchmark, Failure, Machine
from colonformer_trt.bench.run import benchmark
from colonformer_trt.bench.worker import Worker
from colonformer_trt.cli.app import run
from colonformer_trt.cli.bench import print_results
from colonformer_trt.core.errors import CtrtError, InputError
from colonformer_trt.core.files import check_output, write_json
from colonformer_trt.core.options import choose
from colonformer_trt.core.progress import note
from colonformer_trt.engine.cuda import current_gpu
from records import GpuCheck, StepResult, TestCounts, TrainingTimes

T = TypeVar("T")
StepName = Literal["tests", "suite", "training"]

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 465  # leaves a little of 8 minutes for starting and printing
# No step may take the time that those after it need.
TEST_SECONDS = 130
TRAINING_SECONDS = 60
TIMING_SECONDS = 125  # the part of the suite's time that its preparation must leave

_GPU_MARK = re.compile(r"\bmark\.gpu\b")


class Step(NamedTuple):
    run: Callable[[float], tuple[Any, bool]]  # from seconds allowed to figures, and a verdict
    least: float  # the seconds that earlier steps leave it


def gpu_steps(root: Path, suite: Path, data: Path | None, jobs: int) -> dict[str, Step]:
    """By the field of GpuCheck that each fills. `root` is the checkout."""
    return {
        "tests": Step(lambda seconds: run_tests(root, min(seconds, TEST_SECONDS)), 0),
        "suite": Step(partial(_run_suite, suite, data, jobs), 2 * TIMING_SECONDS),
        "training": Step(_time_training, TRAINING_SECONDS),
    }


def run_steps(steps: Mapping[str, Step], out: Path, command: str, seconds: float) -> GpuCheck:
    """Write `out` at the start and after each step. A failed step does not stop the next."""
    end = time.monotonic() + seconds
    check = GpuCheck(command, Machine.here())
    write_json(out, check)
    for index, (name, step) in enumerate(steps.items()):
        began = time.monotonic()
        reserved = sum(later.least for later in list(steps.values())[index + 1 :])
        try:
            figures, passed = step.run(max(1.0, end - began - reserved))
            check = replace(check, **{name: figures})
            result = StepResult(passed, time.monotonic() - began)
        except CtrtError as error:
            failure = Failure.of(name, error)
            result = StepResult(False, time.monotonic() - began, failure.reason, failure.trace)
        check = replace(check, steps=check.steps | {name: result})
        write_json(out, check)
        note(f"{name}: {'passed' if result.passed else 'FAILED'} in {result.seconds:.0f} s")
    return check


def run_tests(root: Path, seconds: float) -> tuple[TestCounts, bool]:
    """In one process, because a test watches the device's free memory."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "tests.xml")
        options = "-m", "gpu", "-q", "--tb=short", "--continue-on-collection-errors"
        command = [
            sys.executable,
            "-m",
            "pytest",
            *options,
            f"--junitxml={report}",
            *_gpu_files(root),
        ]
        with subprocess.Popen(command, cwd=root) as done:
            # Interrupted, pytest still reports the tests that it has run.
            alarms = [
                threading.Timer(0.95 * seconds, done.send_signal, [signal.SIGINT]),
                threading.Timer(seconds, done.kill),
            ]
            for alarm in alarms:
                alarm.daemon = True
                alarm.start()
        for alarm in alarms:
            alarm.cancel()
        if not report.exists():
            raise CtrtError(f"pytest ended with code {done.returncode}, and wrote no report.")
        cases = ElementTree.parse(report).findall(".//testcase[@name]")
    skipped, failed = _outcomes(cases, "skipped"), _outcomes(cases, "failure", "error")
    passed = sum(_test_name(case) not in skipped | failed for case in cases)
    if done.returncode > 1:
        failed["pytest"] = f"It ended with code {done.returncode}; 2 means that time ran out."
    return TestCounts(passed, skipped, failed), done.returncode == 0 and passed > 0


def within(seconds: float, function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a worker, which is ended if it takes too long."""
    with Worker() as worker:
        return worker.call(function, *arguments, deadline=time.monotonic() + seconds)


def _gpu_files(root: Path) -> list[str]:
    """The others are slow to import, and need libraries that a GPU machine may lack."""
    sources = (root / "tests").rglob("*.py")
    marked = {file for file in sources if _GPU_MARK.search(file.read_text(encoding="utf-8"))}
    tests = sorted((root / "tests").rglob("test_*.py"))
    return [str(file) for file in tests if marked & {file, file.with_name("conftest.py")}]


def _test_name(case: ElementTree.Element) -> str:
    return f"{case.get('classname')}::{case.get('name')}"


def _outcomes(cases: Sequence[ElementTree.Element], *tags: str) -> dict[str, str]:
    def reason(found: ElementTree.Element) -> str:
        trace = None if found.tag == "skipped" else found.text  # a skip's text holds a local path
        return (trace or found.get("message", ""))[-2000:]

    return {_test_name(c): reason(found) for c in cases for found in c if found.tag in tags}


def _run_suite(suite: Path, data: Path | None, jobs: int, seconds: float) -> tuple[Benchmark, bool]:
    ready = max(seconds - TIMING_SECONDS, seconds / 2)
    measure = partial(
        benchmark, suite=suite, data=data, profile=True, jobs=jobs, ready_within=ready
    )
    results = within(seconds, measure)
    return results, results.passed


def _time_training(seconds: float) -> tuple[TrainingTimes, bool]:
    from colonformer_trt.training.timing import seconds_per_step

    step, deadline = partial(seconds_per_step, rounds=5, device="cuda"), time.monotonic() + seconds
    with Worker() as worker:
        plain = worker.call(partial(step, plain=True), deadline=deadline)
        return TrainingTimes(1000 * worker.call(step, deadline=deadline), 1000 * plain), True


def command(
    out: Annotated[
        Path | None, Option(metavar="FILE", help="[default: benchmarks/results/gpu.json]")
    ] = None,
    steps: Annotated[
        str, Option(metavar="NAME,...", help="The steps to run.")
    ] = "tests,suite,training",
    suite: Annotated[
        Path | None, Option(metavar="TOML", help="[default: benchmarks/gpu.toml]")
    ] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="Real frames to time on.")] = None,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="Models to prepare at once. [default: cores]")
    ] = None,
    seconds: Annotated[
        float | None, Option(min=1, metavar="S", help="The time limit. [default: 465]")
    ] = None,
) -> None:
    """Run the GPU tests, the GPU suite and a training step, and write one results file."""

    out = out or ROOT / "benchmarks" / "results" / "gpu.json"
    check_output(out, [".json"])
    wanted = {choose("step", name, StepName) for name in steps.split(",")}
    if not current_gpu():
        raise InputError("This check needs a CUDA device, and there is none.")
    every = gpu_steps(
        ROOT, suite or ROOT / "benchmarks/gpu.toml", data, jobs or os.cpu_count() or 1
    )
    check = run_steps(
        {name: step for name, step in every.items() if name in wanted},
        out,
        shlex.join(["python", "benchmarks/gpu_check.py", *sys.argv[1:]]),
        seconds or SECONDS,
    )
    if check.suite:
        print_results(check.suite, profiles=False)
    if check.training:
        print(check.training)
    for name, step in check.steps.items():
        print(f"{name}: {'passed' if step.passed else 'FAILED'} {step.error}".rstrip())
    note(f"Wrote {out}")
    if not all(step.passed for step in check.steps.values()):
        raise Exit(1)


if __name__ == "__main__":
    run(command)
