"""Measuring tensors on a stream of frames: their ranges for FP16, and where INT8 clips them."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from colonformer_trt.core.manifest import CalibrationMethod
from colonformer_trt.graph.editing import new_cast, new_node, serialize
from colonformer_trt.graph.int8 import Peak
from colonformer_trt.graph.session import cpu_session

PERCENTILE = 99.999
LEVELS = 128  # the magnitudes that INT8 can hold
ENTROPY_BINS = 2048

# A histogram has one bin for each finite FP16 magnitude, so it needs no range in advance.
MAGNITUDES = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)

Histogram = NDArray[np.int64]


def measure_peaks(
    model: ir.Model,
    names: Collection[str],
    batches: Iterable[NDArray[np.uint8]],
    method: CalibrationMethod,
) -> dict[str, Peak]:
    """Where INT8 clips each named tensor, from one pass. Memory stays flat."""
    tensors = _magnitudes(model, names, batches)
    if method == "smooth":
        largest: dict[str, NDArray[np.uint16]] = {}
        for name, bins in tensors:
            top = bins.reshape(-1, bins.shape[-1]).max(0)
            largest[name] = np.maximum(largest.get(name, top), top)
        return {name: MAGNITUDES.take(bins, mode="clip") for name, bins in largest.items()}
    histograms = {name: np.zeros(len(MAGNITUDES), np.int64) for name in names}
    for name, bins in tensors:
        histograms[name] += np.bincount(bins.ravel(), minlength=len(MAGNITUDES))[: len(MAGNITUDES)]
    return {name: clipping_point(histogram, method) for name, histogram in histograms.items()}


def _magnitudes(
    model: ir.Model, names: Collection[str], batches: Iterable[NDArray[np.uint8]]
) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """Each named tensor of each batch, as places in MAGNITUDES."""
    probed = model.clone()
    graph, found = probed.graph, []
    graph.outputs.clear()
    for node in list(graph):
        for value in node.outputs:
            if value.name in names:
                node.append(cast := new_cast(value, ir.DataType.FLOAT16, f"{value.name}/probe"))
                graph.outputs.extend(cast.outputs)
                found.append(str(value.name))
    session = cpu_session(serialize(RemoveUnusedNodesPass()(probed).model), as_written=True)
    for batch in batches:
        tensors = session.run(None, {graph.inputs[0].name: batch})
        for name, tensor in zip(found, tensors, strict=True):
            yield name, tensor.view(np.uint16) & 0x7FFF  # without the sign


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
