"""Everything that needs a GPU, in one run with a time limit: tests, a suite, a training step."""

import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from xml.etree import ElementTree

from msgspec.structs import replace

from colonformer_trt.bench.process import Crashed, Process, child_environment
from colonformer_trt.bench.results import Benchmark, Machine
from colonformer_trt.bench.rivals import as_failure
from colonformer_trt.bench.run import benchmark
from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.files import write_json
from colonformer_trt.core.options import Record
from colonformer_trt.core.progress import note

T = TypeVar("T")

SECONDS = 465  # leaves a little of 8 minutes for starting and printing
# No step may take the time that those after it need.
TEST_SECONDS = 130
TRAINING_SECONDS = 60
TIMING_SECONDS = 125  # the part of the suite's time that its preparation must leave

_GPU_MARK = re.compile(r"\bmark\.gpu\b")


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
            failure = as_failure(name, error)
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
        with subprocess.Popen(command, cwd=root, env=child_environment()) as done:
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
    """Call `function` in a process of its own, which is ended if it takes too long."""
    with Process(child_environment(), quiet=False) as process:
        alarm = threading.Timer(seconds, process.stop)
        began = time.monotonic()
        alarm.start()
        try:
            return process.call(function, *arguments)
        except Crashed as error:
            raise (_too_slow(seconds) if time.monotonic() - began >= seconds else error) from None
        finally:
            alarm.cancel()


def _gpu_files(root: Path) -> list[str]:
    """The others are slow to import, and need libraries that a GPU machine may lack."""
    sources = (root / "tests").rglob("*.py")
    marked = {file for file in sources if _GPU_MARK.search(file.read_text(encoding="utf-8"))}
    tests = sorted((root / "tests").rglob("test_*.py"))
    return [str(file) for file in tests if marked & {file, file.with_name("conftest.py")}]


def _too_slow(seconds: float) -> CtrtError:
    return CtrtError(f"It was stopped after {seconds:.0f} s.")


def _test_name(case: ElementTree.Element) -> str:
    return f"{case.get('classname')}::{case.get('name')}"


def _outcomes(cases: Sequence[ElementTree.Element], *tags: str) -> dict[str, str]:
    def reason(found: ElementTree.Element) -> str:
        trace = None if found.tag == "skipped" else found.text  # a skip's text holds a local path
        return (trace or found.get("message", ""))[-2000:]

    return {_test_name(c): reason(found) for c in cases for found in c if found.tag in tags}


def _run_suite(suite: Path, data: Path | None, jobs: int, seconds: float) -> tuple[Benchmark, bool]:
    ready = max(seconds - TIMING_SECONDS, seconds / 2)
    run = partial(benchmark, suite=suite, data=data, profile=True, jobs=jobs, ready_within=ready)
    results = within(seconds, run)
    return results, results.passed


def _time_training(seconds: float) -> tuple[TrainingTimes, bool]:
    return within(seconds, _training_times), True


def _training_times() -> TrainingTimes:
    from colonformer_trt.training.timing import seconds_per_step

    plain = seconds_per_step(plain=True, rounds=5, device="cuda")
    return TrainingTimes(1000 * seconds_per_step(rounds=5, device="cuda"), 1000 * plain)
