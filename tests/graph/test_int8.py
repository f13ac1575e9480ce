import numpy as np
import onnx_ir as ir
import pytest

from colonformer_trt.graph.calibration import clipping_point, measure_peaks
from colonformer_trt.graph.editing import new_cast, new_constant, new_node, serialize
from colonformer_trt.graph.int8 import to_int8, with_switches
from colonformer_trt.graph.session import cpu_session

FLOAT = ir.DataType.FLOAT
RANDOM = np.random.default_rng(0)
# Output channels of very different sizes, so that a scale on the wrong axis shows.
WEIGHTS = [(RANDOM.normal(size=(6, 6)) * np.logspace(-1, 1, 6)).astype(np.float32) for _ in "ab"]
FRAME = RANDOM.integers(0, 256, (5, 6), np.uint8)
PEAKS = {"a": 200.0, "b": 9000.0}


def two_products(weights=WEIGHTS):
    frame = ir.val("frame", ir.DataType.UINT8, FRAME.shape)
    cast = new_cast(frame, FLOAT, "cast")
    graph = ir.Graph([frame], [], nodes=[cast], opset_imports={"": 19}, name="test")
    for name, weight in zip("ab", weights, strict=True):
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


@pytest.mark.parametrize(("method", "axis"), [("minmax", None), ("smooth", 0)])
def test_peaks_cover_every_frame(method, axis):
    peaks = measure_peaks(two_products(), {"a:0"}, [FRAME // 2, FRAME, FRAME // 3], method)
    assert peaks["a:0"] == pytest.approx(np.abs(FRAME @ WEIGHTS[0]).max(axis), rel=1e-3)


def test_smoothing_keeps_the_channels_that_an_outlying_one_would_drown():
    first, second = np.random.default_rng(1).normal(size=(2, 6, 6)).astype(np.float32)
    first[:, 0] *= 50
    second[0] /= 50
    first[:, 1] = second[2] = 0  # a dead channel, and one that nothing reads
    model, exact = two_products([first, second]), FRAME @ first @ second

    def error(method, on=None):
        peaks = {"b": measure_peaks(model, {"a:0"}, [FRAME], method)["a:0"]}
        graph = to_int8(model, peaks) if on is None else with_switches(model, peaks)
        feed = {"frame": FRAME} | ({} if on is None else {"b": np.array(on)})
        (found,) = cpu_session(serialize(graph)).run(None, feed)
        return np.abs(found - exact).max() / np.abs(exact).max()

    assert error("smooth") < 0.03 < 0.1 < error("minmax")
    assert error("smooth", on=True) == pytest.approx(error("smooth"), abs=1e-5)
    assert error("smooth", on=False) < 1e-5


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
