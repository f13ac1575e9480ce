"""The TensorRT backend's copies, lifetimes and failures, on the stand-in."""

import gc
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from colonformer_trt import CheckFailed, CtrtError, InputError, Segmenter
from colonformer_trt.core.bundle import ENGINE, Bundle
from colonformer_trt.core.errors import CtrtWarning
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.engine import targets
from colonformer_trt.engine.library import load_library
from colonformer_trt.export.build import build
from colonformer_trt.export.pipeline import export
from colonformer_trt.runtime import gpu_backend
from tests.bundles import FAILED, NV12, SDI_FORMATS, noise, write_toy_bundle
from tests.stand_in import count
from tests.support import ROOT

pytestmark = [pytest.mark.gpu, pytest.mark.stand_in]

FRAMES = noise(NV12)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return build(write_toy_bundle(tmp_path_factory.mktemp("toy") / "bundle")).path


@pytest.fixture(scope="module")
def expected(toy):
    return list(Segmenter(toy, "onnxruntime").stream(FRAMES))


@pytest.fixture
def fault(monkeypatch):
    return lambda name: monkeypatch.setenv("STAND_IN_FAULT", name)


@pytest.fixture
def only_rtx(monkeypatch):
    monkeypatch.setattr(targets, "installed_libraries", lambda: ["tensorrt_rtx"])


def live_objects():
    gc.collect()
    return count("objects")


def test_a_cropped_1080p_frame_moves_under_2_8_mb(small_checkpoint, tmp_path):
    source = {"frame": "1920x1080", "pixel_format": "uyvy", "crop": "310,20,1300,1040"}
    bundle = export(small_checkpoint, size=352, out=tmp_path / "bundle", **source).bundle
    with Segmenter(bundle.path) as segment:
        before = count("uploaded"), count("downloaded"), count("allocations")
        result = segment(noise(segment.contract.frame, 1)[0])
        assert result.mask.shape == (1080, 1920) and result.area == result.mask.sum()
        assert count("uploaded") - before[0] == 1300 * 1040 * 2
        assert count("downloaded") - before[1] == (44 * 44 + 2 + 32 * 32) * 4  # all but the mask
        assert count("allocations") == before[2]


@pytest.mark.parametrize(
    "taken",
    [
        *(
            FrameFormat(Size(50, 34), layout, None if layout == "bgra" else "bt709-full", crop)
            for layout in ("nv12", "uyvy", "bgra")
            for crop in (Box(7, 5, 31, 22), Box(0, 3, 50, 1), Box(49, 33, 1, 1))
        ),
        *SDI_FORMATS,
    ],
    ids=str,
)
def test_a_crop_reaches_the_engine_whole_from_any_memory(tmp_path, memory, taken):
    bundle = build(write_toy_bundle(tmp_path / "bundle", taken, batch=1)).path
    frames = noise(taken)
    with Segmenter(bundle) as segment, Segmenter(bundle, "onnxruntime") as on_cpu:
        buffer = segment.frame_buffer()
        buffer[...] = frames[1]
        for frame, given in zip(
            frames, [frames[0], buffer, memory.array(frames[2], 5)], strict=True
        ):
            np.testing.assert_array_equal(segment(given).logits, on_cpu(frame).logits)


def test_only_the_top_field_is_uploaded_and_p010_may_be_uint16_on_the_gpu(tmp_path, memory):
    taken = FrameFormat(Size(50, 36), "p010", "bt709-limited", interlaced=True)
    frame = noise(taken)[0]
    with Segmenter(build(write_toy_bundle(tmp_path / "bundle", taken, batch=1)).path) as segment:
        before = count("uploaded")
        expected = segment(frame)
        assert count("uploaded") - before == frame.nbytes // 2
        words = memory.array(frame, padding=28)
        words.__cuda_array_interface__ |= {"shape": (54, 50), "typestr": "<u2", "strides": (128, 2)}
        np.testing.assert_array_equal(segment(words).logits, expected.logits)


