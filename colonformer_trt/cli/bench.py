"""ctrt-bench: time models against each other and against the stock routes."""

import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from colonformer_trt.cli.app import print_facts, print_tables, run
from colonformer_trt.core.errors import InputError
from colonformer_trt.core.text import storable

if TYPE_CHECKING:
    from colonformer_trt.bench.results import Benchmark


def command(
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="Bundles, checkpoints, D or XXS.", show_default=False),
    ] = None,
    suite: Annotated[
        Path | None, Option(metavar="TOML", help="Export and measure a suite's models.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Real frames to time on. With masks, adds Dice.")
    ] = None,
    baselines: Annotated[
        bool,
        Option("--baselines", help="Add eager PyTorch, torch.compile and a stock ONNX export."),
    ] = False,
    compile: Annotated[
        bool, Option(help="Keep torch.compile among the baselines. It takes minutes to start.")
    ] = True,
    checkpoint: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A bundle's checkpoint, for its baselines. Repeat it."),
    ] = None,
    batch: Annotated[
        str, Option(metavar="N,...", help="Batch sizes for checkpoints. A bundle has its own.")
    ] = "1",
    frame: Annotated[
        str, Option(metavar="WxH", help="The RGB frames' size. A --frame bundle has its own.")
    ] = "1920x1080",
    paced: Annotated[
        float | None, Option(metavar="FPS", help="Feed frames on a clock, and count misses.")
    ] = None,
    profile: Annotated[bool, Option("--profile", help="Show where the time goes.")] = False,
    seconds: Annotated[
        float | None, Option(metavar="S", help="Time for each figure of each model. [default: 3]")
    ] = None,
    cpu: Annotated[bool, Option("--cpu", help="Leave the GPU unused.")] = False,
    jobs: Annotated[int, Option(metavar="N", help="Models to prepare at once.")] = 1,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the results as JSON.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
) -> None:
    """Measure latency, throughput, memory and Dice of models side by side."""
    from colonformer_trt.bench.run import benchmark
    from colonformer_trt.core.files import check_output
    from colonformer_trt.core.progress import note

    check_output(json, [".json"])
    check_output(report, [".html"])
    if not re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)*", batch):
        raise InputError(f"{batch!r} is not a list of batch sizes. Write it as 1,4,8.")
    results = benchmark(
        models or (),
        suite=suite,
        data=data,
        baselines=baselines,
        compile=compile,
        checkpoints=checkpoint or (),
        batches=[int(size) for size in batch.split(",")],
        frame=frame,
        paced=paced,
        profile=profile,
        seconds=seconds,
        gpu=not cpu,
        jobs=jobs,
        command=storable(shlex.join(["ctrt-bench", *sys.argv[1:]])),
    )
    print_results(results)
    if json:
        results.write_json(json)
    if report:
        results.write_report(report)
    for path in filter(None, (json, report)):
        note(f"Wrote {path}")
    if not results.passed:
        raise Exit(1)


def print_results(results: "Benchmark", *, profiles: bool = True) -> None:
    from colonformer_trt.bench.tables import about, profile_tables, remarks, result_tables

    print_facts(about(results))
    layers = [table for row in results.rows if profiles for table in profile_tables(row)]
    print_tables([*layers, *result_tables(results)])
    for remark in remarks(results):
        print(f"\n{remark}")


def main() -> None:
    run(command)
