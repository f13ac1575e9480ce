"""What whole commands cost on the CPU: start-up, a folder of images, and an export's memory."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from msgspec.structs import replace

from colonformer_trt.bench.material import gather, write_pictures
from colonformer_trt.bench.process import Process, child_environment, peak_memory
from colonformer_trt.bench.results import Machine
from colonformer_trt.bench.suite import weights_and_threshold
from colonformer_trt.bench.timing import wall_clock
from colonformer_trt.core.files import write_json
from colonformer_trt.core.options import Record
from colonformer_trt.core.progress import progress
from colonformer_trt.core.variants import Variant
from colonformer_trt.data.images import list_images, read_image
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.runtime.segmenter import Segmenter

COMMANDS = "bench", "build", "data", "eval", "export", "info", "predict", "train", "verify"
REPEATS = 5
FOLDER_IMAGES = 100
CALIBRATION_IMAGES = 500

_FIRST_MASK = """
import sys, numpy
from colonformer_trt import Segmenter
Segmenter(sys.argv[1], timing_only=True)(numpy.zeros((1080, 1920, 3), numpy.uint8)).mask
"""


class CommandCosts(Record, frozen=True):
    machine: Machine
    frames: str
    help_seconds: float | None = None  # of the slowest command
    first_mask_seconds: float | None = None  # from starting Python, with an XXS bundle
    predict_ms: float | None = None  # an image of a folder, with S, all files written
    network_ms: float | None = None  # S alone, just before and after
    export_bytes: int | None = None  # the peak for L in FP32
    int8_bytes: int | None = None  # the peak for L in INT8


def measure_commands(out: Path, data: Path | None = None, int8: bool = True) -> CommandCosts:
    """Time whole commands on the CPU, and write the JSON file OUT after each."""
    material = gather(data)
    costs = CommandCosts(Machine.here(), material.description)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images = write_pictures(material.pictures, folder / "images", FOLDER_IMAGES)
        calib = write_pictures(material.pictures, folder / "calib", CALIBRATION_IMAGES * int8)
        steps: dict[str, Any] = {
            "--help": lambda: {"help_seconds": max(map(help_seconds, COMMANDS))},
            "the first mask": lambda: {"first_mask_seconds": first_mask(_bundle("XXS", folder))},
            "ctrt-predict": lambda: _apart(predict_times, _bundle("S", folder), images, folder),
            "an export": lambda: {"export_bytes": _apart(_export, "L", folder / "L", {})},
        }
        if int8:
            options = {"precision": "int8", "calib": calib}
            steps["INT8"] = lambda: {"int8_bytes": _apart(_export, "L", folder / "L", options)}
        for what, step in steps.items():
            with progress(f"Measuring {what}"):
                costs = replace(costs, **step())
            write_json(out, costs)
    return costs


def help_seconds(command: str) -> float:
    return _python_seconds(f"from colonformer_trt.cli.{command} import main; main()", "--help")


def first_mask(bundle: Path) -> float:
    return _python_seconds(_FIRST_MASK, str(bundle))


def predict_times(bundle: Path, images: Path, folder: Path) -> dict[str, float]:
    from colonformer_trt.runtime.predict.run import predict

    with Segmenter(bundle, timing_only=True) as segment:
        frame = encode_frame(read_image(list_images(images)[0]), segment.contract.frame)

        def network() -> list[float]:
            return [wall_clock(lambda: segment.backend.submit([frame])()) for _ in range(20)]

        before = network()
        done = predict(images, segment, folder / "predictions")
        if done.errors:
            raise done.errors[0]
        each = 1000 * done.image_seconds / len(done.images)
        return {"predict_ms": each, "network_ms": median(before + network())}


def _python_seconds(code: str, argument: str) -> float:
    def run() -> None:
        command, environment = [sys.executable, "-c", code, argument], child_environment(gpu=False)
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)

    return median(wall_clock(run) for _ in range(REPEATS)) / 1000


def _apart(function: Any, *arguments: object) -> Any:
    with Process(child_environment(gpu=False)) as process:
        return process.call(function, *arguments)


def _bundle(variant: Variant, folder: Path) -> Path:
    threshold = _apart(weights_and_threshold, variant, None, None)[1]
    _apart(_export, variant, folder / variant, {"engine": False, "threshold": threshold})
    return folder / variant


def _export(variant: Variant, out: Path, options: dict[str, Any]) -> int | None:
    from colonformer_trt.export.pipeline import export

    export(variant=variant, out=out, **options)
    return peak_memory()
