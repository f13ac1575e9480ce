"""The GStreamer element, in real pipelines."""

import os
import re
import time
from typing import get_args

import numpy as np
import pytest

from colonformer_trt import Alarm, AlarmSettings, Segmenter
from colonformer_trt.core.bundle import GRAPH, Bundle
from colonformer_trt.core.files import sha256
from colonformer_trt.core.frames import YUV_FORMATS, Box, FrameFormat, PixelFormat, Size
from tests import tracking
from tests.bundles import gate_run, write_toy_bundle
from tests.cpp.pipelines import DECODERS, PLUGINS, Pipelines, parser, unpack
from tests.support import ROOT, SHARED_DATA, STORED, needs_shared

SIZE = Size(96, 64)
UYVY = FrameFormat(SIZE, "uyvy", "bt709-limited")
# The toy's scores are low.
KEEN = "on=0.5 off=0.5"
# Green and amber, worked out from the standards' equations.
INKS = {
    (None, 8): [(0, 255, 0, 255), (255, 191, 0, 255)],
    ("bt709-limited", 8): [(173, 42, 26), (180, 38, 164)],
    ("bt709-limited", 10): [(691, 167, 105), (720, 150, 655)],
    ("bt601-full", 8): [(150, 44, 21), (189, 22, 175)],
}
CORNER = np.s_[8:32, 8:32]


@pytest.fixture(scope="module")
def gst(build, tmp_path_factory):
    if not build.pipeline.exists() or "onnxruntime" not in build.backends:
        pytest.skip("the element's tests need GStreamer and onnxruntime (docs/deployment.md)")
    return Pipelines(build, tmp_path_factory.mktemp("gstreamer"))


@pytest.fixture(scope="module")
def bundle(gst, tmp_path_factory):
    return write_toy_bundle(tmp_path_factory.mktemp("element") / "bundle", UYVY, batch=1)


def tissue(frame, seed=0):
    """Bytes that have a picture, as the toy's thumbnail sees them."""
    ramp = np.linspace(40, 200, frame.shape[0])[:, None, None]
    return (ramp + np.random.default_rng(seed).normal(0, 2, frame.shape)).astype(np.uint8)


def flat(frame, level):
    """Zeros make the toy fail. Any other level has no picture."""
    return np.full(frame.shape, level, np.uint8)


def python_markers(bundle, frames, frame_ms=40, **settings):
    alarm = Alarm(AlarmSettings(**settings))
    with Segmenter(bundle, "onnxruntime") as segment:
        for index, frame in enumerate(frames):
            alarm.follow(index * frame_ms, segment(frame))
            tracks = tracking.alarm_answer(alarm, index * frame_ms)["tracks"]
            yield [(number, box) for number, box, *_, marked, _ in tracks if marked]


def boxes(markers):
    return sorted((each["id"], each["box"]) for each in markers)


def play_file(gst, folder, frames, middle, *action, code=0):
    """The events, and the frames that come out."""
    np.stack(frames).tofile(folder / "in")
    description = f'filesrc location="{folder}/in" ! {middle} ! filesink location="{folder}/out"'
    events = gst.play(description, *action, code=code)
    return events, np.fromfile(folder / "out", np.uint8).reshape(-1, *frames[0].shape)


