"""Getting a case ready: its pictures, its exported files, and a worker that has loaded it."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.bench.cases import Case
from colonformer_trt.bench.measure import Answers, load
from colonformer_trt.bench.worker import Worker
from colonformer_trt.core.bundle import ENGINE, GRAPH, Bundle
from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import EngineLibrary
from colonformer_trt.data.datasets import find_datasets, find_images, has_masks
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.iteration import evenly
from colonformer_trt.data.samples import DataSet
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.engine.builder import build_engine
from colonformer_trt.engine.library import load_library
from colonformer_trt.engine.targets import Target, choose_target
from colonformer_trt.export.build import add_engine
from colonformer_trt.report.drawing import shrink

T = TypeVar("T")

PICTURES = 8
# Every worker holds them all, and stretches each to the size of its own frames.
PICTURE_SIZE = Size(640, 480)


class Inputs(NamedTuple):
    pictures: list[NDArray[np.uint8]]
    description: str
    datasets: list[DataSet]  # empty unless the images have masks
    folder: Path | None  # None if the pictures are synthetic


def find_inputs(data: Path | str | None) -> Inputs:
    if data is None:
        scenes = [synthetic_scene(PICTURE_SIZE, seed)[0] for seed in range(PICTURES)]
        return Inputs(scenes, f"{PICTURES} synthetic frames", [], None)
    files = find_images(data)
    chosen = [files[index] for index in evenly(PICTURES, len(files))]
    return Inputs(
        [shrink(read_image(file), PICTURE_SIZE.width) for file in chosen],
        f"{len(chosen)} of the {len(files)} images in {Path(data).resolve().name}",
        find_datasets(data) if has_masks(data) else [],
        Path(data),
    )


def write_pictures(pictures: list[NDArray[np.uint8]], folder: Path, count: int) -> Path:
    """Fill `folder` with `count` JPEG files, going round the pictures."""
    for index in range(count):
        write_image(folder / f"{index}.jpg", pictures[index % len(pictures)])
    return folder


class Ready(NamedTuple):
    case: Case
    worker: Worker
    answers: Answers


@dataclass
class Preparer:
    """Threads may share one. Its workers end when `workers` is closed."""

    workers: ExitStack
    inputs: Inputs
    size: Size
    jobs: int
    deadline: float | None

    def __post_init__(self) -> None:
        self._building, self._starting = threading.Lock(), threading.Lock()
        self._stopped = False

    def stop(self) -> None:
        with self._starting:
            self._stopped = True
            self.workers.close()

    def _start(self, case: Case, threads: int | None = None) -> Worker:
        with self._starting:
            if self._stopped:
                raise CtrtError("Stopped.")
            return self.workers.enter_context(Worker(gpu=case.on_gpu, threads=threads))

    def prepare(self, case: Case, folder: Path) -> Ready:
        if case.route in ("bundle", "stock") and not case.folder:
            if case.on_gpu and not case.library:
                case = replace(case, library=self._run(case, _preferred_library))
            case = replace(case, folder=folder)
            self._run(case, export_case, case, self.inputs)
            if case.on_gpu:
                # Standard TensorRT times kernels as it builds, which another build would upset.
                with self._building if case.library == "tensorrt" else nullcontext():
                    self._run(case, _build_case, case)
        worker = self._start(case)
        answers = worker.call(load, case, self.size, self.inputs.pictures, deadline=self.deadline)
        return Ready(case, worker, answers)

    def _run(self, case: Case, function: Callable[..., T], *arguments: Any) -> T:
        threads = max(1, (os.cpu_count() or 1) // self.jobs)
        with self._start(case, threads) as worker:
            return worker.call(function, *arguments, deadline=self.deadline)


def export_case(case: Case, inputs: Inputs) -> None:
    from colonformer_trt.bench.pytorch import export_stock
    from colonformer_trt.export.pipeline import export

    assert case.folder
    if case.route == "stock":
        case.folder.mkdir()
        network = case.load_checkpoint().network
        export_stock(network, case.contract, case.precision, case.folder / GRAPH)
        return
    options: dict[str, Any] = case.export_options | {"variant": case.info.architecture.variant}
    if case.precision == "int8":
        frames = case.folder.with_suffix(".frames")
        options["calib"] = inputs.folder or write_pictures(inputs.pictures, frames, PICTURES)
    export(case.checkpoint, precision=case.precision, engine=False, out=case.folder, **options)


def _build_case(case: Case) -> None:
    assert case.folder and case.library
    target = Target.local(load_library(case.library))
    if case.route == "stock":
        build_engine(case.folder / GRAPH, case.folder / ENGINE, target)
    else:
        add_engine(Bundle.open(case.folder), target, case.folder)


def _preferred_library() -> EngineLibrary:
    return choose_target().library.name
