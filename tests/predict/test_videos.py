import json
import os
import signal
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.images import read_image
from colonformer_trt.data.video import Frame, VideoFile
from colonformer_trt.runtime.predict import run
from colonformer_trt.runtime.predict.sources import find_sources
from colonformer_trt.runtime.video import streams
from colonformer_trt.runtime.video.writer import at_own_pace
from tests.video.doubles import (
    POLYP,
    SIZE,
    SPOT,
    blue_finder,
    near,
    pictures,
    save_video,
    use_blue_finder,
    y4m,
)

OUT = Path("predictions")
VIEW = Box(48, 16, 96, 96)
LETTERS = {"clear": ".", "polyp": "P", "failed": "x", "stale": "s"}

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


@pytest.mark.parametrize(
    "contract", [{}, {"batch": 4}, {"frame": FrameFormat(SIZE, "bgr", crop=VIEW)}], ids=str
)
def test_a_video_gives_lines_events_and_an_overlay(predict, monkeypatch, contract):
    use_blue_finder(monkeypatch, **contract)
    done = predict(video("..P..PPP.PP.......PPP", view=VIEW))
    assert done.code == 0
    assert states() == "......PPPPPPPPPP...PP"
    assert [(line["frame"], line["time_ms"]) for line in lines()] == [
        (number, 100 * number) for number in range(21)
    ]
    assert near(lines()[2]["regions"][0]["box"], SPOT)
    assert near(summary()["view"], VIEW)
    assert f"--crop {Box(*summary()['view'])}" in done.out
    events = summary()["events"]
    times = [(event["start_ms"], event["alarm_ms"], event["end_ms"]) for event in events]
    assert times == [(500, 600, 1000), (1800, 1900, 2000)]
    for event in events:
        thumbnail = read_image(OUT / "events/case" / event["thumbnail"])
        np.testing.assert_allclose(thumbnail[55 - VIEW.y, 100 - VIEW.x], POLYP, atol=12)
    overlay = list(VideoFile(OUT / "overlays/case.mp4"))
    assert len(overlay) == 21
    np.testing.assert_allclose(overlay[6].bgr[55, 100, ::-1], POLYP, atol=12)
    edges = [frame.bgr[55, SPOT.x - 6 : SPOT.x + 3, 1].max() for frame in overlay]
    assert edges[6] > 130 > edges[0]


def test_a_failed_frame_is_never_clear(predict):
    done = predict(video("..xx..PPPxP"))
    assert done.code == 1
    assert "first at 00:00.2" in done.err
    assert states() == "..xx...PPxP"
    assert lines()[2]["score"] is None
    assert (summary()["failed"], len(summary()["events"])) == (3, 1)


def test_a_slow_recording_is_not_stale(predict):
    predict(video("PPP..", fps=1), "--alarm", "on_ms=1500")
    assert states() == "..PP."


@pytest.mark.parametrize("rate", ["30000:1001", "89123:1000"])
def test_odd_sizes_and_fractional_rates_lose_nothing(predict, rate):
    Path("case.y4m").write_bytes(y4m(pictures("PPPPP", size=Size(161, 121)), rate))
    assert predict("case.y4m").code == 0
    fps = np.divide(*map(int, rate.split(":")))
    assert lines()[4]["time_ms"] == pytest.approx(4000 / fps, abs=0.01)
    assert summary()["size"] == [161, 121]
    overlay = VideoFile(OUT / "overlays/case.mp4")
    assert (overlay.size, len(list(overlay))) == (Size(162, 122), 5)
    assert overlay.fps == pytest.approx(fps, rel=1e-3)


