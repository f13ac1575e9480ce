"""The command behind benchmarks/gpu_check.py. It needs the checkout's tests, so has no script."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from colonformer_trt.cli.app import print_table, run
from colonformer_trt.cli.bench import print_results

ROOT = Path(__file__).parents[2]
StepName = Literal["tests", "suite", "training"]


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
    from colonformer_trt.bench.gpu_check import SECONDS, gpu_steps, run_steps
    from colonformer_trt.bench.targets import target_table
    from colonformer_trt.core.errors import InputError
    from colonformer_trt.core.options import choose
    from colonformer_trt.core.progress import note
    from colonformer_trt.engine.cuda import current_gpu
    from colonformer_trt.report.outputs import check_output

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
    table = target_table(None, None, check)
    print_table(table.header, [row for row in table.rows if row[0] == "GPU"], "\nTargets")
    for name, step in check.steps.items():
        print(f"{name}: {'passed' if step.passed else 'FAILED'} {step.error}".rstrip())
    note(f"Wrote {out}")
    if not all(step.passed for step in check.steps.values()):
        raise Exit(1)


def main() -> None:
    run(command)
