import numpy as np
import onnx
import onnx_ir as ir
import pytest

from colonformer_trt.graph.calibration import measure_ranges
from colonformer_trt.graph.editing import serialize
from colonformer_trt.graph.half import to_half, unsafe_nodes, widen
from colonformer_trt.graph.macs import count_macs
from colonformer_trt.graph.session import cpu_session

HEADER = '<ir_version: 10, opset_import: ["" : 19]>'


def parse(text):
    model = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(HEADER + text)))
    for node in model.graph:
        node.name = f"test/{node.outputs[0].name}"
    return model


@pytest.fixture
def model():
    return parse(
        """graph (float[1] x) => (float[1] y) <float[1] one = {1}> {
            shifted = Add(x, one)
            square = Mul(shifted, shifted)
            root = Sqrt(square)
            y = Sub(root, one)
        }"""
    )


def simulate(model, x):
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    session = cpu_session(serialize(widen(model, rounding=True)))
    return session.run(["y"], {"x": np.float32([x])})[0].item()


def test_the_simulation_rounds_and_overflows_as_fp16_does(model):
    assert simulate(to_half(model), 3) == 3
    assert simulate(to_half(model), 1e-4) == 0
    assert simulate(to_half(model), 299) == np.inf


def test_nodes_that_touch_large_values_stay_in_fp32(model):
    ranges = measure_ranges(model, [np.float32([3]), np.float32([-301]), np.float32([5])])
    assert ranges == {"shifted": 300, "square": 90000, "root": 300, "y": 299}
    kept = unsafe_nodes(model, ranges | {"x": 301})
    assert kept == ["test/square", "test/root"]
    protected = to_half(model, kept)
    assert simulate(protected, 299) == 299
    assert sum(node.op_type == "Cast" for node in protected.graph) == 4


def test_conversion_leaves_its_source_alone(model):
    before = serialize(model)
    widen(to_half(model), rounding=True)
    assert serialize(model) == before


def test_macs_count_groups_and_broadcast_products():
    model = parse(
        """graph (float[2,8,5,5] x, float[4,2,3,3] w, float[3,7] m) => (float[2,4,3,7] y) {
            c = Conv <group = 4> (x, w)
            y = MatMul(c, m)
        }"""
    )
    assert count_macs(model) == 4 * 3 * 3 * 18 + 4 * 3 * 7 * 3
