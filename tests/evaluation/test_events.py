import json
from pathlib import Path

import pytest

from colonformer_trt import InputError
from colonformer_trt.core.frames import Box
from colonformer_trt.evaluation.events import evaluate_events
from colonformer_trt.evaluation.frame_labels import read_frame_labels
from colonformer_trt.runtime.video.alarm import AlarmSettings
from tests.video.doubles import pictures, save_video, use_blue_finder

# The state, score and share of a frame. "h" holds the alarm with nothing outlined.
FRAMES = {
    ".": ("clear", 0.1, 0),
    "p": ("clear", 0.9, 0.1),
    "P": ("polyp", 0.9, 0.1),
    "h": ("polyp", 0.1, 0),
    "x": ("failed", None, None),
    "s": ("stale", 0.9, 0.1),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_run(script, name="case", **extra):
    """Ten frames a second. A space is a dropped frame."""
    Path("out").mkdir(exist_ok=True)
    with Path(f"out/{name}.jsonl").open("w") as file:
        for number, letter in enumerate(script):
            if letter != " ":
                line = dict(zip(("state", "score", "share"), FRAMES[letter], strict=True))
                print(
                    json.dumps(line | extra | {"frame": number, "time_ms": 100 * number}), file=file
                )


def write_labels(text, name="case.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def score(truth, script, alarm=None, **extra):
    write_run(script, **extra)
    rows = "".join(f"{number},{name.strip('.')}\n" for number, name in enumerate(truth))
    return evaluate_events("out", write_labels(f"frame,polyp_id\n{rows}"), alarm=alarm)


def polyps(text, frames=6):
    (labels,) = read_frame_labels(write_labels(text)).values()
    return {name: found.tolist() for name, found in labels.polyps("case", frames).items()}


def test_the_measures_on_a_worked_example():
    scores = score(
        ".AAAA....BB...CC..CC..........",
        "..pPPh.P.pp.......pP...PPxPP..",
    )
    found = [(each.polyp, each.frames, each.time_to_detection_ms) for each in scores.polyps]
    assert found == [("A", 4, 200), ("B", 2, None), ("C", 4, 500)]
    assert scores.videos["case"].false_alarms_ms == [700, 2300]
    summary = scores.summary()
    unknown = ("sensitivity", "sensitivity_interval", "frame_sensitivity")
    assert [summary.pop(name) for name in unknown] == [None] * 3
    assert "Sensitivity" not in scores.tables()[0].header
    assert summary == pytest.approx(
        {
            "minutes": 0.05,
            "polyps": 3,
            "detected": 2,
            "alarm_while_in_view": 2 / 3,
            "median_time_to_detection_ms": 350,
            "worst_time_to_detection_ms": 500,
            "false_alarms": 2,
            "false_alarms_per_minute": 40,
            "polyp_free_minutes": 2 / 60,
            "false_alarm_time_share": 6 / 20,
            "unknown_frames": 1,
        }
    )


def test_a_lingering_stale_or_failed_result_detects_nothing():
    scores = score("AAB.CD", "PPh.sx")
    assert [each.detected_frames for each in scores.polyps] == [2, 0, 0, 0]


def test_an_alarm_that_is_always_up_does_not_look_perfect():
    assert score("..A...", "PPPPPP").summary()["false_alarm_time_share"] == 1


def test_a_live_run_is_charged_for_its_drops_and_its_delay():
    (polyp,) = score(".AAAAA.", ".  p P.", age_ms=30).polyps
    assert polyp.time_to_detection_ms == 430


def test_other_settings_are_tried_on_the_stored_scores():
    scores = score(".AA....", ".pP..p.", AlarmSettings(on_ms=0, off_ms=0))
    assert (scores.polyps[0].time_to_detection_ms, scores.summary()["false_alarms"]) == (0, 1)


@pytest.mark.parametrize(
    "text",
    [
        "frame,polyp\n0,0\n1,1\n2,1\n3,0\n4,1\n5,0\n",
        "frame,polyp\n1,0\n2,1\n3,1\n4,0\n5,1\n6,0\n",
        "\ufeffFrame;Label;Note\r\n0;FALSE;\r\n1;TRUE;a, b\r\n2;1\r\n3;\r\n4;1,00\r\n5;0\r\n;;\r\n",
        "Case 7, labelled in May\n\nFrame Number\tPolyp\r4.0\t1\r1\t1\r2\t1\r",
        'sep=,\n"start_frame", "end_frame", size\n1, 2, 5 mm\n4, 4, 3 mm',
        "frame\n1\n2\n4\n",
    ],
)
def test_labels_as_people_save_them(text):
    assert polyps(text) == {"#1": [1, 2], "#2": [4]}


def test_named_polyps_can_return_and_share_a_frame():
    text = "first_frame,last_frame,polyp_id\n0,1,1\n1,2,2\n4,4,1.0\n"
    assert polyps(text) == {"1": [0, 1, 4], "2": [1, 2]}
    assert polyps("frame,polyp_id\n0,a\n1,NA\n2,A\n", frames=3) == {"A": [0, 2]}
    assert polyps("frame,polyp,polyp_id\n0,0,\n1,1,0\n", frames=2) == {"0": [1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("0,0\n1,1\n", "no header"),
        ("frame,polyp\n1,1\n".encode("utf-16"), "not UTF-8"),
        ("frame,lesion\n0,0\n1,1\n", "no column polyp"),
        ("frame,polyp,label\n1,1,0\n", "has both"),
        ("start_frame,polyp\n1,1\n", "both start_frame and end_frame"),
        ("frame,polyp\n1,2\n", "line 2: '2' is not 1 or 0"),
        ("frame;polyp\n1.000;1\n", "'1.000' is not a frame number"),
        ("frame,polyp\n1,001,1\n", "more cells"),
        ("frame,x1,y1\n1,2,3\n", "all of the columns"),
        ("frame,x1,y1,x2,y2\n1,0.1,0.2,0.7,0.9\n", "is no box"),
        ("frame,x1,y1,x2,y2\n1,50,50,20,20\n", "is no box"),
        ("frame,polyp,x1,y1,x2,y2\n1,1,5,5,20,20\n2,1,,,,\n", "boxes for only some"),
        ("frame,polyp\n,1\n", "not a frame number"),
        ("frame,polyp,polyp_id\n1,0,A\n", "says that there is none"),
        ("frame,polyp_id\n0,\n1,0\n", "Number polyps from 1"),
        ("start_frame,end_frame\n3,2\n", "comes before"),
        ("start_frame,end_frame\n3,999999999\n", "results end at frame 5"),
        ("start_frame,end_frame,Finding\n1,2,adenoma\n3,4,Normal\n", "'Finding' says 'Normal'"),
        ("frame,polyp\n0,0\n2,1\n", "no label for 4 frames of case, such as frame 1"),
        ("start_frame,end_frame,polyp\n0,5,0\n2,3,1\n", "frame 2 of case both"),
    ],
)
def test_doubtful_labels_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        polyps(text)


def test_videos_are_matched_by_name(capsys):
    for name in ("a", "b", "c"):
        write_run(".PP.", name)
    write_labels("start_frame,end_frame\n1,2\n", "labels/a.csv")
    write_labels("start_frame,end_frame\n", "labels/b.csv")
    one_file = write_labels("video,start_frame,end_frame\nB.mp4,,\na,1,2\n", "all.csv")
    for labels in ("labels", one_file):
        scores = evaluate_events("out", labels)
        found = {
            name: (len(each.polyps), each.false_alarms_ms) for name, each in scores.videos.items()
        }
        assert found == {"a": (1, []), "b": (0, [100])}
        assert "for want of labels: c" in capsys.readouterr().err
    with pytest.raises(InputError, match="labels the video 'd'"):
        evaluate_events("out", write_labels("video,frame\nd,1\n"))


def test_accents_match_however_they_are_stored():
    write_run(".PP.", "C\u00f4lon")
    labels = write_labels("Vid\u00e9o;start_frame;end_frame\nCo\u0302lon.mp4;1;2\n", "all.csv")
    assert evaluate_events("out", labels).summary()["alarm_while_in_view"] == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [("patient 2.csv", "frame\n1\n"), ("labels.csv", "Patient,frame,polyp_id\n1,1,A\n2,2,B\n")],
)
def test_labels_that_may_be_another_videos_are_refused(name, text):
    write_run(".PP.", "patient 1")
    with pytest.raises(InputError, match="Name the file after its video"):
        evaluate_events("out", write_labels(text, name))


def test_a_model_and_its_stored_results_score_alike(ctrt, monkeypatch):
    use_blue_finder(monkeypatch)
    save_video(Path("videos/=1+1.mp4"), pictures("..PPPP........PP........P....."))
    labels = write_labels("start_frame,end_frame\n1,5\n24,24\n", "labels.csv")
    ctrt("predict", "videos", "--out", "out")
    stored = ("--predictions", "out")
    for source in (("XXS", "--data", "videos"), stored, (*stored, "--alarm", "on=0.8")):
        done = ctrt("eval", *source, "--labels", labels, "--json", "a.json", "--csv", "a.csv")
        assert done.code == 0
        assert "=1+1 0.05 2 50.0% 200 1 20.00" in " ".join(done.out.split())
        assert "Missed: #2 in =1+1" in done.out
        assert json.loads(Path("a.json").read_text())["all"]["alarm_while_in_view"] == 0.5
        assert Path("a.csv").read_text().splitlines()[1] == "'=1+1,#1,1,5,3,200.0,100.0,500.0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["XXS"], "Give --data"),
        (["XXS", "--labels", "case.csv"], "give one MODEL and --data"),
        (["--predictions", "absent", "--labels", "case.csv"], "no videos"),
        (["--predictions", "out", "--labels", "case.csv", "--csv", "case.csv"], "the labels"),
        (["--predictions", "out", "--labels", "case.csv", "--protocol", "pranet"], "for images"),
        (["--predictions", "case.csv", "--labels", "case.csv"], "not as ctrt-predict writes"),
    ],
)
def test_bad_usage_is_explained(ctrt, arguments, message):
    score("A", "P")
    done = ctrt("eval", *arguments)
    assert done.code == 2
    assert message in done.err


