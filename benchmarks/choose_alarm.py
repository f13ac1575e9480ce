"""Score the alarm's settings on simulated video, made from stills that the model never trained on.

    python benchmarks/choose_alarm.py DIR --polyp-free DIR --out DIR [--model MODEL]

A camera wanders over each still for three seconds, and the mask moves with it. The flicker is the
model's own, but the motion is invented: nothing deforms, and no fold or water hides a polyp.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from typer import Argument, Option

from colonformer_trt import AlarmSettings, InputError
from colonformer_trt.cli.app import print_tables, run
from colonformer_trt.core.frames import Size
from colonformer_trt.core.progress import track
from colonformer_trt.data.datasets import find_datasets, find_frames
from colonformer_trt.data.images import read_image
from colonformer_trt.data.masks import HALF
from colonformer_trt.data.pixels import resize
from colonformer_trt.data.samples import Sample
from colonformer_trt.evaluation.events import evaluate_events
from colonformer_trt.evaluation.timeline import read_timeline
from colonformer_trt.report.table import TextTable, write_csv
from colonformer_trt.runtime.predict.run import predict
from colonformer_trt.runtime.video.writer import write_video

FPS, FRAMES = 25, 75
SEQUENCE_STEP = 3  # a polyp-free sequence's neighbouring frames are nearly one scene
SIZE = Size(352, 352)
EXPOSURE = np.linspace(-0.25, 0.25, 5)  # in frames: the shutter is open for half of each
SWAY_HZ = np.array([0.2, 0.5, 1.2, 3.0])
TRIED = {
    "on": (0.5, 0.7, 0.8, 0.9, 0.95, 0.99),
    "off": (0.5, 0.65, 0.8),
    "on_ms": (0, 40, 100, 200, 300, 500),
    "off_ms": (0, 100, 250, 500, 750, 1000),
}

Picture = NDArray[np.uint8]


def film(image: Picture, mask: Picture, seed: int) -> Iterator[tuple[Picture, Picture]]:
    """Each frame with its mask. Slow sways are wide and quick ones narrow, as a hand's are."""
    random = np.random.default_rng(seed)
    phases = random.uniform(0, 2 * np.pi, (5, len(SWAY_HZ)))
    reach = random.uniform(0.5, 1.5) * SWAY_HZ[0] / SWAY_HZ

    def sway(frame: float) -> NDArray[np.float64]:
        return np.sin(2 * np.pi * SWAY_HZ * frame / FPS + phases) @ reach

    def seen(planes: Picture, frame: float) -> Picture:
        x, y, turn, zoom, _ = sway(frame)
        centre = SIZE.width / 2, SIZE.height / 2
        move = cv2.getRotationMatrix2D(centre, 15 * turn, 1.2 * np.exp(0.15 * zoom))
        move[:, 2] += 0.1 * x * SIZE.width, 0.1 * y * SIZE.height
        return np.asarray(cv2.warpAffine(planes, move, (SIZE.width, SIZE.height)), np.uint8)

    image, mask = resize(image, SIZE), resize(mask, SIZE)
    for frame in range(FRAMES):
        light = np.mean([seen(image, frame + moment) for moment in EXPOSURE], 0, np.float32)
        light = light * np.exp(0.15 * sway(frame)[4]) + random.normal(0, 2, light.shape)
        yield light.clip(0, 255).astype(np.uint8), seen(mask, frame)


def record(sample: Sample, seed: int, path: Path) -> list[list[object]]:
    """Write one video, and return its rows of labels: a box for each polyp in each frame."""
    image, truth = read_image(sample.image), (sample.read_truth() > HALF).astype(np.uint8)
    frames = list(film(image, truth, seed))
    write_video(path, ((1000 * n / FPS, each) for n, (each, _) in enumerate(frames)), SIZE, FPS)
    rows: list[list[object]] = []
    for number, (_, mask) in enumerate(frames):
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask)[2][1:].tolist():
            rows.append([path.stem, number, "polyp", x, y, x + width, y + height])
    return rows or [[path.stem, *[""] * 6]]


def restarts(results: Path, settings: AlarmSettings) -> int:
    """How often the alarm falls and rises again, and so sounds twice in one scene."""
    raised = read_timeline(results, settings).raised
    return max(0, int((np.diff(raised, prepend=False) & raised).sum()) - 1)


def score(results: Path, labels: Path, settings: AlarmSettings) -> dict[str, str]:
    """The last row of ctrt-eval's table, which covers every video, and the restarts."""
    again = sum(restarts(file, settings) for file in results.rglob("*.jsonl"))
    (table,) = evaluate_events(results, labels, alarm=settings).tables()
    return dict(zip(table.header[1:], table.rows[-1][1:], strict=True)) | {"Restarts": str(again)}


def command(
    data: Annotated[Path, Argument(metavar="DIR", help="Held-out images and masks.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the videos and their results.")],
    polyp_free: Annotated[list[Path] | None, Option(metavar="DIR", help="Held-out frames.")] = None,
    model: Annotated[str, Option(help="A bundle or a checkpoint.")] = "D",
) -> None:
    """Film the stills, run the model, and move each setting in turn from its default."""
    videos, results, labels = out / "videos", out / "results", out / "labels.csv"
    clear = [each for folder in polyp_free or () for each in find_frames(folder)]
    samples = [sample for each in find_datasets(data) for sample in each.samples]
    samples += [sample for each in clear for sample in each.samples[::SEQUENCE_STEP]]
    if out.exists():
        raise InputError(f"{out} exists. Give a new folder.")
    videos.mkdir(parents=True)
    rows = [
        row
        for number, sample in enumerate(track(samples, "Filming"))
        for row in record(sample, number, videos / f"scene{number}.mp4")
    ]
    write_csv(labels, ["video", "frame", "polyp_id", "x1", "y1", "x2", "y2"], rows)
    done = predict(videos, model, results, crop="none", overlays=False)
    if done.interrupted or done.errors:
        raise done.errors[0] if done.errors else KeyboardInterrupt
    scores = [
        {"--alarm": f"{key}={value}"}
        | score(results, labels, replace(AlarmSettings(), **{key: value}))
        for key, values in TRIED.items()
        for value in values
    ]
    cells = [list(each.values()) for each in scores]
    print_tables([TextTable("Simulated video", list(scores[0]), cells)])


if __name__ == "__main__":
    run(command)