def test_a_frame_buffer_is_not_copied_on_the_host_and_outlives_its_model(
    toy, expected, monkeypatch
):
    before = live_objects()
    with Segmenter(toy) as segment:
        buffer = segment.frame_buffer()[:]
        buffer[...] = FRAMES[1]
        monkeypatch.delattr(gpu_backend.GpuBackend, "_stage")
        np.testing.assert_array_equal(segment(buffer).mask, expected[1].mask)
    assert live_objects() == before + 1
    np.testing.assert_array_equal(buffer, FRAMES[1])
    del buffer
    assert live_objects() == before


def test_a_dropped_model_finishes_its_work_and_frees_everything(toy, expected):
    before = live_objects()
    segment = Segmenter(toy)
    wait = segment.backend.submit([FRAMES[2]])
    assert count("objects") > before
    del segment
    assert count("objects") == before
    np.testing.assert_array_equal(wait().logits[0, 0], expected[2].logits)


def run_program(program, *arguments):
    command = sys.executable, "-c", program, *arguments
    return subprocess.check_output(command, cwd=ROOT, text=True, timeout=60).split()


def test_an_unclosed_model_is_freed_before_its_callers_context(toy):
    program = """
import atexit, sys, weakref
from tests.stand_in import count
weakref.finalize(atexit, int)  # as any library may have done by now
atexit.register(lambda: print(count("objects")))  # where pycuda destroys its context
from colonformer_trt import Segmenter
segment = Segmenter(sys.argv[1])
"""
    assert run_program(program, toy) == ["0"]


def test_a_forked_child_is_refused_the_gpu_and_ends(toy):
    program = """
import os, sys
from colonformer_trt import InputError, Segmenter
segment = Segmenter(sys.argv[1])
frame = segment.frame_buffer()
frame[...] = 9
for closing in (True, False):
    if not (child := os.fork()):
        try:
            segment(frame)
        except InputError as error:
            if closing:
                segment.close()
            sys.exit(0 if "spawn" in str(error) else 1)
    print(os.waitpid(child, 0)[1], flush=True)
print(segment(frame).mask.shape[1])
"""
    assert run_program(program, toy) == ["0", "0", "50"]


@pytest.mark.parametrize("declared", [False, True])
def test_the_whole_gpu_is_waited_for_only_if_a_mask_names_no_stream(toy, memory, declared):
    frame, mask = memory.array(FRAMES[0]), memory.blank_mask(NV12.size)
    for array in (frame, mask) if declared else (frame,):
        array.__cuda_array_interface__["stream"] = int(memory.stream())
    with Segmenter(toy) as segment:
        before = count("context waits")
        assert segment(frame, out=mask).area == mask.read().sum()
        assert count("context waits") - before == (not declared)


@pytest.mark.parametrize("then", ["call", "host call", "close"])
def test_nan_logits_that_nobody_read_fail_what_comes_next(toy, expected, memory, then):
    stream, mask = memory.stream(), memory.blank_mask(NV12.size)
    good, bad = memory.array(FRAMES[0]), memory.array(FRAMES[0] * 0)
    with Segmenter(toy) as segment:
        with pytest.raises(CheckFailed, match="for this frame"):
            segment(bad, stream=stream, out=mask).wait()
        segment(bad, stream=stream, out=mask)  # the first was read, so this call is not refused
        following = {
            "call": lambda: segment(good, stream=stream, out=mask),
            "host call": lambda: segment(FRAMES[0]),
            "close": segment.close,
        }
        with pytest.raises(CheckFailed, match="in the previous call"):
            following[then]()
        if then != "close":
            assert segment(good, stream=stream, out=mask).area == expected[0].area


def test_unread_nan_logits_fail_their_own_thread_only(toy, expected, memory):
    stream, mask = memory.stream(), memory.blank_mask(NV12.size)
    with Segmenter(toy) as segment, ThreadPoolExecutor(1) as other:
        segment(memory.array(FRAMES[0] * 0), stream=stream, out=mask)
        assert other.submit(segment, FRAMES[0]).result().area == expected[0].area
        with pytest.raises(CheckFailed, match="in the previous call"):
            segment(FRAMES[0])


