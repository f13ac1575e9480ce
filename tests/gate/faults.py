"""Real bundles at each precision, and the faults that have ruined deployments."""

import shutil

import numpy as np
import onnx_ir as ir

from colonformer_trt.core.bundle import GRAPH, KNOWN_FRAME, KNOWN_LOGITS, Bundle
from colonformer_trt.core.manifest import logit_tolerance
from colonformer_trt.graph.calibration import measure_ranges
from colonformer_trt.graph.editing import new_constant, new_node, serialize
from colonformer_trt.graph.half import FLOAT, to_half
from colonformer_trt.graph.int8 import activation_names, to_int8
from tests.bundles import reseal

FIRST_LAYER = "encoder.stages.0.embed/Conv"
QUANTIZED_LAYER = "encoder.stages.1.embed/Conv"


def derive(source, path, precision="fp32", fault=None):
    """Copy an FP32 bundle at another precision, with a fault that its hashes do not betray."""
    shutil.copytree(source, path)
    model = fp32 = ir.load(path / GRAPH)
    if precision != "fp32":
        model = to_half(fp32)
    if precision == "int8":
        shape = Bundle.open(path).manifest.contract.input.shape
        ranges = measure_ranges(fp32, [np.fromfile(path / KNOWN_FRAME, np.uint8).reshape(shape)])
        tensor = activation_names(fp32, [QUANTIZED_LAYER])[QUANTIZED_LAYER]
        model = to_int8(model, {QUANTIZED_LAYER: 1.5 * ranges[tensor]})
    if fault:
        fault(model)
    (path / GRAPH).write_bytes(serialize(model))
    largest = float(np.abs(np.fromfile(path / KNOWN_LOGITS, "<f4")).max())
    tolerance = logit_tolerance(precision, largest)
    return reseal(path, precision=precision, known_answer_tolerance=tolerance).path


def swap_channels(model):
    weight = model.graph.node(FIRST_LAYER).inputs[1]
    _change(weight, lambda array: array[:, ::-1])


def ruin_scale(model):
    """Most of the layer's input now rounds to zero."""
    _change(model.graph.initializers[f"{QUANTIZED_LAYER}/input_scale"], lambda scale: scale * 200)


def overflow(model):
    """A LayerNorm follows, so in FP32 this changes nothing. The weights still fit in FP16."""
    constants = model.graph.node(FIRST_LAYER).inputs[1:]
    gain = 65000 / max(float(np.abs(value.const_value.numpy()).max()) for value in constants)
    for value in constants:
        _change(value, lambda array: array.astype(np.float32) * gain)


def drop_small_regions(model):
    """Erase what is under 7 cells wide, and leave the logits alone near anything wider."""
    graph, logits = model.graph, model.graph.outputs[1]
    users, nodes = logits.uses(), []

    def add(op_type, *inputs, **attributes):
        nodes.append(new_node(op_type, list(inputs), f"fault/{len(nodes)}", FLOAT, **attributes))
        return nodes[-1].outputs[0]

    def widest(value, reach):
        return add("MaxPool", value, kernel_shape=[2 * reach + 1] * 2, pads=[reach] * 4)

    near_wide = widest(add("Neg", widest(add("Neg", logits), 3)), 21)
    ceiling = add("Mul", add("Sign", near_wide), new_constant(graph, "fault", np.float32(1000)))
    faulty = add("Min", logits, ceiling)
    logits.producer().append(nodes)
    for user, index in users:
        user.replace_input_with(index, faulty)
    faulty.shape, faulty.name, logits.name = logits.shape, logits.name, "healthy_logits"
    graph.outputs[1] = faulty


def _change(value, change):
    array = value.const_value.numpy()
    value.const_value = ir.tensor(np.array(change(array), array.dtype), name=value.name)
