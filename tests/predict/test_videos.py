import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from colonformer_trt import InputError
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.video import VideoFile
from colonformer_trt.runtime.predict import run
from colonformer_trt.runtime.predict.folder import LOCK
from colonformer_trt.runtime.predict.sources import find_sources
from colonformer_trt.runtime.video import camera
from tests.support import ROOT
from tests.video.doubles import (
    MUCOSA,
    POLYP,
    SIZE,
    SPOT,
    blue_finder,
    encode,
    near,
    picture,
    pictures,
    save_video,
    use_blue_finder,
    y4m,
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
    np.testing.assert_allclose(overlay[6].rgb()[55, 100], POLYP, atol=12)
    edges = [frame.rgb()[55, SPOT.x - 6 : SPOT.x + 3, 1].max() for frame in overlay]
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
    return {
        path: path.read_bytes() for path in OUT.rglob("*") if path.is_file() and path.name != LOCK
    }


def stop_at(monkeypatch, frame, kind=signal.SIGINT):
    calls = iter(range(1000))
    stop = lambda: next(calls) == frame and signal.raise_signal(kind)  # noqa: E731
    use_blue_finder(monkeypatch, before_each=stop)


def test_a_second_run_leaves_no_old_events(predict):
    predict(video("PPP"))
    assert (OUT / "events/case/events.csv").read_text().splitlines()[1] == "1,0.0,0.2,0,2"
    before = results()
    for other in (("--alarm", "on_ms=900"), ("--no-overlays",), ("--full-frame",)):
        done = predict("case.mp4", *other)
        assert (done.code, results()) == (2, before) and "--overwrite" in done.err
    assert predict("case.mp4", "--alarm", "on_ms=900", "--overwrite").code == 0
    assert {path.stem for path in (OUT / "events/case").iterdir()} == {"events"}
    assert states() == "..."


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
    assert "another file" in done.err


def test_a_cut_off_file_can_be_copied_again(predict):
    whole = video("P" * 40, "case.avi", codec="MJPG").read_bytes()
    Path("case.avi").write_bytes(whole[: len(whole) // 2])
    assert predict("case.avi").code == 2
    Path("case.avi").write_bytes(whole)
    assert (predict("case.avi", "--overwrite").code, len(lines())) == (0, 40)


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


def test_a_streams_password_stays_out_of_results():
    (source,) = find_sources(["rtsp://user:secret@scope.invalid:554/live?token=secret"])
    assert (source.kind, source.label) == ("camera", "rtsp://scope.invalid:554")
    for url in ("rtsp://user:sec/ret@scope.invalid/live", "rtsp://scope.invalid?token=sec@ret"):
        assert find_sources([url])[0].label == "rtsp://"


def test_a_crop_given_as_plain_numbers_is_used(tmp_path):
    video = save_video(tmp_path / "case.mp4", pictures("PP"))
    done = run.predict(video, blue_finder(), tmp_path / "out", crop=(70, 20, 60, 70))
    assert done.videos[0].view == Box(70, 20, 60, 70)


def test_a_screen_never_reads_clear_or_raises_the_alarm(predict):
    done = predict(video("----..PPPPPPP-P", view=VIEW))
    assert states() == "----...PPPPPP-P" and "5 with no picture" in done.out
    assert near(summary()["view"], VIEW)
    assert (lines()[0]["regions"], lines()[0]["share"]) == ([], 0)
    assert [line["frozen"] for line in lines()[6:14]] == [False] * 3 + [True] * 4 + [False]
    assert [(event["start_frame"], event["end_frame"]) for event in summary()["events"]] == [
        (6, 14)
    ]


def test_each_polyp_is_a_track_and_an_event(predict):
    frames = [picture(Box(10 + 2 * step, 10, 30, 30)) for step in range(10)]
    for frame in frames[4:]:
        frame[80:100, 120:140] = POLYP
    predict(save_video(Path("case.mp4"), frames))
    assert [[each["track"] for each in line["regions"]] for line in lines()] == (
        [[1]] * 4 + [[1, 2]] * 6
    )
    events = [
        (each["track"], each["start_frame"], each["end_frame"]) for each in summary()["events"]
    ]
    assert events == [(1, 0, 9), (2, 4, 9)]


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


def test_each_frame_is_in_its_own_pixels_when_the_size_changes(predict):
    parts = (pictures("PPP"), [picture(Box(200, 60, 80, 70), Size(320, 180))] * 3)
    streams = (encode(Path("part.ts"), frames).read_bytes() for frames in parts)
    Path("case.ts").write_bytes(b"".join(streams))
    assert predict("case.ts").code == 0
    assert [line["size"] for line in lines()] == [[160, 120]] * 3 + [[320, 180]] * 3
    assert near(lines()[-1]["regions"][0]["box"], Box(200, 60, 80, 70), 5)
    assert len(list(VideoFile(OUT / "overlays/case.mp4"))) == 6


def test_folders_of_numbered_frames_are_recordings(predict, ctrt):
    for number, frame in enumerate(pictures("..PPPPPPPPPP")):
        write_image(Path(f"set/001-001_frames/001-001_{number}.jpg"), frame)
    Path("set/001-001_annotations").mkdir()
    assert "--fps" in predict("set").err
    assert predict("set", "--fps", 10).code == 0
    assert states("001-001") == "...PPPPPPPPP"
    Path("001-001.csv").write_text("start_frame,end_frame\n2,11\n")
    assert (
        "100.0%" in ctrt("eval", "XXS", "--data", "set", "--labels", "001-001.csv", "--fps", 10).out
    )


def test_a_folder_serves_one_run_at_a_time(predict, monkeypatch):
    refusals = []

    def second_run():
        with pytest.raises(InputError, match="Another ctrt-predict") as refusal:
            run.predict("case.mp4", blue_finder(), OUT)
        refusals.append(refusal)

    use_blue_finder(monkeypatch, before_each=second_run)
    assert (predict(video("P")).code, len(refusals)) == (0, 1)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_kill_costs_the_last_two_seconds_at_most(predict):
    program = """if True:
        import os, time
        from colonformer_trt import predict
        from tests.video.doubles import blue_finder
        calls = iter(range(999))
        def pace():
            time.sleep(0.1)
            if next(calls) == 35:
                os.kill(os.getpid(), 9)
        predict("case.mp4", blue_finder(before_each=pace))
    """
    video("P" * 60)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == -9
    (event,) = summary()["events"]
    assert event["end_frame"] >= 15 and not summary()["complete"]
    assert (OUT / "events/case" / event["thumbnail"]).exists()
    assert len(list(VideoFile(OUT / "overlays/case.mp4"))) >= 15
    assert predict("case.mp4", "--overwrite").code == 0


def test_an_unfinished_run_is_done_again(predict, monkeypatch):
    stop_at(monkeypatch, 10)
    assert predict(video("P" * 60)).code == 130
    assert (predict("case.mp4").code, len(lines()), summary()["complete"]) == (0, 60, True)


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


def test_tissue_between_the_samples_is_still_found(predict):
    frames = [np.zeros((120, 160, 3), np.uint8)] * 240
    frames[0][:, :40] = MUCOSA  # a panel
    frames[17:25] = pictures("P" * 8, view=VIEW)
    predict(save_video(Path("case.avi"), frames, codec="MJPG"))
    assert len(summary()["events"]) == 1
