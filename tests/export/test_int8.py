"""INT8 exports of the demonstration model. A successful build says nothing of the Q/DQ rules."""

import shutil

import cv2
import numpy as np
import onnx_ir as ir
import pytest

from colonformer_trt import CheckFailed, InputError, Segmenter
from colonformer_trt.core.bundle import GRAPH, Bundle
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.data.footage import Samples
from colonformer_trt.data.pixels import encode_batches
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.evaluation.gate.limits import default_limits
from colonformer_trt.export import quantize
from colonformer_trt.export.checks import PlainModel
from colonformer_trt.export.graphs import fp16_graph, fp32_graph
from colonformer_trt.graph.int8 import activation_names
from colonformer_trt.graph.macs import node_macs
from colonformer_trt.model.checkpoint import load_checkpoint
from tests.support import SHARED_DATA, builds_engines, needs_shared, needs_tensorrt
from tests.video.doubles import save_video

SIZE = Size(160, 160)
LIMITS = default_limits("int8")


def write_scenes(folder, count, size=SIZE):
    folder.mkdir()
    for seed in range(count):
        cv2.imwrite(str(folder / f"{seed:02}.png"), synthetic_scene(size, seed)[0][..., ::-1])
    return folder


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("int8") / "scenes", 15)


@pytest.fixture(scope="module")
def graphs():
    checkpoint = load_checkpoint(packaged_weights("XXS"))
    contract = make_contract(checkpoint.info, SIZE, batch=2)
    batches = encode_batches([synthetic_scene(SIZE, 0)[0]], contract)
    plain = PlainModel(checkpoint, contract, batches, "synthetic")
    fp32 = fp32_graph(plain)
    return fp32, fp16_graph(fp32, plain, []), contract


def int8_graph(fp32, fp16, contract, samples, method, limits):
    quantizer = quantize.Quantizer(fp32.model, fp16.model, contract, samples)
    model, int8, checks = quantizer.run(method, limits)
    return fp16._replace(model=model, int8=int8, checks=checks)


@pytest.fixture(scope="module")
def int8(graphs, scenes):
    return int8_graph(*graphs, Samples(scenes, None), "minmax", LIMITS)


def check_rules(model, quantization):
    layers = {}
    for node in model.graph:
        if node.op_type != "DequantizeLinear":
            continue
        down = node.inputs[0].producer()
        assert down.op_type == "QuantizeLinear" and down.inputs[1:] == node.inputs[1:]
        scale, zero = (value.const_value.numpy() for value in node.inputs[1:])
        assert zero.dtype == np.int8 and not zero.any()
        assert scale.dtype == np.float16 and np.isfinite(scale).all() and scale.min() > 0
        for user, index in node.outputs[0].uses():
            assert user.op_type in ("Conv", "MatMul") and index < 2  # never a bias or a LayerNorm
            layers.setdefault(user, set()).add(index)
            if index == 0:
                assert scale.ndim == 0 and down.inputs[0].const_value is None
                continue
            axis = {"Conv": 0, "MatMul": 1}[user.op_type]
            assert node.attributes.get_int("axis") == down.attributes.get_int("axis") == axis
            weight = np.moveaxis(down.inputs[0].const_value.numpy(), axis, 0)  # so not attention
            assert scale.shape == (len(weight),)
            assert (np.abs(weight).reshape(len(weight), -1).max(1) / scale < 127.5).all()
    assert all(inputs == {0, 1} for inputs in layers.values())
    assert all(node.attributes.get_int("group", 1) == 1 for node in layers)
    ends = ("encoder.stages.0.embed/", "decoder.classify/", "refiners.2.correct.2/")
    assert not any(node.name.startswith(ends) for node in layers)
    assert sum(map(node_macs, layers)) == quantization.int8_macs * model.graph.inputs[0].shape[0]
    assert quantization.int8_macs >= 0.85 * quantization.eligible_macs


def test_the_file_follows_the_rules(int8, tmp_path):
    ir.save(int8.model, tmp_path / GRAPH)
    check_rules(ir.load(tmp_path / GRAPH), int8.int8)


def test_masks_are_judged_on_frames_kept_from_calibration(int8, scenes):
    split = (quantize._Split(Samples(scenes, None), held_out=held) for held in (False, True))
    parts = [{each.tobytes() for each in part} for part in split]
    assert len(parts[0] | parts[1]) == 15 and not parts[0] & parts[1]
    assert (int8.int8.calibration_frames, int8.int8.held_out_frames) == (12, 3)
    assert (int8.checks[-1].frames, int8.checks[-1].simulated) == (3, True)


