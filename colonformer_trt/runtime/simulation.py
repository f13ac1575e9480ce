"""Reduced precision, imitated on a CPU. It shows what the graph means, not what an engine does."""

import onnx_ir as ir

from colonformer_trt.core.manifest import Contract
from colonformer_trt.graph.editing import serialize
from colonformer_trt.graph.half import widen
from colonformer_trt.runtime.onnx_backend import OnnxBackend


def simulated_backend(model: ir.Model, contract: Contract) -> OnnxBackend:
    """Every FP16 tensor is rounded to half precision, so overflow shows as it would on a GPU."""
    backend = OnnxBackend(serialize(widen(model, rounding=True)), contract)
    backend.description = f"a CPU simulation in {backend.description.removesuffix(' on the CPU')}"
    return backend
