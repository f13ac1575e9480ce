import signal
from pathlib import Path

import numpy as np
import pytest

from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.video import VideoFile
from colonformer_trt.runtime.predict import run
from tests.predict.runs import (
    OUT,
    VIEW,
    lines,
    states,
    stop_at,
    summary,
    video,
)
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


def test_tissue_between_the_samples_is_still_found(predict):
    frames = [np.zeros((120, 160, 3), np.uint8)] * 240
    frames[0][:, :40] = MUCOSA  # a panel
    frames[17:25] = pictures("P" * 8, view=VIEW)
    predict(save_video(Path("case.avi"), frames, codec="MJPG"))
    assert len(summary()["events"]) == 1
