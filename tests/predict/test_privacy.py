import os
import shutil
import threading
import time
from pathlib import Path

import cv2
import pytest

from colonformer_trt.core.frames import FrameFormat
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.video import VideoFile
from colonformer_trt.runtime.predict.sources import find_sources
from tests.predict.runs import (
    OUT,
    VIEW,
    needs_pipes,
    results,
    states,
)
from tests.video.doubles import (
    SIZE,
    pictures,
    save_video,
    use_blue_finder,
    y4m,
)


def test_a_streams_password_stays_out_of_results():
    (source,) = find_sources(["rtsp://user:secret@scope.invalid:554/live?token=secret"])
    assert (source.kind, source.label) == ("camera", "rtsp://scope.invalid:554")
    for url in ("rtsp://user:sec/ret@scope.invalid/live", "rtsp://scope.invalid?token=sec@ret"):
        assert find_sources([url])[0].label == "rtsp://"


def named(frame):
    frame = frame.copy()
    return cv2.putText(frame, "DOE", (2, 70), cv2.FONT_HERSHEY_PLAIN, 1, (255, 255, 255))


@pytest.mark.parametrize("frame", [None, FrameFormat(SIZE)], ids=str)
@pytest.mark.parametrize(
    "source", ["case.y4m", "case.png", pytest.param("pipe", marks=needs_pipes)]
)
def test_a_name_beside_the_picture_is_in_no_output(predict, monkeypatch, source, frame):
    use_blue_finder(monkeypatch, frame=frame)
    frames = list(map(named, pictures("---PPP", view=VIEW)))
    write_image(Path("case.png"), frames[-1])
    Path("case.y4m").write_bytes(y4m(frames))

    def brightest(*options):
        if source == "pipe":
            os.mkfifo(source)
            threading.Thread(target=Path(source).write_bytes, args=[y4m(frames[3:])]).start()
        assert predict(source, "--alarm", "on_ms=0,stale_ms=60000", *options).code == 0
        Path("pipe").unlink(missing_ok=True)
        shown = [read_image(path) for path in OUT.rglob("*.jpg")]
        shown += [each.rgb() for path in OUT.rglob("*.mp4") for each in VideoFile(path)]
        assert all(os.fsencode(Path.cwd()) not in content for content in results().values())
        shutil.rmtree(OUT)
        return [each[40:80, :40].min(2).max() for each in shown]  # white, where the name is

    assert max(brightest()) < 130 < min(brightest("--full-frame"))


@pytest.mark.parametrize("script", ["---", "PP-"])
def test_a_screen_with_no_picture_is_not_shown(predict, script):
    frames = pictures(script)
    cv2.putText(frames[-1], "DOE", (40, 80), cv2.FONT_HERSHEY_PLAIN, 2, (255, 255, 255))
    write_image(Path("card.png"), frames[-1])
    predict(save_video(Path("case.mp4"), frames), "card.png")
    last = list(VideoFile(OUT / "overlays/case.mp4"))[-1].rgb()
    assert (
        max(last[40:].max(), read_image(OUT / "overlays/card.jpg")[50:90, 30:120].min(2).max()) < 60
    )


def card():
    (screen,) = pictures("-")
    return cv2.putText(screen, "DOE", (60, 80), cv2.FONT_HERSHEY_PLAIN, 2, (255, 255, 255))


@pytest.mark.parametrize("frame", [None, FrameFormat(SIZE, crop=VIEW)], ids=str)
def test_a_crop_does_not_make_a_screen_a_picture(predict, monkeypatch, frame):
    use_blue_finder(monkeypatch, frame=frame)
    write_image(Path("card.png"), card())
    assert predict("card.png", *([] if frame else ["--crop", str(VIEW)])).code == 0
    assert read_image(OUT / "overlays/card.jpg")[50:90, 60:130].min(2).max() < 60


def test_a_screen_is_not_shown_when_its_result_is_late(predict, monkeypatch):
    use_blue_finder(monkeypatch, before_each=lambda: time.sleep(0.05))
    save_video(Path("case.mp4"), [card()] * 3)
    predict("case.mp4", "--live", "--crop", str(VIEW), "--alarm", "stale_ms=10")
    shown = [each.rgb()[50:90, 60:130].max() for each in VideoFile(OUT / "overlays/case.mp4")]
    assert set(states()) == {"s"} and max(shown) < 60
