"""C's regions, pictures, tracks and states, against Python's."""

import json
import os
from itertools import groupby

import cv2
import numpy as np
import pytest
from msgspec.structs import astuple

from colonformer_trt import Alarm, AlarmSettings, InputError, Segmenter
from colonformer_trt.data.picture import has_picture
from tests import tracking
from tests.cpp.programs import run, succeed
from tests.support import SHARED_DATA, STORED, needs_shared


def c_answers(build, *arguments, given):
    stdin = given if isinstance(given, bytes) else json.dumps(given).encode()
    lines = succeed(build.follow, *arguments, stdin=stdin).splitlines()
    return [json.loads(line) for line in lines]


def check_equal(c_lines, python_lines):
    """Exactly, but for scores: NumPy's exp and C's may differ in the last bits."""
    for index, (in_c, in_python) in enumerate(zip(c_lines, python_lines, strict=True)):
        for row in in_python.get("regions", []) + in_python.get("tracks", []):
            row[-1] = pytest.approx(row[-1], rel=1e-6)
        assert {key: in_c[key] for key in in_python} == in_python, f"frame {index}"


def alarm_case(settings, steps):
    steps = [
        step._asdict() | {"regions": tracking.listed(step.regions), "level": step.brightness}
        for step in steps
    ]
    return {"settings": settings, "view": astuple(tracking.VIEW), "steps": steps}


@pytest.mark.parametrize("case", tracking.GEOMETRIES)
def test_regions(build, case):
    shape, view, threshold = tracking.GEOMETRIES[case]
    maps = tracking.logit_maps(*shape)
    given = {"shape": shape, "view": astuple(view), "threshold": threshold}
    found = c_answers(
        build, "regions", given=given | {"frames": maps.reshape(len(maps), -1).tolist()}
    )
    results = (tracking.result_of(logits, view, threshold) for logits in maps)
    check_equal(found, map(tracking.regions_answer, results))


def test_pictures(build):
    thumbnails = list(tracking.thumbnails())
    expected = [has_picture(each) for each in thumbnails]
    assert 0.1 < np.mean(expected) < 0.9
    given = [each.ravel().tolist() for each in thumbnails]
    assert c_answers(build, "picture", given=given) == expected


@pytest.mark.parametrize("case", tracking.ALARMS)
def test_alarms(build, case):
    settings, steps, states = tracking.ALARMS[case]
    found = c_answers(build, "alarm", given=alarm_case(settings, steps))
    check_equal(found, tracking.alarm_answers(settings, steps))
    passed = [state for state, _ in groupby(line["state"] for line in found)]
    assert passed == states.split() if states else len(set(passed)) >= 3


@pytest.mark.parametrize(("settings", "cause"), tracking.BAD_SETTINGS)
def test_both_refuse_the_same_settings(build, settings, cause):
    with pytest.raises(InputError, match=cause):
        AlarmSettings(**settings)
    done = run(build.follow, "alarm", stdin=json.dumps(alarm_case(settings, [])).encode())
    assert done.returncode == 2 and cause in done.stderr


def test_the_boundary(build, backend, toy):
    build.check_suite("alarm", toy, backend)


def test_a_version_1_bundle_leaves_the_picture_unknown(cpu_build, tmp_path):
    frames = np.load(STORED / "bundle-1-whole.npz")["frames"].tobytes()
    options = STORED / "bundle-1-whole", 200, tmp_path / "outputs"
    found = c_answers(cpu_build, "video", *options, given=frames)
    assert {(line["picture"], line["frozen"]) for line in found} == {(None, False)}
    assert any(line["regions"] for line in found)


def python_lines(results, frame_ms):
    alarm = Alarm()
    for index, result in enumerate(results):
        alarm.follow(index * frame_ms, result)
        answer = tracking.regions_answer(result) | tracking.alarm_answer(alarm, index * frame_ms)
        yield answer | {"picture": result.has_picture}


@needs_shared
@pytest.mark.parametrize("clip", ["valve.mpg", "snare.mpg"])
def test_real_clips(cpu_build, clip_bundle, clip, tmp_path):
    """Each ends with a frozen picture and then a black one."""
    capture, frames = cv2.VideoCapture(str(SHARED_DATA / "clips" / clip)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    frames += frames[-1:] * 12 + [np.zeros_like(frames[0])] * 3
    options = clip_bundle, 1000 / 30, tmp_path / "outputs"
    found = c_answers(cpu_build, "video", *options, given=np.stack(frames).tobytes())
    assert {line["state"] for line in found} == {"clear", "polyp", "no_picture"}
    assert found[-4]["frozen"]

    with Segmenter(clip_bundle, "onnxruntime") as segment:
        if os.environ.get("COLONFORMER_SAME_RUNTIME"):
            results = map(segment, frames)
        else:  # releases of ONNX Runtime round differently, so start from the logits that C had
            shape, view = segment(frames[0]).logits.shape, segment.contract.frame.view
            record = np.dtype([("logits", "f4", shape), ("thumbnail", "f4", (32, 32))])
            results = (
                tracking.result_of(logits, view, thumbnail=thumbnail)
                for logits, thumbnail in np.fromfile(tmp_path / "outputs", record)
            )
        check_equal(found, python_lines(results, 1000 / 30))
