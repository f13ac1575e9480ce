import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from colonformer_trt import InputError
from colonformer_trt.data.images import write_image
from colonformer_trt.data.video import VideoFile
from colonformer_trt.runtime.predict import run
from tests.predict.runs import (
    OUT,
    lines,
    results,
    states,
    stop_at,
    summary,
    video,
)
from tests.support import ROOT
from tests.video.doubles import (
    blue_finder,
    picture,
    use_blue_finder,
)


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


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    "name", ["case.jsonl", "overlays/case.mp4", "masks/still.png", "overlays/still.jpg"]
)
def test_a_rerun_remakes_a_file_that_is_gone_or_empty(predict, name, lose):
    write_image(Path("still.png"), picture())
    predict(video("PPP"), "still.png")
    before = results()[OUT / name]
    lose(OUT / name)
    assert predict("case.mp4", "still.png").code == 0
    assert results()[OUT / name] == before


@pytest.mark.parametrize("name", ["case.jsonl", "overlays/case.mp4"])
def test_stopping_a_rerun_that_remakes_a_file_costs_no_other(predict, monkeypatch, name):
    predict(video("P" * 100))
    whole = results()
    (OUT / name).unlink()
    before = results()
    stop_at(monkeypatch, 10)
    assert (predict("case.mp4").code, results()) == (130, before)
    assert (predict("case.mp4").code, results()) == (0, whole)


def test_results_that_a_power_cut_left_empty_are_remade(predict):
    write_image(Path("still.png"), picture())
    predict("still.png")
    before = results()
    for path in before:
        path.write_bytes(b"")
    assert (predict("still.png").code, results()) == (0, before)
