"""Measuring tensors on a stream of frames: their ranges for FP16, and where INT8 clips them."""

from collections.abc import Collection, Iterable

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from colonformer_trt.core.manifest import CalibrationMethod
from colonformer_trt.graph.editing import new_cast, new_node, serialize
from colonformer_trt.graph.session import cpu_session

PERCENTILE = 99.999
LEVELS = 128  # the magnitudes that INT8 can hold
ENTROPY_BINS = 2048

# A histogram has one bin for each finite FP16 magnitude, so it needs no range in advance.
MAGNITUDES = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)

Histogram = NDArray[np.int64]


def measure_histograms(
    model: ir.Model, names: Collection[str], batches: Iterable[NDArray[np.uint8]]
) -> dict[str, Histogram]:
    """Count the magnitudes of the named tensors, in one pass. Memory stays flat."""
    probed = model.clone()
    graph, histograms = probed.graph, {}
    graph.outputs.clear()
    for node in list(graph):
        for value in node.outputs:
            if value.name in names:
                node.append(cast := new_cast(value, ir.DataType.FLOAT16, f"{value.name}/probe"))
                graph.outputs.extend(cast.outputs)
                histograms[str(value.name)] = np.zeros(len(MAGNITUDES), np.int64)
    session = cpu_session(serialize(RemoveUnusedNodesPass()(probed).model), as_written=True)
    for batch in batches:
        tensors = session.run(None, {graph.inputs[0].name: batch})
        for histogram, tensor in zip(histograms.values(), tensors, strict=True):
            by_sign = np.bincount(tensor.view(np.uint16).ravel(), minlength=1 << 16).reshape(2, -1)
            histogram += by_sign.sum(0)[: len(histogram)]
    return histograms


def clipping_point(histogram: Histogram, method: CalibrationMethod) -> float:
    """The magnitude that becomes 127."""
    below = np.cumsum(histogram)
    share = PERCENTILE / 100 if method == "percentile" else 1
    peak = float(MAGNITUDES[np.searchsorted(below, share * below[-1])])
    return _least_divergent(histogram, peak) if method == "entropy" and peak else peak


def _least_divergent(histogram: Histogram, peak: float) -> float:
    """The clipping point at which INT8 changes the distribution least, by KL divergence."""
    # Zeros are exact at any scale, and after a ReLU they would swamp the rest.
    counts = np.histogram(MAGNITUDES[1:], ENTROPY_BINS, (0, peak), weights=histogram[1:])[0]

    def divergence(bins: int) -> float:
        clipped = counts[:bins].astype(np.float64)
        clipped[-1] += counts[bins:].sum()
        used = clipped > 0
        level = (np.arange(bins) * LEVELS // bins)[used]
        # Each level's own count, without what was clipped, is spread evenly over its bins.
        spread = np.bincount(level, counts[:bins][used])[level] / np.bincount(level)[level]
        rounded = np.maximum(spread, 1e-3)
        p, q = clipped[used] / clipped.sum(), rounded / rounded.sum()
        return float(np.sum(p * np.log(p / q)))

    return peak * min(range(ENTROPY_BINS, LEVELS - 1, -16), key=divergence) / ENTROPY_BINS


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
