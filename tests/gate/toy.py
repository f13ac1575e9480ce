"""Bundles of a one-layer network that marks what is red, so that every mask is known beforehand."""

import numpy as np
import onnx.parser

from colonformer_trt.core.bundle import GRAPH, KNOWN_FRAME, KNOWN_LOGITS, KNOWN_THUMBNAIL, Bundle
from colonformer_trt.core.files import sha256
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import Cost, Manifest, make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.data.images import write_image
from colonformer_trt.runtime.onnx_backend import OnnxBackend

SIDE = 256
# X, Y and side, on the network's grid of 8. The small one is 0.4% of the frame.
LARGE, SMALL = (16, 16, 160), (208, 208, 16)

HEALTHY = "logits = Identity(plain)"
# An opening, which erases what is under 3 cells wide and leaves larger squares exactly.
DROPS_SMALL = """
    negative = Neg(plain)
    grown = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(negative)
    eroded = Neg(grown)
    logits = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(eroded)
"""
# Exact in FP32. A polyp's logit is 5, and 5 × 20000 is past FP16's end.
OVERFLOWS = """
    factor = Constant<value=float {20000}>()
    half_factor = Cast<to=10>(factor)
    half = Cast<to=10>(plain)
    huge = Mul(half, half_factor)
    back = Div(huge, half_factor)
    logits = Cast<to=1>(back)
"""
COPIES_FIRST_SLOT = """
    firsts = Constant<value=int64[2] {0,0}>()
    logits = Gather(plain, firsts)
"""


def toy_bundle(path, body=HEALTHY, *, mask_from="logits", batch=1, frame=None, **manifest):
    """Its known answer is its own, so only real frames can show a fault in `body`."""
    weights = WeightsInfo(Architecture("XXS"), "toy", "Apache-2.0", Size(SIDE, SIDE))
    contract = make_contract(weights, frame=frame, batch=batch)
    _, rows, columns, _ = contract.input.shape
    view = contract.frame.view
    red = "1,-1,0" if contract.frame.pixel_format == "rgb" else "0,-1,1"
    pads = (view.y, view.x, rows - view.y - SIDE, columns - view.x - SIDE)
    text = f"""
    <ir_version: 10, opset_import: ["": 19]>
    toy (uint8[{batch},{rows},{columns},3] frame) => (uint8[{batch},{rows},{columns}] mask,
        float[{batch},1,32,32] logits, float[{batch}] score, int32[{batch}] area,
        float[{batch},32,32] thumbnail)
    <float[1,3,1,1] red = {{{red}}}, float[1] bias = {{-50}}, float gain = {{0.1}},
     float zero = {{0}}, float[4] eightfold = {{1,1,8,8}}, int64[1] channel = {{1}},
     int64[2] sides = {{1,2}}, int64[2] start = {{{view.y},{view.x}}},
     int64[2] end = {{{view.y + SIDE},{view.x + SIDE}}},
     int64[6] pads = {{0,{pads[0]},{pads[1]},0,{pads[2]},{pads[3]}}}> {{
        wide = Cast<to=1>(frame)
        seen = Slice(wide, start, end, sides)
        planes = Transpose<perm=[0,3,1,2]>(seen)
        cells = AveragePool<kernel_shape=[8,8], strides=[8,8]>(planes)
        redness = Conv(cells, red, bias)
        plain = Mul(redness, gain)
        {body}
        large = Resize<mode="linear">({mask_from}, , eightfold)
        flat = Squeeze(large, channel)
        above = GreaterOrEqual(flat, zero)
        ones = Cast<to=1>(above)
        placed = Pad(ones, pads)
        mask = Cast<to=2>(placed)
        count = ReduceSum<keepdims=0>(ones, sides)
        area = Cast<to=6>(count)
        peak = ReduceMax<keepdims=0>(flat, sides)
        score = Sigmoid(peak)
        thumbnail = ReduceMean<keepdims=0>(cells, channel)
    }}"""
    path.mkdir()
    onnx.save(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text)), path / GRAPH)
    known = np.full(contract.input.shape, 100, np.uint8)
    known.tofile(path / KNOWN_FRAME)
    answer = OnnxBackend(path / GRAPH, contract).submit(list(known))()
    answer.logits.tofile(path / KNOWN_LOGITS)
    answer.thumbnail.tofile(path / KNOWN_THUMBNAIL)
    defaults = {
        "weights": weights,
        "checkpoint_sha256": "c" * 64,
        "contract": contract,
        "precision": "fp32",
        "cost": Cost(4, 1, 1, 1),
        "known_answer_tolerance": 0.001,
        "files": {file.name: sha256(file) for file in path.iterdir()},
        "tools": {},
    }
    return Bundle.write(path, Manifest(**defaults | manifest)).path


def scene(*polyps):
    """A grey picture with red squares, and their mask."""
    mask = np.zeros((SIDE, SIDE), bool)
    for x, y, side in polyps:
        mask[y : y + side, x : x + side] = True
    return np.where(mask[..., None], [200, 100, 100], 100).astype(np.uint8), mask


def write_set(folder, scenes, *, masks=False):
    """`scenes` maps a name to its polyps."""
    for name, polyps in scenes.items():
        image, mask = scene(*polyps)
        write_image(folder / "images" / f"{name}.png", image)
        if masks:
            write_image(folder / "masks" / f"{name}.png", mask)
    return folder