def test_a_broken_package_beside_tensorrt_is_passed_over(toy, tmp_path, monkeypatch):
    (tmp_path / "other-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert Segmenter(toy).backend.name == "tensorrt"


def test_an_engine_that_cannot_be_captured_runs_without_a_graph(toy, expected, fault):
    for captured in (True, False):
        fault("none" if captured else "capture")
        with Segmenter(toy) as segment:
            before = count("graph launches")
            for found, wanted in zip(segment.stream(FRAMES), expected, strict=True):
                np.testing.assert_array_equal(found.mask, wanted.mask)
            assert (count("graph launches") > before) == captured
            assert ("without a CUDA graph" in segment.description) != captured


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [
        ("start", CtrtError, r"could not start: .*error: 35.*driver serves CUDA 13"),
        ("load", CtrtError, r"could not load the engine(?s:.*)ctrt-build"),
        ("run", CtrtError, "could not run the engine: A kernel could not be launched"),
        ("memory", CtrtError, "not enough GPU memory"),
        ("logits", CheckFailed, "logits are off by nan"),
        ("mask", CheckFailed, "mask or area is at odds"),
        ("area", CheckFailed, "mask or area is at odds"),
        ("score", CheckFailed, "score is at odds"),
    ],
)
def test_a_fault_is_named_and_nothing_leaks(toy, fault, name, error, cause):
    before = live_objects()
    fault(name)
    with pytest.raises(error, match=cause):
        Segmenter(toy)
    assert live_objects() == before


@pytest.mark.parametrize("name", ["load", "run", "mask", "score"])
def test_a_build_that_fails_its_test_names_the_bundle_and_changes_nothing(ctrt, toy, fault, name):
    before = {file: file.read_bytes() for file in toy.iterdir()}
    fault(name)
    code, _, err = ctrt("build", toy)
    assert code == (2 if name in ("load", "run") else 1)
    assert f"The new engine for {toy} was not kept" in err and "ctrt-build" not in err
    assert {file: file.read_bytes() for file in toy.iterdir()} == before


def test_a_driver_that_is_too_old_is_named(ctrt, tmp_path, fault, only_rtx):
    bundle = build(write_toy_bundle(tmp_path / "bundle")).path
    fault("driver")
    code, _, err = ctrt("build", bundle)
    assert code == 2 and "serves CUDA 11.8" in err
    with pytest.raises(CtrtError, match=r"CUDA 11\.8") as raised:
        Segmenter(bundle)
    assert "Build it again" not in str(raised.value)
    if load_library("tensorrt_rtx")._cuda_major():  # NVIDIA's bindings alone do not say
        assert "needs a driver for CUDA 13" in str(raised.value)


def test_tensorrt_rtx_compiles_its_kernels_once(tmp_path, monkeypatch, only_rtx):
    bundle = build(write_toy_bundle(tmp_path / "bundle")).path
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def compilations():
        before = count("compilations")
        Segmenter(bundle).close()
        return count("compilations") - before

    assert [compilations(), compilations()] == [1, 0]
    (file,) = (tmp_path / "cache").rglob("*.cache")
    file.write_bytes(b"damaged")
    assert [compilations(), compilations()] == [1, 0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))  # nothing can be written below a file
    assert [compilations(), compilations()] == [1, 1]


def test_a_gpu_and_no_engine_gives_one_warning(tmp_path):
    with pytest.warns(CtrtWarning, match="no engine, so it runs on the CPU.*ctrt-build") as given:
        assert Segmenter(write_toy_bundle(tmp_path / "bundle")).backend.name == "onnxruntime"
    assert len(given) == 1
    with pytest.raises(InputError, match="no engine yet"):
        Segmenter(tmp_path / "bundle", "tensorrt")


def test_a_new_engine_keeps_the_old_ones_checks_and_lifts_no_bar(toy, tmp_path):
    path = shutil.copytree(toy, tmp_path / "bundle")
    earlier = Bundle.open(path).record(FAILED).manifest.checks
    rebuilt = build(path).manifest
    assert rebuilt.checks[:-1] == earlier
    assert rebuilt.checks[-1].engine_sha256 == rebuilt.files[ENGINE]
    with pytest.raises(CheckFailed, match="failed the parity gate"):
        Segmenter(path)
