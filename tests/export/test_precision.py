"""FP16 is either protected or refused, never shipped wrong."""

from copy import copy

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from colonformer_trt import CheckFailed
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.data.pixels import encode_batches
from colonformer_trt.data.synthetic import probe_images, synthetic_scene
from colonformer_trt.export import graphs
from colonformer_trt.export.checks import SPREAD_FACTOR, PlainModel
from colonformer_trt.export.pipeline import export
from colonformer_trt.graph.editing import serialize
from colonformer_trt.graph.half import FLOAT, HALF, to_half
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.runtime.onnx_backend import OnnxBackend
from tests.models import SMALL, formula_checkpoint
from tests.support import ROOT


@pytest.fixture(scope="module")
def extreme():
    """The FP32 graph of a model whose values overflow FP16 in three places and vanish in one."""
    checkpoint = formula_checkpoint()
    network = checkpoint.network
    with torch.no_grad():
        for parameter in network.encoder.stages[2].embed.parameters():
            parameter *= 1e6
        network.encoder.stages[1].blocks[0].feed_forward.contract.weight *= 1e6
        for parameter in network.decoder.fuse.norm.parameters():
            parameter *= 1e-8
        network.decoder.classify.weight *= 1e8
    contract = make_contract(checkpoint.info)
    batches = encode_batches(probe_images(SMALL), contract)
    plain = PlainModel(checkpoint, contract, batches, "synthetic")
    return graphs.fp32_graph(plain), plain


@pytest.fixture(scope="module")
def protected(extreme):
    return graphs.fp16_graph(*extreme, [])


def test_weights_that_overflow_are_protected(protected):
    onnx.checker.check_model(ir.to_proto(protected.model), full_check=True)
    kept = protected.half.kept_for_range
    assert "encoder.stages.2.embed_norm/LayerNormalization" in kept
    assert "encoder.stages.1.norm/LayerNormalization" in kept
    assert not any(name.startswith(("encoder.stages.0", "encoder.stages.3")) for name in kept)
    assert protected.half.largest_value <= 4096
    assert protected.checks[-1].simulated


def test_without_protection_the_check_refuses_them(extreme, monkeypatch):
    monkeypatch.setattr(graphs, "unsafe_nodes", lambda *_: [])
    with pytest.raises(CheckFailed, match="FP16 graph disagrees"), np.errstate(all="ignore"):
        graphs.fp16_graph(*extreme, [])


def test_axial_products_are_fp32_and_softmax_attention_is_fp16(protected):
    products = [node for node in protected.model.graph if node.op_type == "MatMul"]
    axial = [node.outputs[0].dtype for node in products if ".products/" in node.name]
    softmax = [node.outputs[0].dtype for node in products if ".attention/" in node.name]
    assert axial == [FLOAT] * 12
    assert softmax == [HALF] * 16


def test_the_manifest_says_where_ranges_came_from(extreme, protected):
    assert protected.half.ranges_from == "synthetic"
    given = graphs.fp16_graph(*extreme, [synthetic_scene(SMALL, 9)[0]])
    assert (given.half.ranges_from, given.half.frames) == ("real", protected.half.frames + 1)


def shifted(plain, by, *batches):
    copied = copy(plain)
    copied.answers = list(plain.answers)
    for index in batches:
        copied.answers[index] = plain.answers[index]._replace(
            logits=plain.answers[index].logits + by
        )
    return copied


def test_a_graph_that_differs_from_the_model_is_refused(extreme):
    graph, plain = extreme
    with pytest.raises(CheckFailed, match=r"logits differ by 0\.01"):
        shifted(plain, 0.01, -1).compare(
            OnnxBackend(serialize(graph.model), plain.contract), "fp32"
        )


def test_a_mask_that_does_not_follow_from_the_logits_is_refused(extreme):
    graph, plain = extreme
    broken = graph.model.clone()
    next(node for node in broken.graph if node.op_type == "GreaterOrEqual").op_type = "Less"
    with pytest.raises(CheckFailed, match=r"mask or area is at odds with its logits, by [1-9]"):
        plain.compare(OnnxBackend(serialize(broken), plain.contract), "fp32")


def test_only_a_frame_that_the_plain_model_is_unsteady_on_is_set_aside(extreme):
    graph, plain = extreme
    backend = OnnxBackend(serialize(graph.model), plain.contract)
    unsteady = copy(plain)
    unsteady._rounding_spread = lambda _: 0.2
    passed = shifted(unsteady, 0.5, -1).compare(backend, "fp16")
    assert (passed.measured["unsteady_frames"], passed.frames) == (1, len(plain.answers) - 1)
    for model, batch, precision in (
        (unsteady, 0, "fp16"),
        (plain, -1, "fp16"),
        (unsteady, -1, "fp32"),
    ):
        with pytest.raises(CheckFailed, match=r"logits differ by 0\.5"):
            shifted(model, 0.5, batch).compare(backend, precision)


@pytest.mark.slow
def test_rounding_on_noise_refuses_no_healthy_graph_and_excuses_no_weak_layer(
    tmp_path, monkeypatch
):
    options = {"profile": ROOT / "export" / "jetson-thor.toml", "crop": "320,0,1280,1080"}
    bundle = export(variant="XXS", out=tmp_path / "healthy", **options).bundle
    assert bundle.manifest.checks[-1].passed
    checkpoint, contract = load_checkpoint(packaged_weights("XXS")), bundle.manifest.contract
    (frames,) = encode_batches([synthetic_scene(Size(352, 352), 0)[0]], contract)
    spread = PlainModel(checkpoint, contract, [], "")._rounding_spread(frames[0])
    assert 0 < SPREAD_FACTOR * spread < bundle.manifest.known_answer_tolerance

    def with_a_weak_layer(model, kept):
        half = to_half(model, kept)
        layer = next(node for node in half.graph if node.name == "encoder.stages.3.embed/Conv")
        weights = layer.inputs[1].const_value.numpy().copy()
        weights[::16] = 0
        layer.inputs[1].const_value = ir.tensor(weights, name=layer.inputs[1].name)
        return half

    monkeypatch.setattr(graphs, "to_half", with_a_weak_layer)
    with pytest.raises(CheckFailed, match="FP16 graph disagrees"):
        export(variant="XXS", out=tmp_path / "broken", **options)