def ruin(monkeypatch, names):
    measure = quantize.measure_peaks

    def ruined(*arguments):
        peaks = measure(*arguments)
        return peaks | dict.fromkeys(names or peaks, 65504.0)  # leaves every real value at zero

    monkeypatch.setattr(quantize, "measure_peaks", ruined)


def test_a_harmful_layer_is_found_and_returned_to_fp16(graphs, scenes, monkeypatch):
    layer = "encoder.stages.2.embed/Conv"
    ruin(monkeypatch, activation_names(graphs[0].model, [layer]).values())
    graph = int8_graph(*graphs, Samples(scenes, None), "minmax", LIMITS)
    assert layer in graph.int8.returned_to_fp16[:3]
    assert graph.checks[-1].passed


@pytest.mark.slow
def test_a_model_that_int8_cannot_hold_is_refused(graphs, scenes, monkeypatch):
    ruin(monkeypatch, None)
    exact = LIMITS | {"mean_agreement": 1.0}
    with pytest.raises(CheckFailed, match="Use --fp16"):
        int8_graph(*graphs, Samples(scenes, None), "minmax", exact)


def test_frames_without_a_polyp_prove_nothing_and_are_refused(graphs, tmp_path):
    for name in "abc":
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.zeros((64, 64, 3), np.uint8))
    with pytest.raises(InputError, match="finds no polyp"):
        int8_graph(*graphs, Samples(tmp_path, None), "minmax", LIMITS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--int8", "Give --calib"),
        ("--int8 --calib empty", "empty"),
        ("--int8 --calib one", "only one frame"),
        ("--int8 --calib absent", "absent"),
        ("--int8 --calib empty --calib-method best", "minmax, percentile, entropy"),
        ("--crop auto --frame 640x480", "--calib"),
    ],
)
def test_missing_frames_are_named(ctrt, arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_scenes(tmp_path / "one", 1)
    code, _, err = ctrt("export", "--variant", "XXS", *arguments.split())
    assert (code, cause in err) == (2, True)


def test_samples_come_from_videos_too_and_captures_lose_their_border(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (64, 48))
    for level in range(0, 200, 5):
        writer.write(np.full((48, 64, 3), level, np.uint8))
    writer.release()
    shutil.copy(tmp_path / "a.avi", tmp_path / "b.avi")
    frame = FrameFormat(Size(64, 48), crop=Box(8, 0, 40, 48))
    pictures = list(Samples(tmp_path, frame).spread(4))
    assert {picture.shape for picture in pictures} == {(48, 40, 3)}
    assert [picture.mean() for picture in pictures] == pytest.approx([50, 150, 50, 150], abs=3)


def test_a_few_samples_are_spread_over_many_videos(tmp_path):
    for number in range(9):
        save_video(tmp_path / f"{number}.avi", [np.full((48, 64, 3), 20 * number, np.uint8)] * 2)
    pictures = Samples(tmp_path, None).spread(3)
    assert [round(picture.mean() / 20) for picture in pictures] == [1, 4, 7]


@pytest.mark.slow
@needs_shared
def test_the_demonstration_model_passes_the_gate_in_int8(ctrt, tmp_path):
    data = "--calib", SHARED_DATA / "TrainDataset", "--data", SHARED_DATA / "TestDataset"
    outcome = ctrt("export", "--variant", "XXS", "--int8", *data, "--out", tmp_path / "out")
    assert outcome.code == 0, outcome.err
    manifest = Bundle.open(tmp_path / "out").manifest
    check_rules(ir.load(tmp_path / "out" / GRAPH), manifest.int8)
    assert manifest.checks[-1].measured["dice_loss"] <= 0.003
    assert manifest.engine or not builds_engines()
    assert "INT8" in Segmenter(tmp_path / "out").description


@pytest.mark.slow
@needs_tensorrt
def test_l_builds_in_int8(ctrt, scenes, tmp_path):
    outcome = ctrt(
        "export", "--variant", "L", "--int8", "--calib", scenes, "--out", tmp_path / "out"
    )
    assert outcome.code == 0, outcome.err
    manifest = Bundle.open(tmp_path / "out").manifest
    check_rules(ir.load(tmp_path / "out" / GRAPH), manifest.int8)
    assert manifest.engine


@pytest.mark.slow
@needs_tensorrt
def test_d_is_smoothed_and_builds_in_int8(ctrt, scenes, tmp_path):
    options = "--variant", "D", "--int8", "--size", 140, "--calib", scenes
    outcome = ctrt("export", *options, "--out", tmp_path / "out")
    assert outcome.code == 0, outcome.err
    manifest = Bundle.open(tmp_path / "out").manifest
    assert manifest.engine and manifest.int8.method == "smooth"
    check_rules(ir.load(tmp_path / "out" / GRAPH), manifest.int8)
