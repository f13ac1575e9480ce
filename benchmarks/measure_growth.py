"""How the commands' time and memory grow from the usual amount of input to ten times it.

python benchmarks/measure_growth.py benchmarks/results/growth.json
"""

import importlib
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from colonformer_trt.bench.results import Machine
from colonformer_trt.bench.worker import Worker, peak_memory
from colonformer_trt.cli.app import run
from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.files import write_json
from colonformer_trt.core.frames import Size
from colonformer_trt.core.options import Record
from colonformer_trt.core.progress import track
from colonformer_trt.data.images import write_image
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.report.table import TextTable
from colonformer_trt.runtime.video.writer import write_video

FACTOR = 10
FPS = 30
# Small pictures and a small network, so that nothing hides what each item leaves behind.
PICTURE, NETWORK = Size(160, 120), 96
SCENES = 50


class Cost(Record, frozen=True):
    seconds: float
    peak_bytes: int


class Growth(Record, frozen=True):
    machine: Machine
    images: int
    minutes: float
    costs: dict[str, tuple[Cost, Cost]]  # at that size, and at FACTOR times it


def measure_growth(out: Path, images: int = 1500, minutes: float = 6) -> Growth:
    """Run each command at two sizes, on Linux, and write the JSON file OUT."""
    with tempfile.TemporaryDirectory() as name:
        bundle = Path(name, "batch1")
        for batch in (1, 2):  # the gate needs two graphs
            options = f"--batch {batch} --no-engine --size {NETWORK}"
            command_cost(f"export --variant XXS {options} --out", Path(name, f"batch{batch}"))
        usual, large = (
            dict(_costs(bundle, Path(name, f"{times}x"), times * images, times * minutes))
            for times in (1, FACTOR)
        )
    growth = Growth(Machine.here(), images, minutes, {k: (usual[k], large[k]) for k in usual})
    write_json(out, growth)
    return growth


def growth_table(growth: Growth) -> TextTable:
    rows = [
        [
            work,
            *(f"{cost.seconds:.1f}" for cost in costs),
            *(f"{cost.peak_bytes / 1e6:.0f}" for cost in costs),
        ]
        for work, costs in growth.costs.items()
    ]
    note = (
        f"From `python benchmarks/measure_growth.py`, on {growth.machine.cpu}: "
        f"{growth.images:,} images or {growth.minutes:g} minutes at {FPS} frames/s, then {FACTOR} "
        f"times that. Pictures are {PICTURE}, and the model is XXS at {NETWORK}."
    )
    header = ["Work", "Seconds", f"At {FACTOR}×", "Peak MB", f"At {FACTOR}×"]
    return TextTable(f"At {FACTOR} times the size", header, rows, note=note)


def _costs(bundle: Path, folder: Path, images: int, minutes: float) -> Iterator[tuple[str, Cost]]:
    data, video, out = folder / "data", folder / "case.mp4", folder / "out"
    _write_inputs(data, images, video, round(minutes * 60 * FPS))
    other = bundle.with_name("batch2")
    predict = "predict --model", bundle, "--out", out
    jobs: dict[str, tuple[str | Path, ...]] = {
        "`ctrt-data`": ("data", data),
        "`ctrt-predict`, images": (*predict, data / "images"),
        "The same, over its earlier results": (*predict, data / "images"),
        "`ctrt-eval`": ("eval", bundle, "--data", data),
        "`ctrt-verify`": ("verify", other, "--reference", bundle, "--data", data),
        "`ctrt-predict`, video": (*predict, video),
    }
    for work, words in track(jobs.items(), f"Measuring at {folder.name}", len(jobs)):
        yield work, command_cost(*words)
    shutil.rmtree(folder)


def _write_inputs(data: Path, images: int, video: Path, frames: int) -> None:
    for index in range(images):
        picture, lump = synthetic_scene(PICTURE, index)
        write_image(data / "images" / f"{index}.jpg", picture)
        write_image(data / "masks" / f"{index}.png", lump)
    scenes = [synthetic_scene(PICTURE, seed)[0] for seed in range(SCENES)]
    timed = ((1000 * index / FPS, scenes[index // FPS % SCENES]) for index in range(frames))
    write_video(video, timed, PICTURE, FPS)


def command_cost(*words: str | Path) -> Cost:
    """Run a ctrt- command in a process of its own. Text is split at spaces, and paths are not."""
    line = [part for word in words for part in (word.split() if isinstance(word, str) else [word])]
    with Worker(gpu=False) as worker:
        return worker.call(_run, *map(str, line))


def _run(name: str, *arguments: str) -> Cost:
    sys.argv, began = [f"ctrt-{name}", *arguments], time.perf_counter()
    try:
        importlib.import_module(f"colonformer_trt.cli.{name}").main()
    except SystemExit as end:
        if end.code:
            raise CheckFailed(f"{shlex.join(sys.argv)} ended with code {end.code}.") from None
    return Cost(time.perf_counter() - began, peak_memory() or 0)


if __name__ == "__main__":
    import measure_growth as by_name  # a worker cannot import __main__

    run(by_name.measure_growth)
