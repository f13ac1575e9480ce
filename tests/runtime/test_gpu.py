"""Both GPU backends, against FP32 on the CPU."""

import shutil
import threading
from itertools import pairwise

import numpy as np
import pytest
import torch

from colonformer_trt import CheckFailed, CtrtError, InputError, Segmenter
from colonformer_trt.core.bundle import ENGINE, KNOWN_LOGITS
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import logit_tolerance, make_contract
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.engine import cuda
from colonformer_trt.export.build import build
from colonformer_trt.export.pipeline import export
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.model.deploy.network import Deployed
from colonformer_trt.runtime.loader import Loaded
from colonformer_trt.runtime.torch_backend import TorchBackend, torch_backend
from tests.bundles import reseal
from tests.support import needs_tensorrt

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
    plain = TorchBackend(Deployed(checkpoint, contract, rewrite=False), contract)
    return list(Segmenter(Loaded(plain, checkpoint.info)).stream(FRAMES))


@pytest.fixture(scope="module")
def engine_bundle(small_checkpoint, tmp_path_factory):
    options = {"frame": "320x240", "pixel_format": "uyvy", "crop": str(FORMAT.crop)}
    out = tmp_path_factory.mktemp("gpu") / "bundle"
    return export(small_checkpoint, precision="fp16", batch=BATCH, out=out, **options).bundle


@pytest.fixture(scope="module", params=["torch", pytest.param("tensorrt", marks=needs_tensorrt)])
def segment(request, checkpoint):
    if request.param == "torch":
        contract = make_contract(checkpoint.info, frame=FORMAT, batch=BATCH)
        model = Loaded(torch_backend(checkpoint, contract), checkpoint.info)
    else:
        model = request.getfixturevalue("engine_bundle").path
    with Segmenter(model) as segmenter:
        assert segmenter.backend.name == request.param
        assert "FP16" in segmenter.description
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


def test_with_no_stream_named_unfinished_writes_are_waited_for(segment, expected):
    source = torch.tensor(FRAMES[5], device="cuda")
    frame = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        frame.copy_(source)
        assert_agrees(segment(frame), expected[5])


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


def test_unusable_gpu_frames_are_refused(segment):
    frame = torch.tensor(FRAMES[0], device="cuda")
    with pytest.raises(InputError, match="uint8"):
        segment(frame.float())
    with pytest.raises(InputError, match="shape"):
        segment(frame[:100])
    with pytest.raises(InputError, match="contiguous"):
        segment(frame.transpose(0, 1).contiguous().transpose(0, 1))
    with pytest.raises(InputError, match="out must have shape"):
        segment(frame, out=frame)

    class HostMemory:
        __cuda_array_interface__ = FRAMES[0].__array_interface__

    with pytest.raises(InputError, match="not in the memory"):
        segment(HostMemory())


def test_frames_allocate_nothing_on_the_device(segment):
    frame = torch.tensor(FRAMES[0], device="cuda")
    segment(frame)
    before = torch.cuda.mem_get_info()[0]
    for _ in range(200):
        segment(frame)
        segment(FRAMES[1])
    assert torch.cuda.mem_get_info()[0] >= before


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
        address = cuda.checked(cu.cuMemAlloc(FRAMES[1].nbytes))
        cuda.checked(cu.cuMemcpyHtoD(address, FRAMES[1].ctypes.data, FRAMES[1].nbytes))

        class Frame:
            __cuda_array_interface__ = FRAMES[1].__array_interface__ | {
                "data": (int(address), False)
            }

        with Segmenter(engine_bundle.path) as segment:
            assert_agrees(segment(Frame(), stream=0), expected[1])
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
