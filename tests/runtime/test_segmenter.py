import os
import shutil
import subprocess
import sys
import warnings
from contextlib import nullcontext

import cv2
import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

from colonformer_trt import CheckFailed, CtrtError, InputError, Segmenter
from colonformer_trt.core.bundle import ENGINE
from colonformer_trt.core.errors import CtrtWarning
from colonformer_trt.core.frames import YUV_FORMATS, Box, FrameFormat, Size
from colonformer_trt.core.manifest import EngineInfo, make_contract
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.engine.cuda import Gpu
from colonformer_trt.engine.library import installed_libraries
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.runtime import loader, tensorrt_backend
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.gpu_arrays import device_image, stream_handle
from colonformer_trt.runtime.result import Result
from colonformer_trt.runtime.torch_backend import TorchBackend
from tests import opening
from tests.bundles import BARRING, noise, reseal, spoil_output, write_toy_bundle
from tests.gate.toy import LARGE, scene, toy_bundle
from tests.models import SMALL

PICTURE = synthetic_scene(Size(301, 203), 0)[0]


@pytest.fixture(scope="module")
def segment(small_bundle):
    with Segmenter(small_bundle) as segmenter:
        yield segmenter


@pytest.fixture
def bundle(small_bundle, tmp_path):
    return shutil.copytree(small_bundle, tmp_path / "bundle")


def plain_segmenter(path, **options):
    checkpoint = load_checkpoint(path)
    contract = make_contract(checkpoint.info, **options)
    backend = TorchBackend(checkpoint, contract, rewrite=False)
    return Segmenter(loader.Loaded(backend, checkpoint.info))


@pytest.mark.parametrize("size", [SMALL, Size(301, 203), Size(1, 1)], ids=str)
def test_a_bundle_gives_the_plain_models_result_at_the_frames_size(segment, small_checkpoint, size):
    frame = cv2.resize(PICTURE, (size.width, size.height))
    found, expected = segment(frame), plain_segmenter(small_checkpoint)(frame)
    assert (found.mask.shape, found.mask.dtype) == (frame.shape[:2], bool)
    assert found.probability.dtype == np.float32
    np.testing.assert_allclose(found.probability, expected.probability, atol=1e-5)
    assert (found.mask == (found.probability >= 0.5)).mean() > 0.9999
    assert found.area == found.mask.sum() == sum(each.area for each in found.detections)
    assert found.score == pytest.approx(found.probability.max(), abs=1e-6)


def test_views_and_declared_bgr_give_the_same_result(segment):
    expected = segment(PICTURE).logits
    bgr = PICTURE[..., ::-1].copy()
    assert not np.allclose(segment(bgr).logits, expected, atol=1e-3)
    for result in (
        segment(bgr, channels="bgr"),
        segment(bgr[..., ::-1]),
        segment(np.asfortranarray(PICTURE)),
        segment(np.dstack([PICTURE, PICTURE])[..., :3]),
    ):
        np.testing.assert_array_equal(result.logits, expected)


def test_files_pil_images_and_tensors_give_the_arrays_result(segment, small_checkpoint, tmp_path):
    image, tensor = Image.fromarray(PICTURE), torch.tensor(PICTURE)
    image.save(file := tmp_path / "frame.png")
    planes = tensor.permute(2, 0, 1)
    frames = [file, str(file), image, image.convert("RGBA"), tensor, planes, planes / 255]
    for result in (*map(segment, frames), *segment.stream(frames), *segment.images(frames)):
        np.testing.assert_array_equal(result.logits, segment(PICTURE).logits)
    (exif := Image.Exif())[274] = 3
    image.save(tmp_path / "turned.png", exif=exif)
    with (
        pytest.raises(InputError, match="rotation tag"),
        Image.open(tmp_path / "turned.png") as turned,
    ):
        segment(turned)
    with pytest.raises(InputError, match="always read as RGB"):
        segment(file, channels="bgr")
    fixed = plain_segmenter(small_checkpoint, frame=FrameFormat(Size.of(PICTURE), "bgr"))
    for frame in (file, image, tensor.flip(2)):
        np.testing.assert_array_equal(fixed(frame).logits, fixed(PICTURE[..., ::-1]).logits)


