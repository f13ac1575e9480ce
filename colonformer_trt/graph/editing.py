"""Small helpers for changing a graph."""

from typing import Any

import onnx_ir as ir


def new_node(
    op_type: str, inputs: list[ir.Value | None], name: str, dtype: ir.DataType, **attributes: Any
) -> ir.Node:
    """A node with one output, which is named after it."""
    output = ir.Value(name=f"{name}:0", type=ir.TensorType(dtype))
    return ir.node(op_type, inputs, attributes, outputs=[output], name=name)


def new_cast(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    cast = new_node("Cast", [value], name, dtype, to=int(dtype))
    cast.outputs[0].shape = value.shape
    return cast


def new_constant(graph: ir.Graph, name: str, array: Any) -> ir.Value:
    tensor = ir.tensor(array, name=name)
    value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
    graph.register_initializer(value)
    return value


def serialize(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString()