def test_an_unclosed_quote_is_refused_with_its_line(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('start_frame,end_frame,notes\n0,1,flat\n2,8,"small\n12,15,large\n20,22,\n')
    with pytest.raises(InputError, match=r"a\.csv, line 3.*quot"):
        read_frame_labels(path)


ON, OFF = "80,30,120,80", "0,80,30,120"  # the stand-in's polyp, and a corner


@pytest.mark.parametrize("alarm", [None, AlarmSettings()])
def test_a_mark_counts_only_on_its_polyp(ctrt, monkeypatch, alarm):
    use_blue_finder(monkeypatch)
    ctrt(
        "predict",
        save_video(Path("case.mp4"), pictures("PPPP.......PPPP.......PPP")),
        "--out",
        "out",
    )
    rows = f"0,3,A,{ON}\n0,3,B,{OFF}\n11,14,C,{OFF}\n"
    labels = write_labels(f"start_frame,end_frame,polyp_id,x1,y1,x2,y2\n{rows}")
    scores = evaluate_events("out", labels, alarm=alarm)
    assert [each.detected_frames for each in scores.polyps] == [3, 0, 0]
    assert scores.videos["case"].false_alarms_ms == [1200, 2300]
    summary = scores.summary()
    assert (summary["sensitivity"], summary["frame_sensitivity"]) == (1 / 3, 3 / 12)
    assert summary["sensitivity_interval"] == pytest.approx((0.061, 0.792), abs=1e-3)


def test_real_colons_xml_files_are_labels():
    box = "<bndbox><xmin>5</xmin><ymin>6</ymin><xmax>25</xmax><ymax>36</ymax></bndbox>"
    Path("set/001-001_annotations").mkdir(parents=True)
    for frame, names in enumerate(["", "a", "ab"]):
        objects = "".join(f"<object><unique_id>{name}</unique_id>{box}</object>" for name in names)
        write_labels(
            f"<annotation>{objects}</annotation>", f"set/001-001_annotations/001-001_{frame}.xml"
        )
    for place in ("set", "set/001-001_annotations"):
        labels = read_frame_labels(place)["001-001"]
        assert {name: each.tolist() for name, each in labels.polyps("", 3).items()} == {
            "A": [1, 2],
            "B": [2],
        }
        assert labels.boxes[0] == ((1, 1), "A", Box(5, 6, 20, 30))


def test_the_report_has_the_curve_of_sensitivity_against_false_alarms(ctrt, monkeypatch):
    use_blue_finder(monkeypatch)
    ctrt("predict", save_video(Path("<b>.mp4"), pictures("PP.......P.......")), "--out", "out")
    labels = write_labels(f"start_frame,end_frame,x1,y1,x2,y2\n0,1,{ON}\n", "labels.csv")
    outputs = "--report", "a.html", "--json", "a.json", "--table", "a.md", "--figures", "figures"
    assert ctrt("eval", "--predictions", "out", "--labels", labels, *outputs).code == 0
    curve = json.loads(Path("a.json").read_text())["curve"]
    points = {each["alarm"]["on_ms"]: (each["sensitivity"], each["false_alarms"]) for each in curve}
    assert points == {0: (1, 1), 100: (1, 0), 300: (0, 0)}
    page = Path("a.html").read_text(encoding="utf-8")
    assert "1 of 1 polyp found, with 0 false alarms" in page and "<b>" not in page
    assert page.index("<img") < page.index("<table") and Path("figures/curve.pdf").exists()
