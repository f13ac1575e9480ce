"""Counting multiply-accumulates in an ONNX graph."""

import math

import onnx_ir as ir


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    assert value is not None and value.shape is not None
    return value.shape.numpy()


def node_macs(node: ir.Node) -> int:
    """For the whole batch. Only convolutions and matrix products count, as in the paper."""
    if node.op_type == "Conv":
        terms = math.prod(_shape(node.inputs[1])[1:])
    elif node.op_type == "MatMul":
        terms = _shape(node.inputs[0])[-1]
    elif node.op_type == "Gemm":
        terms = _shape(node.inputs[0])[0 if node.attributes.get_int("transA") else 1]
    else:
        return 0
    return terms * math.prod(_shape(node.outputs[0]))


def count_macs(model: ir.Model) -> int:
    """For one frame."""
    return sum(map(node_macs, model.graph)) // _shape(model.graph.inputs[0])[0]
