"""Making videos for `ctrt-predict`, and reading what it wrote."""

import json
import os
import signal
from pathlib import Path

import pytest

from colonformer_trt.core.frames import Box
from colonformer_trt.runtime.predict.folder import LOCK
from tests.video.doubles import (
    pictures,
    save_video,
    use_blue_finder,
)

OUT = Path("predictions")


VIEW = Box(48, 16, 96, 96)


LETTERS = {"clear": ".", "polyp": "P", "failed": "x", "stale": "s", "no_picture": "-"}


needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def video(script, name="case.mp4", fps=10, codec="mp4v", **options):
    return save_video(Path(name), pictures(script, **options), fps, codec)


def lines(name="case"):
    (path,) = OUT.glob(f"{name}.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def states(name="case"):
    return "".join(LETTERS[line["state"]] for line in lines(name))


def summary(name="case"):
    (path,) = OUT.glob(f"events/{name}/events.json")
    return json.loads(path.read_text())


def results():
    return {
        path: path.read_bytes() for path in OUT.rglob("*") if path.is_file() and path.name != LOCK
    }


def stop_at(monkeypatch, frame, kind=signal.SIGINT):
    calls = iter(range(1000))
    stop = lambda: next(calls) == frame and signal.raise_signal(kind)  # noqa: E731
    use_blue_finder(monkeypatch, before_each=stop)
