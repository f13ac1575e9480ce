"""Rewrite the measured part of benchmarks/README.md from the JSON in benchmarks/results/."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from colonformer_trt.bench.results import Benchmark
from colonformer_trt.bench.tables import about, remarks, result_tables
from colonformer_trt.cli.app import run
from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import atomic_file
from colonformer_trt.report.table import markdown
from measure_growth import Growth, growth_table
from records import CommandCosts, GpuCheck

T = TypeVar("T")

BEGIN = "<!-- Written by benchmarks/write_figures.py, down to the next comment. -->"
END = "<!-- End of the written figures. -->"


def with_figures(page: str, results: Path) -> str:
    """`page`, with the text between its two marks written anew."""
    head, begin, rest = page.partition(BEGIN)
    _, end, tail = rest.partition(END)
    if not begin or not end:
        raise InputError(f"The page must hold the line {BEGIN} and, below it, {END}")
    return "\n\n".join([head + BEGIN, *_blocks(results), END + tail])


def write_figures() -> None:
    """Rewrite the figures in benchmarks/README.md."""
    here = Path(__file__).resolve().parent
    page = here / "README.md"
    text = with_figures(page.read_text(encoding="utf-8"), here / "results")
    with atomic_file(page) as partial:
        partial.write_text(text, encoding="utf-8")


def _read(path: Path, schema: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=schema) if path.exists() else None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} does not hold such results ({error}). Measure again.") from None


def _blocks(folder: Path) -> Iterator[str]:
    cpu = _read(folder / "cpu.json", Benchmark)
    commands = _read(folder / "commands.json", CommandCosts)
    gpu = _read(folder / "gpu.json", GpuCheck)
    yield "## On a CPU"
    yield from _benchmark(cpu, cpu.command) if cpu else ["Not measured."]
    if commands:
        yield from _commands(commands)
    if growth := _read(folder / "growth.json", Growth):
        table = growth_table(growth)
        yield from (f"### {table.title}", markdown(table), table.note)
    yield "## On a GPU"
    yield from _gpu_check(gpu) if gpu else ["Not measured."]


def _commands(costs: CommandCosts) -> Iterator[str]:
    figures = {
        "`--help`, of the slowest command": (costs.help_seconds, 1, "s"),
        "The first mask from an XXS bundle": (costs.first_mask_seconds, 1, "s"),
        "`ctrt-predict` with S, for an image": (costs.predict_ms, 1, "ms"),
        "Its network alone": (costs.network_ms, 1, "ms"),
        "Peak memory, exporting L": (costs.export_bytes, 1e9, "GB"),
        "The same in INT8, on 500 images": (costs.int8_bytes, 1e9, "GB"),
    }
    yield "### Whole commands"
    yield "\n".join(
        f"- {work}: {value / scale:.3g} {unit}"
        for work, (value, scale, unit) in figures.items()
        if value
    )
    yield f"From `python benchmarks/time_commands.py`, on {costs.machine.cpu}, with {costs.frames}."


def _gpu_check(check: GpuCheck) -> Iterator[str]:
    if check.suite:
        yield from _benchmark(check.suite, check.command)
    else:
        yield f"`{check.command}` on {check.machine} gave no figures for the suite."
    if check.training:
        yield str(check.training)
    if tests := check.tests:
        yield (
            f"Of the `gpu` tests, {tests.passed} passed, {len(tests.failed)} failed and "
            f"{len(tests.skipped)} were skipped."
        )
    for name, step in check.steps.items():
        if step.error:
            yield f"The step `{name}` failed. {step.error}"


def _benchmark(results: Benchmark, command: str) -> Iterator[str]:
    facts = [("Command", f"`{command}`"), *about(results)]
    yield "\n".join(f"- {label}: {value}" for label, value in facts)
    for table in result_tables(results):
        yield from filter(None, (f"### {table.title}", markdown(table), table.note))
    if lines := remarks(results):
        yield "\n".join(f"- {' '.join(line.split())}" for line in lines)


if __name__ == "__main__":
    run(write_figures)
