"""Measuring how large every tensor of a graph gets."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from colonformer_trt.graph.editing import new_node, serialize
from colonformer_trt.graph.session import cpu_session


def measure_ranges(model: ir.Model, batches: Iterable[NDArray[np.uint8]]) -> dict[str, float]:
    """The largest magnitude that each float tensor reaches, by name. Memory stays flat."""
    probed = model.clone()
    graph, names = probed.graph, []
    graph.outputs.clear()
    for node in list(graph):
        for value in node.outputs:
            if value.dtype == ir.DataType.FLOAT:
                size = new_node("Abs", [value], f"{value.name}/abs", value.dtype)
                peak = new_node(
                    "ReduceMax", [*size.outputs], f"{value.name}/max", value.dtype, keepdims=0
                )
                node.append([size, peak])
                graph.outputs.extend(peak.outputs)
                names.append(str(value.name))
    session = cpu_session(serialize(probed), as_written=True)
    peaks = np.zeros(len(names))
    for batch in batches:
        peaks = np.maximum(peaks, session.run(None, {graph.inputs[0].name: batch}))
    return dict(zip(names, peaks.tolist(), strict=True))
