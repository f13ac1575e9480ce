"""Writing the overlay video, as MPEG-4: the codec that every OpenCV build can encode."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.video import Frame, ffmpeg_name
from colonformer_trt.runtime.video.handover import Channel

LIVE_FPS = 30.0


def write_video(path: Path, pictures: Iterator[NDArray[np.uint8]], size: Size, fps: float) -> None:
    """Encode BGR pictures. An odd side gains a black line, since OpenCV would cut one off."""
    below, right = size.height % 2, size.width % 2
    name, sides = ffmpeg_name(path), (size.width + right, size.height + below)
    rate = round(fps, 3 if fps < 65 else 1)  # MPEG-4 stores it as a fraction of 16-bit numbers
    writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, sides)
    if not writer.isOpened():
        raise InputError(f"Cannot write {path} at {size}, {fps:g} frames/s. Use --no-overlays.")
    count = 0
    try:
        for picture in pictures:
            padded = (
                np.pad(picture, ((0, below), (0, right), (0, 0))) if below or right else picture
            )
            writer.write(padded)
            count += 1
    finally:
        writer.release()
    if not count:
        path.unlink(missing_ok=True)
    # The writer reports no errors, so a full disk shows only in the file.
    elif cv2.VideoCapture(name, cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) != count:
        raise InputError(f"{path} was not written in full. Check that the disk has room.")


def at_own_pace(frames: Iterable[Frame], fps: float) -> Iterator[NDArray[np.uint8]]:
    """Every frame of a file, held over gaps of up to a second: its stated rate may be too high."""
    previous, owed = None, 0.0
    for frame in frames:
        if previous:
            owed = min(owed + (frame.time_ms - previous.time_ms) * fps / 1000 - 1, fps)
            yield from repeat(previous.bgr, repeats := max(0, int(owed + 0.1)))
            owed -= repeats
        yield frame.bgr
        previous = frame


def in_real_time(frames: Channel[Frame], fps: float) -> Iterator[NDArray[np.uint8]]:
    """Repeat or skip live frames to give `fps`, so that the recording plays at the true speed.

    Repeats give way to a waiting frame: an encoder that is too slow must not fall behind on them.
    """
    written, previous = 0, None
    for frame in frames:
        due = int(frame.time_ms * fps / 1000)
        while written < due and (frames.closed or not frames.ready()):
            yield frame.bgr if previous is None else previous
            written += 1
        if written <= due:
            yield frame.bgr
            written = due + 1
        previous = frame.bgr
