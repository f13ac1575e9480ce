"""Both GPU backends, against FP32 on the CPU."""

import os
import shutil
import subprocess
import sys
import threading
from itertools import pairwise

import numpy as np
import pytest
import torch

from colonformer_trt import CheckFailed, CtrtError, InputError, Segmenter
from colonformer_trt.core.bundle import ENGINE, KNOWN_LOGITS
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import logit_tolerance, make_contract
from colonformer_trt.data.images import write_image
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.engine import cuda
from colonformer_trt.export.build import build
from colonformer_trt.export.pipeline import export
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.runtime.loader import Loaded
from colonformer_trt.runtime.torch_backend import TorchBackend, torch_backend
from tests import stand_in
from tests.bundles import reseal
from tests.runtime.gpu_memory import gpu_memory
from tests.support import needs_real_gpu, needs_tensorrt

pytestmark = pytest.mark.gpu

FORMAT = FrameFormat(Size(320, 240), "uyvy", "bt601-limited", Box(31, 8, 250, 220))
BATCH = 3
FRAMES = [encode_frame(synthetic_scene(FORMAT.size, seed)[0], FORMAT) for seed in range(8)]


@pytest.fixture(scope="module")
def checkpoint(small_checkpoint):
    return load_checkpoint(small_checkpoint)


@pytest.fixture(scope="module")
def expected(checkpoint):
    contract = make_contract(checkpoint.info, frame=FORMAT)
    plain = TorchBackend(checkpoint, contract, rewrite=False)
    return list(Segmenter(Loaded(plain, checkpoint.info)).stream(FRAMES))


@pytest.fixture(scope="module")
def engine_bundle(small_checkpoint, tmp_path_factory):
    options = {"frame": "320x240", "pixel_format": "uyvy", "crop": str(FORMAT.crop)}
    out = tmp_path_factory.mktemp("gpu") / "bundle"
    return export(small_checkpoint, precision="fp16", batch=BATCH, out=out, **options).bundle


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("torch", marks=needs_real_gpu),
        pytest.param("compile", marks=[needs_real_gpu, pytest.mark.slow]),
        pytest.param("tensorrt", marks=needs_tensorrt),
    ],
)
def segment(request, checkpoint):
    compiled = request.param == "compile"
    if request.param != "tensorrt":
        contract = make_contract(checkpoint.info, frame=FORMAT, batch=BATCH)
        model = Loaded(torch_backend(checkpoint, contract, compile=compiled), checkpoint.info)
    else:
        model = request.getfixturevalue("engine_bundle").path
    with Segmenter(model) as segmenter:
        assert segmenter.backend.name == ("torch" if compiled else request.param)
        assert ("FP16, compiled" if compiled else "FP16") in segmenter.description
        yield segmenter


def assert_agrees(found, expected):
    tolerance = logit_tolerance("fp16", float(np.abs(expected.logits).max()))
    np.testing.assert_allclose(found.logits, expected.logits, atol=tolerance, rtol=0)
    assert (found.mask == expected.mask).mean() > 0.99
    assert abs(found.area - found.mask.sum()) <= 2
    assert found.score == pytest.approx(expected.score, abs=tolerance)


def test_the_frames_differ_enough_to_tell_batch_slots_apart(expected):
    for first, second in pairwise(expected):
        assert np.abs(first.logits - second.logits).max() > 0.04


def test_every_batch_slot_gives_its_own_frames_result(segment, expected):
    for found, wanted in zip(list(segment.stream(FRAMES)), expected, strict=True):
        assert_agrees(found, wanted)


def test_a_call_in_the_middle_of_a_stream_disturbs_nothing(segment, expected):
    for found, wanted in zip(segment.stream(FRAMES), expected, strict=True):
        assert_agrees(segment(FRAMES[0]), expected[0])
        assert_agrees(found, wanted)


