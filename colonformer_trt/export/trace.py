"""From the rewritten PyTorch model to a simplified FP32 ONNX graph."""

import importlib.util
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset19 as op
from onnxscript import optimizer

from colonformer_trt.core.manifest import Contract
from colonformer_trt.graph.names import name_by_module, name_the_rest
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.model.deploy.network import Deployed

OPSET = 19
IR_VERSION = 10  # the newest that ONNX Runtime reads on Python 3.10


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """The three operators that TensorRT fuses. The rewrite has put the scale in the query."""
    scores = op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2]))
    return op.MatMul(op.Softmax(scores, axis=-1), value)


def _gelu(values: Any, *_: Any, **__: Any) -> Any:
    """In the order that runtimes recognise and fuse. Opset 19 has no Gelu operator."""
    constants: list[Any] = [op.Constant(value_float=x) for x in (2**0.5, 1.0, 0.5)]
    root_two, one, half = constants
    return op.Mul(op.Mul(values, op.Add(op.Erf(op.Div(values, root_two)), one)), half)


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """Hide the exporter's notes about its own internals."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


def trace(checkpoint: Checkpoint, contract: Contract) -> ir.Model:
    model = Deployed(checkpoint, contract)
    with quiet_exporter():
        program = torch.onnx.export(
            model,
            (torch.zeros(contract.input.shape, dtype=torch.uint8),),
            input_names=[contract.input.name],
            output_names=[output.name for output in contract.outputs],
            opset_version=OPSET,
            custom_translation_table={
                torch.ops.aten.scaled_dot_product_attention.default: _attention,
                torch.ops.aten.gelu.default: _gelu,
            },
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    simplified = _simplify(_tidy(program.model))
    name_the_rest(simplified)
    return simplified


def _simplify(model: ir.Model) -> ir.Model:
    """Without onnxsim, as in the GPU check, the exporter's own optimiser is used."""
    if not importlib.util.find_spec("onnxsim"):
        return optimizer.optimize(model)
    import onnxsim

    skipped = [
        "fuse_matmul_add_bias_into_gemm_batched",  # a Gemm would need a Reshape on each side
        "fuse_preceding_mul_into_conv",  # it takes GELU apart, and runtimes then do not fuse it
    ]
    return ir.from_proto(onnxsim.simplify(ir.to_proto(model), skipped_optimizers=skipped)[0])


def _tidy(model: ir.Model) -> ir.Model:
    """Fold what onnxsim leaves (sequences, CastLike), while nodes still know their module."""
    optimizer.fold_constants(model)
    optimizer.remove_unused_nodes(model)
    name_by_module(model)
    model.ir_version = IR_VERSION
    return model
