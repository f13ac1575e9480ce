import numpy as np
import onnx_ir as ir
import pytest

from colonformer_trt.graph.calibration import clipping_point, measure_histograms
from colonformer_trt.graph.editing import new_cast, new_constant, new_node, serialize
from colonformer_trt.graph.int8 import to_int8, with_switches
from colonformer_trt.graph.session import cpu_session

FLOAT = ir.DataType.FLOAT
RANDOM = np.random.default_rng(0)
# Output channels of very different sizes, so that a scale on the wrong axis shows.
WEIGHTS = [(RANDOM.normal(size=(6, 6)) * np.logspace(-1, 1, 6)).astype(np.float32) for _ in "ab"]
FRAME = RANDOM.integers(0, 256, (5, 6), np.uint8)
PEAKS = {"a": 200.0, "b": 9000.0}


def two_products():
    frame = ir.val("frame", ir.DataType.UINT8, FRAME.shape)
    cast = new_cast(frame, FLOAT, "cast")
    graph = ir.Graph([frame], [], nodes=[cast], opset_imports={"": 19}, name="test")
    for name, weight in zip("ab", WEIGHTS, strict=True):
        operands = [graph[-1].outputs[0], new_constant(graph, f"{name}_weight", weight)]
        graph.append(new_node("MatMul", operands, name, FLOAT))
    graph.append(new_node("Identity", [*graph[-1].outputs], "out", FLOAT))
    graph.outputs.extend(graph[-1].outputs)
    return ir.Model(graph, ir_version=10)


def by_hand(layers):
    def rounded(values, peak):
        step = np.float32(peak / 127)
        return np.clip(np.rint(values / step), -128, 127) * step

    values = FRAME.astype(np.float32)
    for name, weight in zip("ab", WEIGHTS, strict=True):
        if name in layers:
            values, weight = rounded(values, PEAKS[name]), rounded(weight, np.abs(weight).max(0))
        values = values @ weight
    return values


@pytest.mark.parametrize("layers", ["", "a", "b", "ab"])
def test_quantised_and_switched_graphs_round_as_int8_does(layers):
    fixed = to_int8(two_products(), {name: PEAKS[name] for name in layers})
    switches = {name: np.array(name in layers) for name in PEAKS}
    for model, feed in ((fixed, {}), (with_switches(two_products(), PEAKS), switches)):
        (found,) = cpu_session(serialize(model)).run(None, {"frame": FRAME, **feed})
        np.testing.assert_allclose(found, by_hand(layers), rtol=1e-4, atol=0.05)


def test_histograms_count_every_value_of_every_frame():
    histograms = measure_histograms(two_products(), {"a:0"}, [FRAME // 2, FRAME, FRAME // 3])
    assert histograms["a:0"].sum() == 3 * FRAME.size
    peak = np.abs(FRAME @ WEIGHTS[0]).max()
    assert clipping_point(histograms["a:0"], "minmax") == pytest.approx(peak, rel=1e-3)


def histogram_of(values):
    return np.bincount(np.abs(values).astype(np.float16).view(np.uint16), minlength=0x7C00)


def test_percentile_and_entropy_pass_over_an_outlier():
    histogram = histogram_of(np.append(np.random.default_rng(1).normal(size=10**6), 40))
    assert clipping_point(histogram, "minmax") == 40
    assert clipping_point(histogram, "percentile") == pytest.approx(4.42, abs=0.2)
    assert 3.5 < clipping_point(histogram, "entropy") < 8


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
def test_nothing_is_clipped_from_an_even_spread_or_from_zeros(method):
    even = np.random.default_rng(2).uniform(0, 3, 10**6)
    assert clipping_point(histogram_of(even), method) == pytest.approx(3, rel=0.02)
    assert clipping_point(histogram_of(np.zeros(9)), method) == 0