def outline(box, size):
    """Two pixels wide, on even pixels just outside the box, and moved in at the frame's edge."""
    x, y, width, height = box
    left, top = max(x // 2 * 2 - 2, 0), max(y // 2 * 2 - 2, 0)
    right = min((x + width + 1) // 2 * 2 + 2, size.width)
    bottom = min((y + height + 1) // 2 * 2 + 2, size.height)
    line = np.zeros((size.height, size.width), bool)
    line[top:bottom, left:right] = True
    line[top + 2 : bottom - 2, left + 2 : right - 2] = False
    return line


def drawn(data, frame, markers=(), down=False):
    """The pixels that the element must give."""
    pixels, (green, amber) = unpack(data, frame).copy(), INKS[frame.color, frame.bits]
    for marker in markers:
        pixels[outline(marker["box"], frame.size)] = green[: pixels.shape[2]]
    if down:
        pixels[CORNER] = amber[: pixels.shape[2]]
    return pixels


@pytest.mark.parametrize("layout", get_args(PixelFormat))
def test_a_file_gets_pythons_boxes_and_no_other_pixel_changes(gst, tmp_path, layout):
    color = "bt601-full" if layout in ("yuyv", "nv12") else "bt709-limited"
    crop = None if layout in ("rgb", "nv12", "v210") else Box(7, 5, 80, 51)
    frame = FrameFormat(SIZE, layout, color if layout in YUV_FORMATS else None, crop)
    bundle = write_toy_bundle(tmp_path / "bundle", frame)
    frames = [tissue(frame, seed // 4) for seed in range(8)] + [flat(frame, 90)]
    middle = f"{parser(frame)} ! colonformer bundle={bundle} {KEEN}"
    events, shown = play_file(gst, tmp_path, frames, middle)
    markers = events.of("frame", "markers")
    assert list(map(boxes, markers)) == list(python_markers(bundle, frames, on=0.5))
    assert events.states == ["clear", "polyp", "no_picture"] and not events.of("warning", "text")
    for index, (before, after) in enumerate(zip(frames, shown, strict=True)):
        expected = drawn(before, frame, markers[index], down=index == 8)
        np.testing.assert_array_equal(unpack(after, frame), expected)


def test_the_log_says_whether_the_latest_gate_passed(gst, tmp_path):
    path = write_toy_bundle(tmp_path / "gated", UYVY, batch=1)
    for passed in (True, False):
        Bundle.open(path).record(gate_run(passed, bars_use=False))
        middle = f"{parser(UYVY)} ! colonformer bundle={path}"
        events, _ = play_file(gst, tmp_path, [tissue(UYVY)], middle)
        assert events.of("colonformer-model", "passed-gate") == [passed]


def test_messages_and_metadata_with_drawing_off(gst, bundle, tmp_path):
    frames = [tissue(UYVY)] * 9 + [flat(UYVY, 90)]
    middle = f"{parser(UYVY)} ! colonformer bundle={bundle} {KEEN} draw=false"
    events, shown = play_file(gst, tmp_path, frames, middle)
    np.testing.assert_array_equal(shown, frames)
    assert events.of("colonformer-model", "sha256") == [sha256(bundle / GRAPH)]
    assert events.of("colonformer-model", "passed-gate") == [False]
    news = (events.of("colonformer", key) for key in ("state", "picture", "frozen", "timestamp"))
    assert list(zip(*news, strict=True)) == [
        ("clear", "present", False, 0),
        ("polyp", "present", False, 120e6),
        ("polyp", "present", True, 320e6),
        ("no_picture", "missing", False, 360e6),
    ]
    assert events.of("colonformer", "property") == events.of("colonformer", "state")
    with Segmenter(bundle, "onnxruntime") as segment:
        score = segment(frames[0]).score
    best = max(events.of("frame", "markers")[3], key=lambda marker: marker["confidence"])
    assert (best["type"], best["confidence"], best["age-ms"]) == ("polyp", pytest.approx(score), 0)


def test_video_goes_on_when_the_model_fails(gst, bundle, tmp_path):
    frames = [tissue(UYVY)] * 4 + [flat(UYVY, 0)] * 2 + [tissue(UYVY)]
    middle = f"{parser(UYVY)} ! colonformer bundle={bundle} {KEEN}"
    events, shown = play_file(gst, tmp_path, frames, middle)
    assert events.states == ["clear", "polyp", "failed", "polyp"] and len(shown) == 7
    (warning,) = events.of("warning", "text")
    assert "Detection is down" in warning and "NaN or infinite" in warning
    np.testing.assert_array_equal(unpack(shown[4], UYVY), drawn(frames[4], UYVY, down=True))
    np.testing.assert_array_equal(shown[6], shown[3])


def test_a_version_1_bundle_is_never_clear(gst, tmp_path):
    bundle = STORED / "bundle-1-whole"
    frame = Bundle.open(bundle).manifest.contract.frame
    size = f"width={frame.size.width},height={frame.size.height}"
    events = gst.play(
        f"videotestsrc num-buffers=2 pattern=black ! colonformer bundle={bundle} on=1 ! "
        f"videoconvert ! video/x-raw,format=RGBA,{size} ! filesink location={tmp_path}/out"
    )
    assert events.states == ["unchecked"]
    assert events.of("colonformer", "picture") == ["unknown"]
    red = np.fromfile(tmp_path / "out", np.uint8).reshape(2, frame.size.height, -1, 4)[1, ..., 0]
    assert red[8, 8] > 200 and red[14, 14] < 20  # the hollow mark


@pytest.mark.parametrize(
    "wrong",
    [
        "format=YUY2",
        "format=v210",
        "width=128",
        "height=66",
        "colorimetry=bt601",
        "colorimetry=1:3:5:1",
        "colorimetry=2:3:14:1",
    ],
)
def test_other_frames_are_refused_at_negotiation(gst, bundle, wrong):
    source = f"videotestsrc num-buffers=1 ! video/x-raw,{wrong}"
    events = gst.play(f"{source} ! colonformer bundle={bundle} ! fakesink", code=1)
    assert not events.of("frame", "markers")
    (warning,) = events.of("warning", "text")
    assert "takes format=UYVY,width=96,height=64,colorimetry=bt709" in warning


def one_buffer(size, caps):
    """capssetter sends its caps as they are, without asking what would be taken."""
    source = f"fakesrc num-buffers=1 sizetype=fixed sizemax={size} filltype=zero"
    return f"{source} ! application/x-bytes ! capssetter join=false replace=true caps={caps}"


def test_an_unstated_colour_standard_is_gstreamers_default(gst, bundle):
    caps = "video/x-raw,format=UYVY,width=96,height=64,framerate=25/1"
    source = one_buffer(96 * 64 * 2, caps)
    events = gst.play(f"{source} ! colonformer bundle={bundle} ! fakesink", code=1)
    assert "colorimetry=bt709" in events.of("error", "text")[0]


def test_converters_are_steered_to_the_bundles_frame(gst, bundle):
    source = "videotestsrc num-buffers=2 ! video/x-raw,format=I420,width=320,height=240"
    events = gst.play(
        f"{source} ! videoconvert ! videoscale ! colonformer bundle={bundle} ! fakesink"
    )
    assert len(events.of("frame", "markers")) == 2 and not events.of("warning", "text")


@pytest.mark.parametrize("interlaced", [False, True])
def test_interlaced_video_needs_its_bundle(gst, tmp_path, interlaced):
    frame = FrameFormat(SIZE, "nv12", "bt601-full", interlaced=interlaced)
    bundle = write_toy_bundle(tmp_path / "bundle", frame)
    middle = f"{parser(frame, 'interlaced=true')} ! colonformer bundle={bundle}"
    events, _ = play_file(gst, tmp_path, [tissue(frame)], middle)
    assert any("--interlaced" in text for text in events.of("warning", "text")) != interlaced


def test_a_stated_stride_is_followed(gst, bundle, tmp_path):
    frames = [tissue(UYVY)] * 4
    padded = [np.pad(each, ((0, 0), (0, 16), (0, 0)), constant_values=7) for each in frames]
    layout = parser(UYVY, f'plane-strides="<224>" frame-size={224 * 64}')
    events, shown = play_file(
        gst, tmp_path, padded, f"{layout} ! colonformer bundle={bundle} {KEEN}"
    )
    markers = events.of("frame", "markers")
    assert markers[3] and list(map(boxes, markers)) == list(python_markers(bundle, frames, on=0.5))
    np.testing.assert_array_equal(
        unpack(shown[3][:, :96], UYVY), drawn(frames[3], UYVY, markers[3])
    )
    assert (shown[:, :, 96:] == 7).all()


@pytest.mark.usefixtures("gst")
def test_cropping_is_not_left_to_the_sink(build, bundle, tmp_path):
    more = {"videocrop": "gstreamer1.0-plugins-good", "debugutilsbad": "gstreamer1.0-plugins-bad"}
    events = Pipelines(build, tmp_path, PLUGINS | more).play(
        "videotestsrc num-buffers=2 ! video/x-raw,width=128,height=64 ! videocrop left=32 ! "
        f"colonformer bundle={bundle} ! fakevideosink"
    )
    assert len(events.of("frame", "markers")) == 2


@pytest.mark.parametrize("stride", [190, 224])
def test_an_unstated_stride_is_refused(gst, bundle, stride):
    caps = "video/x-raw,format=UYVY,width=96,height=64,framerate=25/1,colorimetry=bt709"
    source = one_buffer(stride * 64, caps)
    events = gst.play(f"{source} ! colonformer bundle={bundle} ! fakesink", code=1)
    assert (
        f"A frame has {stride * 64} bytes, and its caps mean 12288" in events.of("error", "text")[0]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [("", "bundle=DIR"), ("bundle=absent", "absent"), ("bundle={} on=0.2", "off <= on")],
)
def test_it_does_not_start_with_bad_settings(gst, bundle, options, cause):
    events = gst.play(f"videotestsrc ! colonformer {options.format(bundle)} ! fakesink", code=1)
    assert cause in events.of("error", "text")[0]


def test_a_seek_forgets_the_tracks(gst, bundle, tmp_path):
    np.stack([tissue(UYVY)] * 5).tofile(tmp_path / "in")
    source = f"filesrc location={tmp_path}/in ! {parser(UYVY)}"
    events = gst.play(f"{source} ! colonformer bundle={bundle} {KEEN} ! fakesink", "seek")
    assert events.states == ["clear", "polyp"] * 2
    markers = events.of("frame", "markers")
    assert markers[:5] == markers[5:]


def test_a_blank_live_source_always_has_the_corner_mark(gst, bundle, tmp_path):
    source = "videotestsrc is-live=true pattern=white num-buffers=10"
    events = gst.play(f"{source} ! colonformer bundle={bundle} ! filesink location={tmp_path}/out")
    assert set(events.states) <= {"no_picture", "stale"}
    shown = np.fromfile(tmp_path / "out", np.uint8).reshape(10, *UYVY.shape)
    assert all((unpack(each, UYVY)[CORNER] == INKS[UYVY.color, 8][1]).all() for each in shown)


@pytest.mark.parametrize(
    ("is_live", "mode", "waits"),
    [(1, "auto", False), (0, "auto", True), (0, "live", False), (1, "every-frame", True)],
)
def test_only_video_that_is_not_live_waits(gst, bundle, is_live, mode, waits):
    """With so short a life, a result counts only if time stands still for it."""
    source = f"videotestsrc is-live={is_live} pattern=white num-buffers=3"
    events = gst.play(
        f"{source} ! colonformer bundle={bundle} mode={mode} stale-ms=1e-9 ! fakesink"
    )
    assert set(events.states) - {"stale"} == ({"no_picture"} if waits else set())


def live(bundle, out):
    return (
        f"fdsrc blocksize=65536 ! {parser(UYVY)} ! colonformer bundle={bundle} {KEEN} mode=live ! "
        f"filesink location={out} async=false"
    )


def test_a_source_that_stops_is_reported(gst, bundle):
    with gst.fed(live(bundle, os.devnull)) as source:
        source.send_until(tissue(UYVY), bool)
        while source.wait_for("colonformer")["state"] != "stale":
            pass
        source.send_until(tissue(UYVY), bool)
    assert "polyp stale polyp" in " ".join(source.events.states)


def test_video_passes_a_stuck_detector_and_loses_its_markers(gst, bundle, tmp_path):
    frame = tissue(UYVY)
    with gst.fed(live(bundle, tmp_path / "out"), "hang") as source:
        source.send_until(frame, lambda _: time.sleep(0.01) or "polyp" in source.events.states)
        time.sleep(0.6)  # until the last result is stale
        source.send(frame)
        time.sleep(0.6)  # the watchdog may be the stuck thread, which leaves the model one frame
        assert source.send(frame) == []
    assert all(
        each["age-ms"] <= 200 for some in source.events.of("frame", "markers") for each in some
    )
    last = np.fromfile(tmp_path / "out", np.uint8).reshape(-1, *UYVY.shape)[-1]
    np.testing.assert_array_equal(unpack(last, UYVY), drawn(frame, UYVY, down=True))


def test_two_streams_at_once(gst, bundle, tmp_path):
    videos = {name: [tissue(UYVY, seed)] * 30 for seed, name in enumerate("ab")}
    videos["b"][10:15] = [flat(UYVY, 90)] * 5
    for name, frames in videos.items():
        np.stack(frames).tofile(tmp_path / name)
    events = gst.play(
        " ".join(
            f"filesrc location={tmp_path / name} ! {parser(UYVY)} ! "
            f"colonformer name={name} bundle={bundle} {KEEN} ! fakesink"
            for name in videos
        )
    )
    for name, frames in videos.items():
        found = list(map(boxes, events.of("frame", "markers", name)))
        assert found == list(python_markers(bundle, frames, on=0.5))


def test_a_shared_frame_is_not_drawn_on(gst, bundle, tmp_path):
    frames = [tissue(UYVY)] * 5
    marked = f"queue ! colonformer bundle={bundle} {KEEN} ! fakesink async=false"
    events, clean = play_file(
        gst,
        tmp_path,
        frames,
        f"{parser(UYVY)} ! tee name=t ! {marked} t. ! queue min-threshold-buffers=5",
    )
    assert events.states[-1] == "polyp"
    np.testing.assert_array_equal(clean, frames)


@pytest.mark.parametrize("is_live", ["true", "false"])
def test_repeated_starts_and_stops(gst, bundle, is_live):
    source = f"videotestsrc is-live={is_live} ! video/x-raw,framerate=200/1"
    events = gst.play(f"{source} ! colonformer bundle={bundle} ! fakesink", "restart")
    assert len(events.of("colonformer-model", "sha256")) == 9  # a pause keeps the model
    assert not events.of("warning", "text")


@needs_shared
@pytest.mark.usefixtures("gst")
def test_the_polyp_in_a_real_clip_is_boxed(build, clip_bundle, tmp_path):
    gst = Pipelines(build, tmp_path, PLUGINS | DECODERS)
    tutorial = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    (line,) = re.findall(r"gst-launch-1.0 (.*) autovideosink", tutorial)
    line = line.replace("case.mp4", f"{SHARED_DATA}/clips/valve.mpg")
    events = gst.play(f"{line.replace('bundles/mine', str(clip_bundle))} fakesink")
    markers = events.of("frame", "markers")
    assert len(markers) == 199 and not events.of("warning", "text")
    assert np.mean([bool(each) for each in markers]) > 0.5
