"""What `predict` costs around the model on a 1080p H.264 file, beside PyAV's decoding alone.

python benchmarks/time_video.py
"""

import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from colonformer_trt import Alarm, Segmenter, predict
from colonformer_trt.cli.app import print_table, run
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.data.picture import has_picture, thumbnail_of
from colonformer_trt.data.pixels import resize
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.loader import Loaded

FRAME, VIEW, FPS = Size(1920, 1080), Box(600, 0, 1280, 1080), 30
WEIGHTS = WeightsInfo(Architecture("XXS"), "", "", Size(352, 352))


class InstantModel:
    """Finds the same polyp in every frame, and takes no time."""

    name = hardware = description = "no model"
    contract = make_contract(WEIGHTS)

    def __init__(self) -> None:
        scene, lump = synthetic_scene(WEIGHTS.size, 0)
        logits = resize(lump.astype(np.float32), Size(44, 44))[None, None] * 10 - 5
        unused: Any = np.zeros(1)
        self._outputs = Outputs(None, logits, unused, unused, thumbnail_of(scene)[None])

    def submit(
        self, frames: list[NDArray[np.uint8]], *, mask: bool = False
    ) -> Callable[[], Outputs]:
        return lambda: self._outputs

    def close(self) -> None:
        pass


def time_video(seconds: int = 40, rounds: int = 3) -> None:
    """Print frames a second, as the median of rounds that take turns."""
    segment = Segmenter(Loaded(InstantModel(), WEIGHTS))
    with tempfile.TemporaryDirectory() as folder:
        write_clip(clip := Path(folder, "clip.mp4"), seconds * FPS)
        ours = partial(predict, clip, segment, Path(folder, "out"), overwrite=True)
        jobs: dict[str, Callable[[], object]] = {
            "PyAV's decoding, as it opens": partial(_decode, clip, "SLICE"),
            "PyAV's decoding, with frame threads": partial(_decode, clip, "AUTO"),
            "predict, no overlay": partial(ours, overlays=False),
            "predict": ours,
        }
        times = [[timeit.timeit(job, number=1) for job in jobs.values()] for _ in range(rounds)]
    rates = (f"{seconds * FPS / statistics.median(each):.0f}" for each in zip(*times, strict=True))
    print_table(["Work", "Frames/s"], zip(jobs, rates, strict=True))
    print(f"Tracking and the picture check: {_tracking_ms(segment):.3f} ms a frame")


def write_clip(path: Path, frames: int) -> None:
    """A drifting, grainy scene at 12 Mbit/s with a key frame each second, as recorders write."""
    scene = resize(synthetic_scene(Size(640, 540), 1)[0], Size(1600, 1400))
    grain = np.random.default_rng(0).integers(0, 6, (1400, 1600, 1), np.uint8)
    scene, canvas = np.minimum(scene, 250) + grain, np.zeros((1080, 1920, 3), np.uint8)
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream("libx264", FPS, {"preset": "veryfast", "g": str(FPS)})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = FRAME.width, FRAME.height, 12_000_000
        encoder.thread_type = "FRAME"  # one slice a frame, as FFmpeg writes by default
        for index in range(frames):
            x, y = (round(150 + 150 * np.sin(index / period)) for period in (23, 37))
            canvas[VIEW.slices] = scene[y : y + VIEW.height, x : x + VIEW.width]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(canvas, "rgb24")))
        container.mux(stream.encode())


def _decode(path: Path, threads: str) -> int:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = threads
        return sum(1 for _ in container.decode(video=0))


def _tracking_ms(segment: Segmenter, count: int = 5000) -> float:
    result, alarm = segment(np.zeros((1080, 1280, 3), np.uint8)), Alarm()
    assert result.detections and result.thumbnail is not None
    began = time.perf_counter()
    for index in range(count):
        has_picture(result.thumbnail)  # a result keeps its answer
        alarm.follow(1000 * index / FPS, result)
    return 1000 * (time.perf_counter() - began) / count


if __name__ == "__main__":
    run(time_video)