def test_a_crop_gives_results_in_frame_coordinates(segment):
    frame, crop = np.full((300, 400, 3), 255, np.uint8), Box(50, 70, 301, 203)
    frame[crop.slices] = PICTURE
    found, alone = segment(frame, crop=crop), segment(PICTURE)
    np.testing.assert_array_equal(found.mask[crop.slices], alone.mask)
    assert found.mask.sum() == alone.mask.sum() > 0
    assert found.detections[0].box.y == alone.detections[0].box.y + 70
    for same in ((50, 70, 301, 203), np.array([50, 70, 301, 203]), "50,70,301,203"):
        np.testing.assert_array_equal(segment(frame, crop=same).mask, found.mask)
    for wrong in ((50, 70, 301), (0.1, 0.1, 0.5, 0.5), (-1, 0, 9, 9), 5, "auto"):
        with pytest.raises(InputError, match="not a crop"):
            segment(frame, crop=wrong)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (PICTURE / 255, "uint8"),
        (PICTURE.astype(np.uint16), "uint8"),
        (PICTURE[..., 0], "shape"),
        (PICTURE.transpose(2, 0, 1), "shape"),
        (PICTURE[None], "shape"),
        (PICTURE[:0], "from 1 pixel"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "64 megapixels"),
        (None, "NumPy array"),
        (PICTURE.tobytes(), "NumPy array"),
        ("nowhere.jpg", "nowhere.jpg"),
        (Image.new("I;16", (8, 8)), "over 8 bits"),
        (torch.tensor(PICTURE).float(), "from 0 to 1"),
        (torch.tensor(PICTURE) / 128 - 1, "from 0 to 1"),
        (torch.tensor(PICTURE).long(), "uint8"),
        (torch.tensor(PICTURE)[None], "shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_frames_are_refused(segment, frame, cause):
    with pytest.raises(InputError, match=cause):
        segment(frame)


def test_a_frame_bundle_takes_only_its_own_format(small_checkpoint):
    taken = FrameFormat(Size(320, 240), "nv12", "bt601-limited", Box(10, 20, 301, 203))
    segment = plain_segmenter(small_checkpoint, frame=taken)
    frame = encode_frame(PICTURE, taken)
    result = segment(frame)
    assert result.mask.shape == (240, 320)
    np.testing.assert_array_equal(segment(frame[..., 0]).mask, result.mask)
    np.testing.assert_array_equal(segment(frame.ravel()).mask, result.mask)
    assert (next(segment.images([PICTURE])).mask == result.mask[taken.view.slices]).mean() > 0.9999
    with pytest.raises(InputError, match="320x240 nv12"):
        segment(PICTURE)
    with pytest.raises(InputError, match="as they are"):
        segment(frame, channels="bgr")


def test_v210_is_taken_with_its_standard_padding_only(tmp_path):
    taken = FrameFormat(Size(50, 34), "v210", "bt709-limited")
    rows = noise(taken)[0].reshape(34, 256)
    with Segmenter(write_toy_bundle(tmp_path / "bundle", taken)) as segment:
        np.testing.assert_array_equal(segment(rows).logits, segment(rows.ravel()).logits)
        with pytest.raises(InputError, match=r"in bytes, \(34, 256\), not \(34, 144\)"):
            segment(rows[:, :144])
        with pytest.raises(InputError, match="must be uint8"):
            segment(rows.view(np.uint16))


def test_p010_is_taken_as_bytes_or_as_uint16(tmp_path):
    taken = FrameFormat(Size(50, 34), "p010", "bt709-limited")
    frame = noise(taken)[0]
    words = frame.view(np.uint16)[..., 0]
    padded = np.pad(words, ((0, 0), (0, 14)))[:, :50]
    with Segmenter(write_toy_bundle(tmp_path / "bundle", taken)) as segment:
        for given in (words.ravel(), padded, np.asfortranarray(words), torch.tensor(words)):
            np.testing.assert_array_equal(segment(given).logits, segment(frame).logits)
        for wrong, cause in (
            (words >> 6, "bottom ten"),
            (frame[..., 0], "of shape"),
            (words[:34], "of shape"),
            (words.astype(">u2"), "must be uint8"),
        ):
            with pytest.raises(InputError, match=cause):
                segment(wrong)


@pytest.mark.parametrize("layout", YUV_FORMATS)
def test_a_graph_with_no_thumbnail_tells_a_picture_as_one_with(small_checkpoint, layout):
    checkpoint = load_checkpoint(small_checkpoint)
    taken = FrameFormat(Size(320, 240), layout, "bt709-limited", Box(11, 21, 301, 203))
    contract = make_contract(checkpoint.info, Size(128, 128), taken)
    new, old = (
        Segmenter(loader.Loaded(TorchBackend(checkpoint, each, rewrite=False), checkpoint.info))
        for each in (contract, replace(contract, outputs=contract.outputs[:4]))
    )
    bars = np.uint8(191 * np.indices((2, 2, 2)).reshape(3, 1, 8).T).swapaxes(0, 1).repeat(40, 1)
    for picture, shown in ((bars, False), (np.full_like(PICTURE, 90), False), (PICTURE, True)):
        on_host, in_graph = (segment(encode_frame(picture, taken)) for segment in (old, new))
        assert (on_host.has_picture, in_graph.has_picture) == (shown, shown)
    assert np.abs(on_host.thumbnail - in_graph.thumbnail).mean() < 1


def test_a_stream_fills_batches_even_from_a_source_that_reuses_its_buffer(small_checkpoint):
    frames = [synthetic_scene(SMALL, seed)[0] for seed in range(5)]
    segment = plain_segmenter(small_checkpoint, batch=3)

    def source():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    for found, frame in zip(list(segment.stream(source())), frames, strict=True):
        np.testing.assert_allclose(found.logits, segment(frame).logits, atol=1e-5)


def result_of(logits, contract):
    outputs = Outputs(None, np.float32(logits)[None, None], np.zeros(1), np.zeros(1))
    height, width = np.shape(logits)
    return Result(lambda: outputs, 0, contract, Size(width, height), Box(0, 0, width, height))


def test_regions_have_their_own_box_area_and_score(segment):
    logits = np.full((8, 10), -9.0)
    logits[1, 1] = logits[2, 2] = 2
    logits[4:7, 5:9] = 0
    found = result_of(logits, segment.contract).detections
    assert [(each.box, each.area) for each in found] == [
        (Box(5, 4, 4, 3), 12),
        (Box(1, 1, 2, 2), 2),
    ]
    assert [each.score for each in found] == pytest.approx([0.5, 0.880797])


def test_nan_logits_are_an_error_not_an_empty_mask(segment):
    with pytest.raises(CheckFailed, match="NaN"):
        _ = result_of([[np.nan, -1]], segment.contract).mask


@pytest.mark.parametrize("case", opening.CASES)
def test_the_bundles_that_c_refuses_are_refused(tmp_path, case):
    path, kind, pattern = opening.spoilt_bundle(tmp_path, case)
    error = {opening.BAD_BUNDLE: InputError, opening.NOT_LOADED: CtrtError}.get(kind, CheckFailed)
    with pytest.raises(error, match=pattern):
        Segmenter(path, "onnxruntime")


@pytest.mark.skipif("tensorrt_rtx" not in installed_libraries(), reason="needs TensorRT-RTX")
@pytest.mark.parametrize(
    ("engine", "cause"),
    [
        (EngineInfo("tensorrt_rtx", "1.0", (86,), None), r"sm86, and this GPU is Orin \(sm87\)"),
        (EngineInfo("tensorrt_rtx", "1.0", (87,), None), "TensorRT-RTX 1.0, and this machine has"),
    ],
)
def test_with_a_gpu_a_foreign_engine_is_an_error(bundle, engine, cause, monkeypatch):
    (bundle / ENGINE).write_bytes(b"plan")
    reseal(bundle, engine=engine)
    for module in (loader, tensorrt_backend):
        monkeypatch.setattr(module, "current_gpu", lambda: Gpu("Orin", 87))
    with pytest.raises(InputError, match=f"{cause}.*ctrt-build"):
        Segmenter(bundle)
    assert Segmenter(bundle, "onnxruntime").backend.name == "onnxruntime"


@pytest.mark.parametrize("built_on", ["Orin", None])
def test_without_a_gpu_an_engine_is_never_passed_over_in_silence(bundle, monkeypatch, built_on):
    (bundle / ENGINE).write_bytes(b"plan")
    reseal(bundle, engine=EngineInfo("tensorrt", "10.3.0", (87,), built_on))
    monkeypatch.setattr(loader, "current_gpu", lambda: None)
    monkeypatch.setattr(loader, "why_no_gpu", lambda: "cuda-bindings is not installed")
    if built_on:
        with pytest.raises(InputError, match=r"\(Orin\), but cuda-bindings is not installed"):
            Segmenter(bundle)
    else:
        with pytest.warns(CtrtWarning, match="not installed: it runs on the CPU") as given:
            Segmenter(bundle)
        assert len(given) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", CtrtWarning)
        assert Segmenter(bundle, "onnxruntime").backend.name == "onnxruntime"


@pytest.mark.parametrize("case", BARRING)
def test_a_failed_gate_bars_a_bundle_until_the_same_run_passes(tmp_path, case):
    checks, barred = BARRING[case]
    path = reseal(write_toy_bundle(tmp_path / "bundle"), checks=tuple(checks)).path
    with pytest.raises(CheckFailed, match="parity gate on 7 images") if barred else nullcontext():
        assert Segmenter(path, "onnxruntime").bundle.path == path


def test_the_score_is_right_though_the_graphs_is_wrong_only_on_polyps(tmp_path):
    path = toy_bundle(
        tmp_path / "bundle", "steep = Constant<value=float {2}>() logits = Mul(plain, steep)"
    )
    with Segmenter(spoil_output(path, "score"), "onnxruntime") as segment:
        assert segment(scene(LARGE)[0]).score > 0.99


def test_a_broken_driver_stops_only_a_bundle_with_an_engine(bundle, monkeypatch):
    def broken():
        raise CtrtError("CUDA failed with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")

    monkeypatch.setattr(loader, "current_gpu", broken)
    assert Segmenter(bundle).backend.name == "onnxruntime"
    (bundle / ENGINE).write_bytes(b"plan")
    reseal(bundle, engine=EngineInfo("tensorrt", "10.3.0", (87,), None))
    with pytest.raises(CtrtError, match="DRIVER_MISMATCH"):
        Segmenter(bundle)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("model", ["small_bundle", "small_checkpoint"])
def test_a_forked_child_can_close_the_model_or_just_end(request, model):
    program = """
import os, sys, numpy
from colonformer_trt import Segmenter
segment, frame = Segmenter(sys.argv[1]), numpy.zeros((64, 96, 3), numpy.uint8)
segment(frame)
for closing in (True, False):
    if not (child := os.fork()):
        segment(frame)
        sys.exit(segment.close() if closing else 0)
    print(os.waitpid(child, 0)[1], flush=True)
"""
    command = sys.executable, "-c", program, request.getfixturevalue(model)
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.check_output(command, env=no_gpu, timeout=100).split() == [b"0", b"0"]


def test_a_backend_that_cannot_run_the_model_is_refused(small_bundle, small_checkpoint):
    for model, backend in ((small_bundle, "torch"), (small_checkpoint, "onnxruntime")):
        with pytest.raises(InputError, match=f"{backend} runs"):
            Segmenter(model, backend)
    with pytest.raises(InputError, match=r"CUDA device|no engine"):
        Segmenter(small_bundle, "tensorrt")


def test_a_bundle_runs_without_importing_torch(small_bundle):
    script = (
        "import sys; from colonformer_trt import Segmenter; Segmenter(sys.argv[1]);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, small_bundle], check=False).returncode == 0


class OnGpu:
    def __init__(self, array):
        self.__cuda_array_interface__ = array.__array_interface__


def test_gpu_arrays_may_pad_their_rows_but_not_skip_within_them(segment):
    image = device_image(OnGpu(PICTURE[:, :100]), "frame")
    assert (image.row_bytes, image.pitch) == (300, 903)
    for view in (PICTURE[:, ::2], PICTURE[::-1], PICTURE[..., ::-1], PICTURE.ravel()[::2]):
        with pytest.raises(InputError, match="contiguous"):
            device_image(OnGpu(view), "frame")
    with pytest.raises(InputError, match="on the CPU"):
        segment(OnGpu(PICTURE))


@pytest.mark.parametrize("attribute", ["cuda_stream", "ptr", "handle"])
def test_streams_of_torch_cupy_and_pycuda_are_understood(attribute):
    assert stream_handle(type("Stream", (), {attribute: 7})()) == stream_handle(7) == 7
