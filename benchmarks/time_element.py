"""What the GStreamer element does to live 1080p60 UYVY video: drops, delay, marker age, pixels.

    python benchmarks/time_element.py CLIP --bundle DIR --build DIR [--seconds N]

Export the bundle with `--frame 1920x1080 --pixel-format uyvy`, and build with COLONFORMER_TESTS.
The first 10 seconds of CLIP, which must show a polyp, are held in memory (1.2 GB) and repeated.
"""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from typer import Argument, Option

from colonformer_trt import CheckFailed, InputError
from colonformer_trt.cli.app import print_facts, run
from colonformer_trt.core.environment import cpu_name

RATE = 60
MEDIAN_DELAY_MS, P99_DELAY_MS, MARKER_AGE_MS = 1, 5.75, 120
CONVERT = (
    "fdsrc ! decodebin ! videorate ! videoconvert ! videoscale ! "
    "video/x-raw,format=UYVY,width=1920,height=1080,framerate=30/1,colorimetry=bt709 ! "
    "identity eos-after=301 ! fdsink sync=false"
)


class Frame(msgspec.Struct):
    """A line that cpp/tests/live.cpp prints."""

    delay_ms: float
    corner: int  # pairs of pixels that changed in the corner mark
    stray: int  # and anywhere else but on a marker's line
    markers: list[tuple[float, float]]  # each one's age, and its score in the newest result


def play(clip: Path, bundle: Path, build: Path, seconds: int) -> list[Frame]:
    program = build / "cpp/tests/colonformer-live"
    if not program.is_file():
        raise InputError(f"There is no {program}. Build with GStreamer and -DCOLONFORMER_TESTS=ON.")
    if not shutil.which("gst-launch-1.0"):
        raise InputError("gst-launch-1.0 decodes the clip. Install gstreamer1.0-tools.")
    decode = ["gst-launch-1.0", "--quiet", *CONVERT.split()]
    with (
        clip.open("rb") as file,
        subprocess.Popen(decode, stdin=file, stdout=subprocess.PIPE) as raw,
    ):
        done = subprocess.run(
            [program, bundle, str(seconds)],
            stdin=raw.stdout,
            env=os.environ | {"GST_PLUGIN_PATH": str(build / "cpp/gstreamer")},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode or raw.returncode:
        raise InputError(f"Cannot play {clip}. {done.stderr.strip()}")
    return [msgspec.json.decode(line, type=Frame) for line in done.stdout.splitlines()]


def spread(times: list[float]) -> str:
    median, p99, worst = np.percentile(times, [50, 99, 100])
    return f"{median:.2f} ms at the median, {p99:.2f} at p99, {worst:.2f} at worst"


def command(
    clip: Annotated[Path, Argument(metavar="CLIP")],
    bundle: Annotated[Path, Option(help="A bundle for 1080p UYVY.")],
    build: Annotated[Path, Option(help="CMake's build folder.")] = Path("build"),
    seconds: Annotated[int, Option(min=1, help="How long to play.")] = 60,
) -> None:
    """Play a clip through the element as a capture card would, and check what comes out."""
    frames = play(clip, bundle, build, seconds)
    delays = [frame.delay_ms for frame in frames]
    markers = [marker for frame in frames for marker in frame.markers]
    ages = [age for age, score in markers if score]
    held = [age for age, score in markers if not score]
    if not ages:
        raise CheckFailed(f"No polyp was marked in {clip}, so there is no marker to time.")
    dropped, stray = seconds * RATE - len(frames), sum(bool(frame.stray) for frame in frames)
    print_facts(
        [
            ("Frames", f"{len(frames)}, and {dropped} dropped, on {cpu_name()}"),
            ("Delay", spread(delays)),
            ("Marker age", f"{spread(ages)}, over {len(ages)} markers"),
            ("Held", f"{len(held)} more, of polyps that the newest result missed"),
            *([("Held age", spread(held))] if held else []),
            ("Down", f"{sum(bool(frame.corner) for frame in frames)} frames had the corner mark"),
            ("Stray", f"{stray} frames had any other pixel changed"),
        ]
    )
    limits = {
        "no dropped frame": not dropped,
        f"a median delay under {MEDIAN_DELAY_MS} ms": np.median(delays) < MEDIAN_DELAY_MS,
        f"a p99 delay under {P99_DELAY_MS} ms": np.percentile(delays, 99) < P99_DELAY_MS,
        f"markers under {MARKER_AGE_MS} ms old": max(ages) < MARKER_AGE_MS,
        "no stray pixel": not stray,
    }
    if missed := [limit for limit, met in limits.items() if not met]:
        raise CheckFailed(f"Not met: {'; '.join(missed)}.")


if __name__ == "__main__":
    run(command)