@needs_real_gpu
def test_closing_one_torch_model_leaves_another_working(checkpoint, expected):
    contract = make_contract(checkpoint.info, frame=FORMAT)
    first, second = (
        Segmenter(Loaded(torch_backend(checkpoint, contract), checkpoint.info)) for _ in range(2)
    )
    first.close()
    torch.cuda.empty_cache()
    with second:
        assert_agrees(second(FRAMES[3]), expected[3])


def test_threads_can_share_a_segmenter(segment, expected):
    results = {}

    def work(index):
        results[index] = [segment(FRAMES[index]) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index in range(4):
        for found in results[index]:
            assert_agrees(found, expected[index])


def test_a_frame_buffer_may_be_filled_again_at_once(segment, expected):
    buffer = segment.frame_buffer()

    def source():
        for frame in FRAMES:
            buffer[...] = frame
            yield buffer

    called = [segment(frame) for frame in source()]
    for results in (called, list(segment.stream(source()))):
        for found, wanted in zip(results, expected, strict=True):
            assert_agrees(found, wanted)


@pytest.mark.parametrize("padding", [0, 1, 64])
def test_gpu_frames_run_in_order_on_the_callers_stream(segment, expected, memory, padding):
    stream, frame = memory.stream(), memory.array(FRAMES[0] * 0, padding)
    sources = [memory.array(each, padding) for each in FRAMES]
    masks, results = [memory.blank_mask(FORMAT.size, padding) for _ in FRAMES], []
    for source, mask in zip(sources, masks, strict=True):
        frame.queue_copy_from(source, stream)
        results.append(segment(frame, stream=stream, out=mask))
    for mask, found, wanted in zip(masks, results, expected, strict=True):
        written = mask.read(stream)
        assert_agrees(found, wanted)
        assert written.sum() == found.area
        assert np.count_nonzero(written != found.mask) <= 2


@pytest.mark.parametrize("declared", [False, True])
def test_with_no_stream_given_the_frames_writer_is_waited_for(segment, expected, memory, declared):
    stream, frame = memory.stream(), memory.array(FRAMES[0])
    if declared:
        frame.__cuda_array_interface__["stream"] = int(stream)
    frame.queue_copy_from(memory.array(FRAMES[5]), stream)
    assert_agrees(segment(frame), expected[5])


@needs_real_gpu
def test_torch_frames_run_in_order_on_the_callers_stream(segment, expected):
    stream = torch.cuda.Stream()
    sources = torch.tensor(np.stack(FRAMES), device="cuda")
    frame = torch.zeros_like(sources[0])
    masks = torch.full((len(FRAMES), 240, 320), 7, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    results = []
    with torch.cuda.stream(stream):
        for source, mask in zip(sources, masks, strict=True):
            torch.cuda._sleep(5_000_000)  # the frame is written well after the call returns
            frame.copy_(source)
            results.append(segment(frame, stream=stream, out=mask))
    stream.synchronize()
    for found, mask, wanted in zip(results, masks.cpu().numpy(), expected, strict=True):
        assert_agrees(found, wanted)
        assert mask.sum() == found.area
        assert (mask == wanted.mask).mean() > 0.99


@needs_real_gpu
def test_with_no_stream_named_unfinished_writes_are_waited_for(segment, expected):
    source = torch.tensor(FRAMES[5], device="cuda")
    frame = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        frame.copy_(source)
        assert_agrees(segment(frame), expected[5])


@needs_real_gpu
def test_cupy_frames_and_masks_may_have_padded_rows(segment, expected):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        frame = cupy.zeros((240, 384, 2), cupy.uint8)[:, :320]
        frame[...] = cupy.asarray(FRAMES[2])
        padded = cupy.full((240, 512), 7, cupy.uint8)
        assert_agrees(segment(frame, stream=stream, out=padded[:, :320]), expected[2])
        assert_agrees(segment(frame), expected[2])
        written = padded.get()
    assert (written[:, :320] == expected[2].mask).mean() > 0.99
    assert (written[:, 320:] == 7).all()


def test_unusable_gpu_frames_are_refused(segment, memory):
    for change, cause in (
        ({"typestr": "<f4"}, "uint8"),
        ({"shape": (100, 320, 2)}, "shape"),
        ({"strides": (2, 480, 1)}, "contiguous"),
    ):
        frame = memory.array(FRAMES[0])
        frame.__cuda_array_interface__ |= change
        with pytest.raises(InputError, match=cause):
            segment(frame)
    with pytest.raises(InputError, match="out must have shape"):
        segment(frame := memory.array(FRAMES[0]), out=frame)

    class HostMemory:
        __cuda_array_interface__ = FRAMES[0].__array_interface__

    with pytest.raises(InputError, match="not in the memory"):
        segment(HostMemory())


def test_frames_allocate_nothing_on_the_device(segment, memory):
    frame = memory.array(FRAMES[0])
    segment(frame)
    before = cuda.checked(cuda.driver().cuMemGetInfo())
    for _ in range(20 if stand_in.ACTIVE else 200):  # a real driver takes memory in large steps
        segment(frame)
        segment(FRAMES[1])
    assert cuda.checked(cuda.driver().cuMemGetInfo()) >= before


@needs_tensorrt
def test_the_export_records_that_the_engine_ran(engine_bundle):
    check = engine_bundle.manifest.checks[-1]
    assert (check.backend, check.simulated, check.frames) == ("tensorrt", False, BATCH)
    assert check.engine_sha256 == engine_bundle.manifest.files[ENGINE]


@needs_tensorrt
def test_an_engine_runs_in_the_callers_own_context(engine_bundle, expected):
    cu = cuda.driver()
    parameters = [None] if cu.CUDA_VERSION >= 13000 else []  # the bindings', not the driver's
    context = cuda.checked(cu.cuCtxCreate(*parameters, 0, cuda.checked(cu.cuDeviceGet(0))))
    try:
        with gpu_memory() as memory, Segmenter(engine_bundle.path) as segment:
            assert_agrees(segment(memory.array(FRAMES[1]), stream=0), expected[1])
        assert int(cuda.checked(cu.cuCtxGetCurrent())) == int(context)
    finally:
        cu.cuCtxDestroy(context)


@needs_tensorrt
def test_an_fp32_engine_is_built_and_passes_the_tight_limit(small_bundle, tmp_path):
    built = build(shutil.copytree(small_bundle, tmp_path / "bundle"))
    assert built.manifest.checks[-1].measured["logit_error"] < 1e-4


@needs_tensorrt
def test_a_wrong_or_unloadable_engine_is_an_error_not_a_fall_back(engine_bundle, tmp_path):
    path = shutil.copytree(engine_bundle.path, tmp_path / "bundle")
    logits = np.fromfile(path / KNOWN_LOGITS, "<f4")
    logits[-1] += 0.5  # only the last batch slot
    logits.tofile(path / KNOWN_LOGITS)
    reseal(path)
    with pytest.raises(CheckFailed, match="known-answer"):
        Segmenter(path)
    (path / ENGINE).write_bytes(b"not an engine" * 100)
    reseal(path)
    with pytest.raises(CtrtError, match="could not load the engine"):
        Segmenter(path)


@needs_tensorrt
def test_building_running_and_timing_an_engine_never_import_onnx_runtime(small_bundle, tmp_path):
    """It is reported to abort on import on Orin."""
    bundle = shutil.copytree(small_bundle, tmp_path / "bundle")
    write_image(tmp_path / "frame.png", synthetic_scene(FORMAT.size, 0)[0])
    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    if stand_in.ACTIVE:  # whose own worker computes with it
        (tmp_path / "sitecustomize.py").write_text(
            f"import sys\nif 'worker.py' in sys.orig_argv[-1]: sys.path.remove({str(tmp_path)!r})"
        )
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    for name, *arguments in (
        ("build", bundle),
        ("info", bundle),
        ("predict", "frame.png", "--model", bundle),
        ("bench", bundle, "--seconds", "0.05", "--frame", "320x240", "--profile"),
    ):
        program = f"from colonformer_trt.cli.{name} import main; main()"
        command = sys.executable, "-c", program, *arguments
        done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "GPU FP32" in done.stdout
