import os
import signal
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2

from colonformer_trt.runtime.video import camera
from tests.predict.runs import (
    OUT,
    VIEW,
    lines,
    needs_pipes,
    states,
    summary,
    video,
)
from tests.video.doubles import (
    near,
    pictures,
    y4m,
)


def test_show_says_what_to_install(predict, monkeypatch):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "  GUI:      NONE\n")
    done = predict(video("P"), "--show")
    assert done.code == 2
    assert "pip install opencv-python" in done.err


def test_show_displays_frames_until_q_is_pressed(predict, monkeypatch):
    shown = []
    stand_ins = {
        "getBuildInformation": lambda: "GUI: QT5",
        "namedWindow": lambda *_: None,
        "destroyAllWindows": lambda: None,
        "imshow": lambda _, picture: shown.append(picture),
        "waitKey": lambda _: ord("q") if len(shown) == 3 else -1,
        "getWindowProperty": lambda *_: 1,
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(cv2, name, function)
    monkeypatch.setenv("DISPLAY", "unused")
    predict(video("P" * 9), "--show")
    assert len(shown) == len(lines()) == 3


def test_live_playback_accounts_for_every_frame(predict):
    done = predict(video("P" * 40, fps=200), "--live")
    assert done.code == 0
    assert "Mask age" in done.out
    assert summary()["frames"] + summary()["dropped"] == 40
    assert lines()[-1]["frame"] == 39


def stop_when(condition):
    """Press Ctrl-C once the camera's lines meet `condition`, or after a minute."""

    def watch():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            time.sleep(0.05)
            with suppress(ValueError):  # there are none yet
                if condition(states("camera-*")):
                    break
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


@needs_pipes
def test_a_camera_that_pauses_goes_stale_and_then_on(predict):
    os.mkfifo("camera")
    stream = y4m(pictures("." * 60, view=VIEW))

    def send():
        with Path("camera").open("wb") as pipe:
            pipe.write(stream[: len(stream) // 2])
            pipe.flush()
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline and not any(
                b'"frame":null' in path.read_bytes() for path in OUT.glob("*.jsonl")
            ):
                time.sleep(0.05)
            pipe.write(stream[len(stream) // 2 :])

    threading.Thread(target=send, daemon=True).start()
    assert predict("camera", "--alarm", "stale_ms=200").code == 0
    found = [(line["frame"], line["state"], line["score"]) for line in lines("camera-*")]
    assert (None, "stale", None) in found and found[-1][0] == 59
    assert near(summary("camera-*")["view"], VIEW)


def test_a_stream_that_breaks_is_connected_again(predict, monkeypatch):
    monkeypatch.setattr(camera, "RETRY_S", 0.05)
    scripts = iter(["." * 12, ""])

    class Scope(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (script := next(scripts, "P" * 12)):
                self.send_error(503)
                return
            self.send_response(200)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(y4m(pictures(script)))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Scope) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        stop_when(lambda found: "P" in found)
        done = predict(f"http://127.0.0.1:{server.server_port}/live", "--alarm", "stale_ms=9000")
        server.shutdown()
    assert done.code == 0 and "P" in states("camera-*")
    assert summary("camera-*")["complete"]
