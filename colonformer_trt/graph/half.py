"""FP16 in the graph, and a faithful imitation of it on a CPU."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from colonformer_trt.graph.editing import new_cast, new_constant
from colonformer_trt.graph.names import module_of

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

# FP16 ends at 65504. The factor of 16 is room for frames unlike those measured.
LARGEST_SAFE = 4096.0
# A tensor that never reaches FP16's smallest normal number has lost most of its digits.
SMALLEST_SAFE = 2.0**-14


def always_fp32(node: ir.Node) -> bool:
    """Frame handling, and the axial products: unscaled sums that any frame might overflow."""
    module = module_of(node)
    return module.startswith(("preprocess", "postprocess", "thumbnail")) or module.endswith(
        ".products"
    )


def unsafe_nodes(model: ir.Model, ranges: Mapping[str, float]) -> list[str]:
    """The nodes that read or write a tensor which FP16 cannot be trusted to hold."""

    def unsafe(value: ir.Value) -> bool:
        if value.const_value is None:
            peak, may_vanish = ranges[str(value.name)], False
        else:
            array = value.const_value.numpy()
            peak, may_vanish = float(np.abs(array).max()), array.squeeze().ndim < 2  # a bias
        return not peak <= LARGEST_SAFE or (0 < peak < SMALLEST_SAFE and not may_vanish)

    return [
        str(node.name)
        for node in model.graph
        if not always_fp32(node)
        and any(
            unsafe(value)
            for value in (*(value for _, value in _data_inputs(node)), *node.outputs)
            if value.dtype == FLOAT
        )
    ]


def to_half(model: ir.Model, keep_fp32: Collection[str] = ()) -> ir.Model:
    """Return a copy that computes in FP16, but for `always_fp32` nodes and those named.

    Casts stand only where the precision changes, so a run of FP32 nodes never passes through FP16.
    """
    model = model.clone()
    graph = model.graph
    converted: dict[ir.Value, ir.Value] = {}

    def convert(value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        if value not in converted:
            name = f"{value.name}_{dtype.short_name()}"
            if value.const_value is None:
                user.prepend(cast := new_cast(value, dtype, name))
                converted[value] = cast.outputs[0]
            else:
                array = value.const_value.numpy().astype(dtype.numpy())
                converted[value] = new_constant(graph, name, array)
        return converted[value]

    for node in list(graph):
        dtype = FLOAT if always_fp32(node) or node.name in keep_fp32 else HALF
        for index, value in _data_inputs(node):
            if value.dtype != dtype:
                node.replace_input_with(index, convert(value, dtype, node))
        for value in node.outputs:
            if value.dtype == FLOAT and node.op_type != "Cast":
                value.type = ir.TensorType(dtype)
    for index, value in enumerate(graph.outputs):
        if value.dtype == HALF:
            producer = value.producer()
            assert producer is not None
            wide = converted.get(value) or convert(value, FLOAT, graph[-1])
            wide.name, value.name = value.name, f"{producer.name}:0"
            graph.outputs[index] = wide
    graph.sort()
    return RemoveUnusedNodesPass()(model).model


def widen(model: ir.Model, *, rounding: bool) -> ir.Model:
    """Return a copy that computes in FP32 with the same weights.

    ONNX Runtime's CPU kernels pass FP32 between FP16 nodes, which hides overflow. With
    `rounding`, every FP16 tensor is rounded to half precision as it is written, as on a GPU.
    """
    model = model.clone()
    graph = model.graph
    for value in graph.initializers.values():
        if value.dtype == HALF and value.const_value is not None:
            value.const_value = ir.tensor(value.const_value.numpy().astype(np.float32))
            value.type = ir.TensorType(FLOAT)
    for node in list(graph):
        for value in node.outputs:
            if value.dtype != HALF:
                continue
            value.type = ir.TensorType(FLOAT)
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", int(FLOAT))
            if rounding:
                users = value.uses()
                down = new_cast(value, HALF, f"{value.name}_down")
                up = new_cast(down.outputs[0], FLOAT, f"{value.name}_rounded")
                node.append([down, up])
                for user, index in users:
                    user.replace_input_with(index, up.outputs[0])
    return model


def _data_inputs(node: ir.Node) -> Iterator[tuple[int, ir.Value]]:
    """The float inputs that share the node's precision. Resize's scales are always FP32."""
    for index, value in enumerate(node.inputs[:1] if node.op_type == "Resize" else node.inputs):
        if value is not None and value.dtype in (FLOAT, HALF):
            yield index, value
