"""Making the checked graph at each precision."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from colonformer_trt.core.manifest import Check, Contract, HalfPrecision, Quantization
from colonformer_trt.core.progress import progress, track
from colonformer_trt.data.footage import Samples
from colonformer_trt.data.pixels import encode_batches
from colonformer_trt.data.synthetic import probe_images
from colonformer_trt.evaluation.gate.limits import default_limits
from colonformer_trt.evaluation.gate.models import simulated_backend
from colonformer_trt.export.checks import Answer, PlainModel
from colonformer_trt.export.profile import Profile
from colonformer_trt.export.quantize import Quantizer
from colonformer_trt.export.trace import trace
from colonformer_trt.graph.calibration import measure_ranges
from colonformer_trt.graph.editing import serialize
from colonformer_trt.graph.half import HALF, to_half, unsafe_nodes
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.runtime.onnx_backend import OnnxBackend

RANGE_FRAMES = 32
COMPARED_FRAMES = 3


class Graph(NamedTuple):
    model: ir.Model
    known_answer: Answer
    checks: tuple[Check, ...]
    half: HalfPrecision | None = None
    int8: Quantization | None = None


def checked_graph(
    checkpoint: Checkpoint, contract: Contract, settings: Profile, samples: Samples | None
) -> Graph:
    """The graph at the profile's precision. Each precision is made from the one above."""
    # Scenes come first, and one for each slot, because the first batch is the known answer.
    probes = probe_images(contract.network_size, scenes=max(2, contract.batch))
    images = chain(probes, samples.spread(COMPARED_FRAMES) if samples else ())
    batches = track(encode_batches(images, contract), "Running the PyTorch model")
    plain = PlainModel(
        checkpoint, contract, batches, "real and synthetic" if samples else "synthetic"
    )
    fp32 = fp32_graph(plain)
    if settings.precision == "fp32":
        return fp32
    fp16 = fp16_graph(fp32, plain, samples.spread(RANGE_FRAMES) if samples else ())
    if settings.precision == "fp16":
        return fp16

    assert samples is not None
    limits = default_limits("int8") | settings.gate.given if checkpoint.info.trained else None
    quantizer = Quantizer(fp32.model, fp16.model, contract, samples)
    # DINOv2 depends on a few outlying channels, which one scale would clip or drown the rest in.
    is_d = checkpoint.info.architecture.variant == "D"
    method = settings.calib_method or ("smooth" if is_d else "percentile")
    model, int8, checks = quantizer.run(method, limits)
    # A made-up frame may clip, so its right answer is the INT8 graph's own.
    frames = fp32.known_answer.frames
    known = Answer(frames, simulated_backend(model, contract).submit(list(frames))().logits)
    return Graph(model, known, fp16.checks + checks, fp16.half, int8)


def fp32_graph(plain: PlainModel) -> Graph:
    with progress("Rewriting and exporting the model"):
        model = trace(plain.checkpoint, plain.contract)
    with progress("Checking the FP32 graph"):
        check = plain.compare(OnnxBackend(serialize(model), plain.contract), "fp32")
    return Graph(model, plain.answers[0], (check,))


def fp16_graph(fp32: Graph, plain: PlainModel, real_images: Iterable[NDArray[np.uint8]]) -> Graph:
    """Ranges are measured on the answers' frames and on `real_images`."""
    contract, answers, real_count = plain.contract, plain.answers, 0

    def batches() -> Iterable[NDArray[np.uint8]]:
        nonlocal real_count
        yield from (answer.frames for answer in answers)
        for batch in encode_batches(real_images, contract):
            real_count += len(batch)
            yield batch

    ranges = measure_ranges(fp32.model, track(batches(), "Measuring value ranges"))
    kept = unsafe_nodes(fp32.model, ranges)
    with progress("Checking the FP16 graph, with half-precision rounding"):
        model = to_half(fp32.model, set(kept))
        check = plain.compare(simulated_backend(model, contract), "fp16")
    halves = (value for node in model.graph for value in node.outputs if value.dtype == HALF)
    half = HalfPrecision(
        ranges_from="real" if real_count else "synthetic",
        frames=real_count + len(answers) * contract.batch,
        largest_value=max((ranges.get(str(value.name), 0.0) for value in halves), default=0.0),
        kept_for_range=tuple(kept),
    )
    return Graph(model, fp32.known_answer, (*fp32.checks, check), half)
