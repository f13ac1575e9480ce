"""Running GStreamer pipelines through cpp/tests/pipeline.cpp, and reading the frames they give."""

import json
import os
import subprocess
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from tests.cpp.programs import run, succeed

PLUGINS = {
    "coreelements": "libgstreamer1.0-0",
    "rawparse": "gstreamer1.0-plugins-base",
    "videotestsrc": "gstreamer1.0-plugins-base",
    "videoconvert*": "gstreamer1.0-plugins-base",
    "video*scale": "gstreamer1.0-plugins-base",
    "debug": "gstreamer1.0-plugins-good",
}
DECODERS = {
    "playback": "gstreamer1.0-plugins-base",
    "typefindfunctions": "gstreamer1.0-plugins-base",
    "mpegpsdemux": "gstreamer1.0-plugins-bad",
    "videoparsersbad": "gstreamer1.0-plugins-bad",
    "libav": "gstreamer1.0-libav",
}
FORMATS = {"yuyv": "yuy2", "p010": "p010-10le"}
COLORS = {
    None: "sRGB",
    "bt601-limited": "bt601",
    "bt601-full": "1:4:16:4",
    "bt709-limited": "bt709",
    "bt709-full": "1:3:5:1",
}


def parser(frame, options=""):
    """The element that cuts bytes into frames, at 25 a second."""
    name = FORMATS.get(frame.pixel_format, frame.pixel_format)
    return (
        f"rawvideoparse format={name} width={frame.size.width} height={frame.size.height} "
        f"colorimetry={COLORS[frame.color]} framerate=25/1 {options}"
    )


class Events(list):
    def of(self, kind, key, source=None):
        chosen = (each for each in self if source in (None, each["from"]))
        return [each[key] for each in chosen if each["kind"] == kind]

    @property
    def states(self):
        return [state for state, _ in groupby(self.of("colonformer", "state"))]


class Pipelines:
    def __init__(self, build, folder, plugins=PLUGINS):
        """Only `plugins` are loaded, since some of a machine's others leak."""
        system = Path(succeed("pkg-config", "--variable=pluginsdir", "gstreamer-1.0").strip())
        for name, package in plugins.items():
            if not (files := list(system.glob(f"libgst{name}.so"))):
                pytest.skip(f"this test of the element needs {package}")
            if not (link := folder / files[0].name).exists():
                link.symlink_to(files[0])
        self.program = build.pipeline
        self.variables = {
            "GST_PLUGIN_PATH": str(build.plugins),
            "GST_PLUGIN_SYSTEM_PATH": str(folder),
            "GST_REGISTRY": str(folder / "registry"),
            "GST_REGISTRY_FORK": "no",  # the scanner has no sanitizer, so could not load the plugin
            "G_DEBUG": "fatal-criticals",
            "G_SLICE": "always-malloc",
        }

    def play(self, description, *action, code=0):
        done = run(self.program, description, *action, **self.variables)
        assert done.returncode == code, done.stdout.decode() + done.stderr
        return Events(map(json.loads, done.stdout.splitlines()))

    @contextmanager
    def fed(self, description, *action):
        """For a pipeline that starts with fdsrc. Its stream ends with the block."""
        command, variables = [self.program, description, *action], os.environ | self.variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=variables, **pipes) as process:
            feeder = Feeder(process)
            try:
                yield feeder
                process.stdin.close()
                feeder.events.extend(map(json.loads, process.stdout))
                assert process.wait() == 0, feeder.events
            finally:
                process.kill()


class Feeder:
    """Waits for what the pipeline says, never for a time, so a busy machine changes nothing."""

    def __init__(self, process):
        self.process, self.events = process, Events()

    def wait_for(self, kind):
        for line in self.process.stdout:
            self.events.append(event := json.loads(line))
            if event["kind"] == kind:
                return event
        raise AssertionError(self.events)

    def send(self, frame):
        """Gives the frame's markers, once it has passed."""
        self.process.stdin.write(frame.tobytes())
        self.process.stdin.flush()
        return self.wait_for("frame")["markers"]

    def send_until(self, frame, condition):
        for _ in range(100_000):
            if condition(markers := self.send(frame)):
                return markers
        raise AssertionError(self.events.states)


def unpack(data, frame):
    """H×W×3 or ×4: each pixel's R, G, B and alpha, or its Y, U and V."""
    layout, (width, height) = frame.pixel_format, (frame.size.width, frame.size.height)
    if not frame.color:
        return data[..., [layout.index(part) for part in "rgba"[: len(layout)]]]
    rows = data.reshape(len(data), -1)
    if layout in ("nv12", "p010"):
        rows = rows.view("<u2") >> 6 if layout == "p010" else rows
        luma, chroma = rows[:height], rows[height:].repeat(2, 0)
    else:
        if layout == "v210":
            words = rows.view("<u4")[..., None]
            rows = (words >> np.uint32([0, 10, 20]) & 1023).reshape(height, -1)[:, : 2 * width]
        luma, chroma = rows[:, 1::2], rows[:, ::2]
        if layout == "yuyv":
            luma, chroma = chroma, luma
    return np.dstack([luma, chroma[:, ::2].repeat(2, 1), chroma[:, 1::2].repeat(2, 1)])