def test_a_cut_off_file_gives_what_it_has_and_the_others_are_finished(predict):
    cut = video("P" * 40, "in/cut.avi", codec="MJPG")
    cut.write_bytes(cut.read_bytes()[: 3 * cut.stat().st_size // 4])
    Path("in/empty.mp4").touch()
    video("...", "in/whole.mp4")
    done = predict("in")
    assert done.code == 2
    assert "cut.avi is cut short" in done.err
    assert "empty.mp4" in done.err
    assert 20 < len(lines("cut")) < 40
    assert "cut short" in (OUT / "events/cut/events.html").read_text()
    assert states("whole") == "..."


def results():
    return {path: path.read_bytes() for path in OUT.rglob("*") if path.is_file()}


def stop_at(monkeypatch, frame, kind=signal.SIGINT):
    calls = iter(range(1000))
    stop = lambda: next(calls) == frame and signal.raise_signal(kind)  # noqa: E731
    use_blue_finder(monkeypatch, before_each=stop)


def test_a_second_run_leaves_no_old_events(predict):
    predict(video("PPP"))
    assert (OUT / "events/case/events.csv").read_text().splitlines()[1] == "1,0.0,0.2,0,2"
    for _ in range(2):
        assert predict("case.mp4", "--alarm", "on_ms=900").code == 0
    assert {path.stem for path in (OUT / "events/case").iterdir()} == {"events"}
    assert states() == "..." and not list(OUT.glob(".draft*"))


def test_a_stopped_run_never_replaces_a_complete_one(predict, monkeypatch):
    predict(video("P" * 100))
    before = results()
    stop_at(monkeypatch, 10)
    done = predict("case.mp4")
    assert (done.code, results()) == (130, before)
    assert "are kept" in done.err


def test_a_run_that_fails_never_replaces_one_that_did_not(predict, monkeypatch):
    predict(video("PPP"))
    before = results()
    monkeypatch.setattr(np, "isfinite", lambda values: np.zeros(values.shape, bool))
    assert (predict("case.mp4").code, results()) == (1, before)


def test_another_recording_of_the_same_name_replaces_nothing(predict):
    predict(video("PPP"))
    before = results()
    done = predict(video("....."))
    assert (done.code, results()) == (2, before)
    assert "an earlier file" in done.err


def test_a_cut_off_file_can_be_copied_again(predict):
    whole = video("P" * 40, "case.avi", codec="MJPG").read_bytes()
    Path("case.avi").write_bytes(whole[: len(whole) // 2])
    assert predict("case.avi").code == 2
    Path("case.avi").write_bytes(whole)
    assert (predict("case.avi").code, len(lines())) == (0, 40)


def test_a_partial_run_is_not_scored(predict, ctrt, monkeypatch):
    stop_at(monkeypatch, 10)
    predict(video("P" * 100))
    Path("case.csv").write_text("start_frame,end_frame\n0,1\n")
    for stored in (OUT, OUT / "case.jsonl"):
        done = ctrt("eval", "--predictions", stored, "--labels", "case.csv")
        assert done.code == 2 and "do not cover the whole video" in done.err


def test_a_name_stays_text_on_the_page(predict):
    assert predict(video("PPP", "<b>x 12:30.mp4")).code == 0
    page = (OUT / "events/<b>x 12:30/events.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "<b>" not in page


def test_a_bundle_whose_crop_hides_the_picture_gets_a_warning(predict, monkeypatch):
    use_blue_finder(monkeypatch, frame=FrameFormat(SIZE, crop=Box(0, 0, 70, 120)))
    assert "leaves out part of the picture" in predict(video("P", view=VIEW)).err


@pytest.mark.parametrize("kind", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_request_to_stop_closes_the_files_and_says_so(predict, monkeypatch, kind):
    kind = getattr(signal, kind)
    previous = signal.signal(kind, signal.default_int_handler)  # the tests may run under nohup
    stop_at(monkeypatch, 20, kind)
    done = predict(video("P" * 200), video("P", "next.mp4"))
    signal.signal(kind, previous)
    assert done.code == 130 and "Not started: next.mp4" in done.err
    assert "did not reach the end" in (OUT / "events/case/events.html").read_text()
    assert 0 < len(lines()) == len(list(VideoFile(OUT / "overlays/case.mp4"))) < 200
    assert (summary()["interrupted"], len(summary()["events"])) == (True, 1)
    assert not (OUT / "next.jsonl").exists()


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


@needs_pipes
def test_a_camera_that_stops_goes_stale_and_is_reported(predict, monkeypatch):
    monkeypatch.setattr(streams, "GIVE_UP_MS", 1000)
    os.mkfifo("camera")
    finished = threading.Event()

    def send():
        with Path("camera").open("wb") as pipe:
            pipe.write(y4m(pictures("." * 30)))
            pipe.flush()
            finished.wait()

    threading.Thread(target=send, daemon=True).start()
    done = predict("camera", "--alarm", "stale_ms=200")
    finished.set()
    assert done.code == 2
    assert "has sent no frame" in done.err
    last = lines("camera-*")[-1]
    assert (last["frame"], last["state"], last["score"]) == (None, "stale", None)
    assert summary("camera-*")["frames"] > 0


def test_a_streams_password_stays_out_of_results():
    (source,) = find_sources(["rtsp://user:secret@scope.invalid:554/live?token=secret"])
    assert (source.kind, source.label) == ("camera", "rtsp://scope.invalid:554")


def test_a_crop_given_as_plain_numbers_is_used(tmp_path):
    video = save_video(tmp_path / "case.mp4", pictures("PP"))
    done = run.predict(video, blue_finder(), tmp_path / "out", crop=(70, 20, 60, 70))
    assert done.videos[0].view == Box(70, 20, 60, 70)


@pytest.mark.parametrize(
    ("times", "fps", "shown"),
    [
        ([80, 120, 160], 50, [0, 0, 1, 1, 2]),
        ([0, 33, 67, 100], 30, [0, 1, 2, 3]),
        ([0, 10, 20, 300], 10, [0, 1, 2, 3]),
        ([0, 3_600_000], 2, [0, 0, 0, 1]),
    ],
)
def test_the_overlay_keeps_every_frame_and_the_files_pace(times, fps, shown):
    frames = (Frame(number, time, number) for number, time in enumerate(times))
    assert list(at_own_pace(frames, fps)) == shown
