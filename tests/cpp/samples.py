"""Bundles and frames for the C++ programs, with the results that Python gives."""

import numpy as np
import onnx.parser

from colonformer_trt import Segmenter
from colonformer_trt.core.bundle import GRAPH, KNOWN_FRAME, KNOWN_LOGITS, Bundle
from colonformer_trt.core.files import sha256
from colonformer_trt.core.frames import FrameFormat, Size
from colonformer_trt.core.manifest import Cost, Manifest, make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.graph.session import cpu_session

FRAMES = 3  # Sample::kFrames
NV12 = FrameFormat(Size(50, 34), "nv12", "bt601-full")


def noise(frame, count=FRAMES, seed=0):
    return np.random.default_rng(seed).integers(1, 256, (count, *frame.shape), np.uint8)


def write_toy_bundle(path, frame=NV12, batch=2, threshold=0.5, trained=True):
    """A bundle that is made at once, for tests of copying and checking.

    Every byte of a frame counts towards its mask, and a frame of zeros gives infinite logits.
    """
    weights = WeightsInfo(Architecture("XXS"), "toy", "none", Size(32, 32), trained=trained)
    contract = make_contract(weights, frame=frame, batch=batch, threshold=threshold)
    (rows, _, depth), height = frame.shape, frame.size.height
    types = {"uint8": "uint8", "int32": "int32", "float32": "float"}
    source, *results = (
        f"{types[tensor.dtype]}{list(tensor.shape)} {tensor.name}"
        for tensor in (contract.input, *contract.outputs)
    )
    mask, logits, score, area = (tensor.name for tensor in contract.outputs)
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 19]>
        toy ({source}) => ({", ".join(results)})
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] three = {{3}},
         int64[1] height = {{{height}}}, int64[1] last = {{{rows - height}}},
         int64[1] rows = {{{rows}}}, int64[2] plane = {{1, 2}}, int64[2] origin = {{0, 0}},
         int64[2] corner = {{4, 4}}, float middle = {{{256 * depth}}}, float unit = {{4096}}>
        {{
            values = Cast <to = 1> (frame)
            columns = ReduceSum <keepdims = 0> (values, three)
            top = Slice (columns, zero, height, one)
            bottom = Slice (columns, last, rows, one)
            sums = Add (top, bottom)
            marked = Greater (sums, middle)
            marks = Cast <to = 1> (marked)
            {mask} = Cast <to = 2> (marks)
            small = Slice (sums, origin, corner, plane)
            stacked = Unsqueeze (small, one)
            {logits} = Log (stacked)
            peak = ReduceMax <keepdims = 0> (small, plane)
            {score} = Div (peak, unit)
            count = ReduceSum <keepdims = 0> (marks, plane)
            {area} = Cast <to = 6> (count)
        }}""")
    path.mkdir()
    (path / GRAPH).write_bytes(graph.SerializeToString())
    known = noise(frame, batch, seed=1)
    known.tofile(path / KNOWN_FRAME)
    cpu_session(path / GRAPH).run([logits], {"frame": known})[0].tofile(path / KNOWN_LOGITS)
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


def write_results(folder, frames, backend):
    """Beside `folder/bundle`, the files that cpp/tests/sample.hpp reads."""
    with Segmenter(folder / "bundle", backend) as segment:
        results = [segment(frame) for frame in frames]
    masks = np.stack([result.mask for result in results])
    assert len({mask.tobytes() for mask in masks if mask.any() and not mask.all()}) == FRAMES
    masks.tofile(folder / "masks.bin")
    np.stack(frames).tofile(folder / "frames.bin")
    np.stack([result.logits for result in results]).tofile(folder / "logits.bin")
    np.float32([result.score for result in results]).tofile(folder / "scores.bin")
    np.int32([result.area for result in results]).tofile(folder / "areas.bin")
    return folder
