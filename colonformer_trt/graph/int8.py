"""INT8 in the graph: symmetric Q/DQ pairs before convolutions and weight products."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from colonformer_trt.graph.editing import new_constant, new_node
from colonformer_trt.graph.half import HALF, SMALLEST_SAFE

LARGEST_LEVEL = 127
OUTPUT_CHANNEL_AXIS = {"Conv": 0, "MatMul": 1}
MOST_SMOOTHING = 32  # either way, which keeps a dead channel's factor within FP16

Peak = float | NDArray[np.float64]  # a tensor's, or one for each place along its last axis


def eligible_layers(model: ir.Model) -> list[ir.Node]:
    """The layers of an FP16 graph that may run in INT8.

    Left out: what the graph keeps in FP32; attention's products, which have no weight; pooling
    matrices; grouped convolutions; the first layer; and the last ones, which give a single map.
    """

    def is_eligible(node: ir.Node) -> bool:
        if node.op_type not in OUTPUT_CHANNEL_AXIS or node.outputs[0].dtype != HALF:
            return False
        if (weight := _operands(node)[1].const_value) is None:
            return False
        if node.op_type == "MatMul":
            return str(node.name).startswith("encoder.")
        return node.attributes.get_int("group", 1) == 1 and weight.shape.numpy()[0] > 1

    first = next(node for node in model.graph if node.op_type == "Conv")
    return [node for node in model.graph if node is not first and is_eligible(node)]


def activation_names(model: ir.Model, layers: Collection[str]) -> dict[str, str]:
    """The tensor that each named layer reads."""
    return {str(n.name): str(_operands(n)[0].name) for n in model.graph if n.name in layers}


def to_int8(model: ir.Model, peaks: Mapping[str, Peak]) -> ir.Model:
    """Return a copy in which the layers that `peaks` names read INT8, clipped at those peaks.

    Activations have one scale, and weights one for each output channel. Biases stay as they are.
    A product whose input has a peak for each channel is smoothed first.
    """
    model = model.clone()
    readers: dict[tuple[ir.Value, str], list[ir.Node]] = {}
    for node in model.graph:
        if node.name in peaks:
            readers.setdefault((_operands(node)[0], node.op_type), []).append(node)
    for (activation, kind), layers in readers.items():
        peak = np.array(peaks[str(layers[0].name)])
        if peak.ndim and kind == "MatMul":
            activation, peak = _smooth(activation, peak, layers)
        rounded = _round(activation, np.array(peak.max()), layers[0])
        for node in layers:
            node.replace_input_with(0, rounded)
            node.replace_input_with(1, _round_weight(_operands(node)[1], node))
    return RemoveUnusedNodesPass()(model).model


def with_switches(model: ir.Model, peaks: Mapping[str, Peak]) -> ir.Model:
    """Like `to_int8`, but each layer has a boolean input of its name that turns its INT8 on.

    One session can then try every layer alone.
    """
    model = to_int8(model, peaks)
    graph = model.graph
    for node in list(graph):
        if node.name not in peaks:
            continue
        flag = ir.val(node.name, ir.DataType.BOOL, ())
        graph.inputs.append(flag)
        activation, weight = _operands(node)
        (quantize, dequantize), (weight_quantize, _) = _pair(activation), _pair(weight)
        plain = quantize.inputs[0], weight_quantize.inputs[0]
        # The activation's pair moves into the branch, so that it costs nothing while off.
        down = _copy(quantize, [*quantize.inputs], f"{node.name}/q")
        up = _copy(dequantize, [*down.outputs, *dequantize.inputs[1:]], f"{node.name}/dq")
        on = [down, up, _copy(node, [*up.outputs, *node.inputs[1:]], f"{node.name}/on")]
        off = [_copy(node, [*plain, *node.inputs[2:]], f"{node.name}/off")]
        branches = {
            key: ir.Graph([], nodes[-1].outputs, nodes=nodes, name=nodes[-1].name)
            for key, nodes in (("then_branch", on), ("else_branch", off))
        }
        choice = new_node("If", [flag], f"{node.name}/if", ir.DataType.FLOAT, **branches)
        node.prepend(choice)
        node.outputs[0].replace_all_uses_with(choice.outputs[0])
    return RemoveUnusedNodesPass()(model).model


def _operands(node: ir.Node) -> tuple[ir.Value, ir.Value]:
    activation, weight = node.inputs[:2]
    assert activation is not None and weight is not None
    return activation, weight


def _smooth(
    activation: ir.Value, peaks: NDArray[np.float64], layers: list[ir.Node]
) -> tuple[ir.Value, NDArray[np.float64]]:
    """Shrink each outlying channel, and grow its weights to match (SmoothQuant, Xiao et al., 2023).

    Returns the smoothed activation and its peaks. Before rounding, the products are unchanged.
    """
    graph, dtype, name = layers[0].graph, activation.dtype, f"{layers[0].name}/smooth"
    assert graph is not None and dtype is not None
    weights = [np.asarray(_operands(node)[1].const_value, np.float64) for node in layers]
    sizes = np.abs(np.hstack(weights)) + SMALLEST_SAFE
    gains = np.sqrt((sizes / sizes.max(0)).max(1) / (peaks + SMALLEST_SAFE))
    gains = (gains / np.median(gains)).clip(1 / MOST_SMOOTHING, MOST_SMOOTHING).astype(np.float16)
    for node, weight in zip(layers, weights, strict=True):
        grown = (weight / gains[:, None]).astype(dtype.numpy())
        node.replace_input_with(1, new_constant(graph, f"{node.name}/smooth_weight", grown))
    factors = new_constant(graph, f"{name}_gains", gains.astype(dtype.numpy()))
    layers[0].prepend(product := new_node("Mul", [activation, factors], name, dtype))
    product.outputs[0].shape = activation.shape
    return product.outputs[0], peaks * gains


def _round_weight(weight: ir.Value, user: ir.Node) -> ir.Value:
    assert weight.const_value is not None
    axis = OUTPUT_CHANNEL_AXIS[user.op_type]
    channels = np.moveaxis(np.abs(weight.const_value.numpy()), axis, 0)
    return _round(weight, channels.reshape(len(channels), -1).max(1), user, axis=axis)


def _round(value: ir.Value, peak: NDArray, user: ir.Node, **axis: int) -> ir.Value:
    """Put a Q/DQ pair on `value`, just before `user`."""
    graph, dtype = user.graph, value.dtype
    assert graph is not None and dtype is not None
    name = f"{user.name}/{'weight' if axis else 'input'}"
    # TensorRT refuses a scale of zero, and a GPU may read a subnormal one as zero.
    step = np.maximum(peak.astype(np.float64) / LARGEST_LEVEL, SMALLEST_SAFE)
    scale = new_constant(graph, f"{name}_scale", np.asarray(step, dtype.numpy()))
    zero = new_constant(graph, f"{name}_zero", np.zeros(peak.shape, np.int8))
    down = new_node("QuantizeLinear", [value, scale, zero], f"{name}_q", ir.DataType.INT8, **axis)
    up = new_node("DequantizeLinear", [*down.outputs, scale, zero], f"{name}_dq", dtype, **axis)
    down.outputs[0].shape = up.outputs[0].shape = value.shape
    user.prepend([down, up])
    return up.outputs[0]


def _pair(rounded: ir.Value) -> tuple[ir.Node, ir.Node]:
    dequantize = rounded.producer()
    assert dequantize is not None
    return dequantize.predecessors()[0], dequantize


def _copy(node: ir.Node, inputs: list[ir.Value | None], name: str) -> ir.Node:
    dtype = node.outputs[0].dtype
    assert dtype is not None
    return new_node(node.op_type, inputs, name, dtype, **node.attributes)
