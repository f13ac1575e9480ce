"""Finding real frames that need no labels: an image, a video, or a folder of either."""

from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.errors import InputError
from colonformer_trt.data.datasets import find_images
from colonformer_trt.data.images import is_image, list_visible
from colonformer_trt.data.layouts import find_layouts
from colonformer_trt.data.video import VideoFile, is_video


class Footage(NamedTuple):
    images: list[Path]  # never masks
    videos: list[VideoFile]


def find_footage(path: Path) -> Footage:
    if path.is_file():
        if not is_image(path) and not is_video(path):
            raise InputError(f"{path} is no image or video. Give one, or a folder of them.")
        return Footage([path], []) if is_image(path) else Footage([], [VideoFile(path)])
    files = list_visible(path) if path.is_dir() else []
    videos = [VideoFile(file) for file in files if is_video(file)]
    return Footage([] if videos and not find_layouts(path) else find_images(path), videos)
