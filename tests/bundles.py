"""Small bundles, made and changed by hand."""

import numpy as np
import onnx.parser
from msgspec.structs import replace

from colonformer_trt.core.bundle import (
    GRAPH,
    KNOWN_FRAME,
    KNOWN_LOGITS,
    KNOWN_THUMBNAIL,
    MANIFEST,
    Bundle,
    read_manifest,
)
from colonformer_trt.core.files import sha256
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import Check, Cost, Manifest, make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.graph.session import cpu_session

NV12 = FrameFormat(Size(50, 34), "nv12", "bt601-full")
# Between them, their crops start on every row of a 4:2:0 field's cycle, and inside v210's groups.
SDI_FORMATS = [
    FrameFormat(Size(50, 34), layout, "bt709-limited", crop, interlaced)
    for layout, crop, interlaced in (
        ("v210", Box(7, 5, 31, 22), False),
        ("v210", Box(11, 5, 39, 29), True),
        ("uyvy", None, True),
        ("p010", Box(7, 5, 31, 22), False),
        ("p010", None, True),
        ("p010", Box(7, 5, 31, 22), True),
        ("nv12", Box(0, 2, 49, 17), True),
        ("nv12", Box(41, 15, 9, 19), True),
    )
]


def noise(frame, count=3, seed=0):
    return np.random.default_rng(seed).integers(1, 256, (count, *frame.shape), np.uint8)


def write_toy_bundle(path, frame=NV12, batch=2, threshold=0.5, trained=True):
    """A bundle that is made at once, for tests of copying and checking.

    Every byte of the frame's windows counts towards its logits, in exact arithmetic. A frame of
    zeros gives infinite logits. The thumbnail is a grid of the view's bytes.
    """
    weights = WeightsInfo(Architecture("XXS"), "toy", "none", Size(32, 32), trained=trained)
    contract = make_contract(weights, frame=frame, batch=batch, threshold=threshold)
    view, size = frame.view, frame.size
    types = {"uint8": "uint8", "int32": "int32", "float32": "float"}
    source, *results = (
        f"{types[tensor.dtype]}{list(tensor.shape)} {tensor.name}"
        for tensor in (contract.input, *contract.outputs)
    )
    mask, logits, score, area, thumbnail = (tensor.name for tensor in contract.outputs)
    right, below = size.width - view.x - view.width, size.height - view.y - view.height
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 19]>
        toy ({source}) => ({", ".join(results)})
        <int64[1] one = {{1}}, int64[2] plane = {{1, 2}}, int64[4] square = {{{batch}, 1, 4, 4}},
         int64[4] view = {{{batch}, 1, {view.height}, {view.width}}}, float middle = {{128}},
         int64[6] pads = {{0, {view.y}, {view.x}, 0, {below}, {right}}}, float unit = {{4096}},
         float threshold = {{{contract.logit_threshold}}}>
        {{
            bytes = Cast <to = 1> (frame)
            values = Flatten (bytes)
            centred = Sub (values, middle)
            sums = MatMul (centred, signs)
            brightest = ReduceMax (values, one)
            is_lit = Sign (brightest)
            divisor = Mul (is_lit, unit)
            flat = Div (sums, divisor)
            {logits} = Reshape (flat, square)
            large = Resize <mode = "linear"> ({logits}, , , view)
            full = Squeeze (large, one)
            marked = GreaterOrEqual (full, threshold)
            marks = Cast <to = 1> (marked)
            placed = Pad (marks, pads)
            {mask} = Cast <to = 2> (placed)
            peak = ReduceMax <keepdims = 0> (full, plane)
            {score} = Sigmoid (peak)
            count = ReduceSum <keepdims = 0> (marks, plane)
            {area} = Cast <to = 6> (count)
            {thumbnail} = Gather <axis = 1> (values, places)
        }}""")
    signs = np.zeros((*frame.shape, 16), np.float32)
    for window in frame.windows:
        part = signs[window.slices]
        part[...] = np.random.default_rng(window.rows.start).choice([-1, 1], part.shape)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(signs.reshape(-1, 16), "signs"))
    _, width, depth = frame.shape
    y, x = (np.array(each)[np.arange(32) * len(each) // 32] for each in frame.windows[0])
    places = (y[:, None] * width + x) * depth
    graph.graph.initializer.append(onnx.numpy_helper.from_array(places, "places"))
    path.mkdir()
    (path / GRAPH).write_bytes(graph.SerializeToString())
    known = noise(frame, batch, seed=1)
    known.tofile(path / KNOWN_FRAME)
    answers = cpu_session(path / GRAPH).run([logits, thumbnail], {"frame": known})
    for answer, name in zip(answers, (KNOWN_LOGITS, KNOWN_THUMBNAIL), strict=True):
        answer.tofile(path / name)
    manifest = Manifest(
        weights=weights,
        checkpoint_sha256=None,
        contract=contract,
        precision="fp32",
        cost=Cost(0, 0, 0, 0),
        known_answer_tolerance=1e-3,
        files={file.name: sha256(file) for file in path.iterdir()},
        tools={},
    )
    return Bundle.write(path, manifest).path


def reseal(path, **changes):
    """Make a bundle's hashes fit its files again, as if it had been exported that way."""
    files = {file.name: sha256(file) for file in path.iterdir() if file.name != MANIFEST}
    return Bundle.write(path, replace(read_manifest(path), files=files, **changes))


def spoil_output(path, name, factor=0.5):
    """Scale one output of a bundle's graph, as a wrong kernel might. The logits stay right."""
    model = onnx.load(path / GRAPH)
    next(node for node in model.graph.node if name in node.output).output[0] = "right"
    kind = next(each for each in model.graph.output if each.name == name).type.tensor_type.elem_type
    steps = (
        "as_float = Cast <to = 1> (right)",
        f"scale = Constant <value_float = {factor:.2f}> ()",
        "scaled = Mul (as_float, scale)",
        f"{name} = Cast <to = {kind}> (scaled)",
    )
    model.graph.node.extend(map(onnx.parser.parse_node, steps))
    onnx.save(model, path / GRAPH)
    return reseal(path).path


def gate_run(passed, **changes):
    check = Check("Parity gate", passed, "", "a CPU", False, "7 images", 7, {}, {})
    fields = {"data_sha256": "d", "reference_sha256": "r", "bars_use": not passed}
    return replace(check, **fields | changes)


FAILED, ENGINE_FAILED = gate_run(False), gate_run(False, engine_sha256="e")
# A bundle's checks, and whether they bar it. Python and C are both held to these.
BARRING = {
    "a failure": ([FAILED], True),
    "a failure after a pass": ([gate_run(True), FAILED], True),
    "a pass on another machine": ([FAILED, gate_run(True, hardware="Orin")], False),
    "a pass on other data": ([FAILED, gate_run(True, data_sha256="other")], True),
    "a pass against another reference": ([FAILED, gate_run(True, reference_sha256="other")], True),
    "a pass of another check": ([FAILED, gate_run(True, name="Another")], True),
    "one of two failures cleared": (
        [gate_run(False, data_sha256="x"), FAILED, gate_run(True)],
        True,
    ),
    "too few lesions": ([gate_run(False, bars_use=False)], False),
    "an engine's failure, and a CPU's pass": ([ENGINE_FAILED, gate_run(True)], True),
    "an engine's failure, and a new engine's pass": (
        [ENGINE_FAILED, gate_run(True, engine_sha256="new")],
        False,
    ),
    "a CPU's failure, and an engine's pass": ([FAILED, gate_run(True, engine_sha256="e")], False),
}
