"""What whole commands cost on the CPU: start-up, a folder of images, and an export's memory.

python benchmarks/time_commands.py benchmarks/results/commands.json
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from msgspec.structs import replace

from colonformer_trt import predict
from colonformer_trt.bench.cases import timing_threshold
from colonformer_trt.bench.measure import wall_clock
from colonformer_trt.bench.prepare import find_inputs, write_pictures
from colonformer_trt.bench.results import Machine
from colonformer_trt.cli.app import run
from colonformer_trt.core.files import write_json
from colonformer_trt.core.progress import progress
from colonformer_trt.core.variants import Variant
from colonformer_trt.data.images import list_images, read_image
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.export.profile import Profile
from colonformer_trt.export.weights import find_weights
from colonformer_trt.runtime.segmenter import Segmenter
from measure_growth import command_cost
from records import CommandCosts

COMMANDS = "bench", "build", "data", "eval", "export", "info", "predict", "train", "verify"
REPEATS = 5
FOLDER_IMAGES = 100
CALIBRATION_IMAGES = 500

_FIRST_MASK = """
import sys, numpy
from colonformer_trt import Segmenter
Segmenter(sys.argv[1], timing_only=True)(numpy.zeros((1080, 1920, 3), numpy.uint8)).mask
"""


def measure_commands(out: Path, data: Path | None = None, int8: bool = True) -> CommandCosts:
    """Time whole commands on the CPU, and write the JSON file OUT after each."""
    inputs = find_inputs(data)
    costs = CommandCosts(Machine.here(), inputs.description)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images = write_pictures(inputs.pictures, folder / "images", FOLDER_IMAGES)
        large = "export --variant L --out", folder / "L"
        steps: dict[str, Callable[[], dict[str, Any]]] = {
            "--help": lambda: {"help_seconds": max(map(help_seconds, COMMANDS))},
            "the first mask": lambda: {"first_mask_seconds": first_mask(_bundle("XXS", folder))},
            "ctrt-predict": lambda: predict_times(_bundle("S", folder), images, folder),
            "an export": lambda: {"export_bytes": command_cost(*large).peak_bytes},
        }
        if int8:
            write_pictures(inputs.pictures, calib := folder / "calib", CALIBRATION_IMAGES)
            steps["INT8"] = lambda: {
                "int8_bytes": command_cost(*large, "--int8 --calib", calib).peak_bytes
            }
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
    with Segmenter(bundle, "onnxruntime", timing_only=True) as segment:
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
    def start() -> None:
        command = sys.executable, "-c", code, argument
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)

    return median(wall_clock(start) for _ in range(REPEATS)) / 1000


def _bundle(variant: Variant, folder: Path) -> Path:
    threshold = timing_threshold(find_weights(None, variant=variant).checkpoint, Profile())
    options = f"--variant {variant} --no-engine --threshold {threshold}"
    command_cost(f"export {options} --out", folder / variant)
    return folder / variant


if __name__ == "__main__":
    run(measure_commands)
