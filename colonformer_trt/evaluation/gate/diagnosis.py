"""Naming the first layers at which a bundle's graph leaves its reference's, with Polygraphy."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import polygraphy.config
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.comparator import IterationResult, SnrCompareFunc
from polygraphy.exception import PolygraphyException
from polygraphy.logger import G_LOGGER

from colonformer_trt.core.bundle import ENGINE, GRAPH
from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.manifest import INPUT_NAME, Precision
from colonformer_trt.core.progress import progress
from colonformer_trt.data.pixels import fill_batch
from colonformer_trt.engine.builder import build_engine
from colonformer_trt.engine.targets import Target
from colonformer_trt.evaluation.gate.results import Diagnosis, Divergence, Verification
from colonformer_trt.graph.editing import new_cast, serialize
from colonformer_trt.graph.half import FLOAT, widen
from colonformer_trt.graph.names import module_of
from colonformer_trt.graph.session import cpu_session
from colonformer_trt.runtime.tensorrt_backend import library_for

LAYERS_NAMED = 5
# The error that a layer's output may carry, as a share of the reference's root mean square.
TOLERANCES: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.02, "int8": 0.3}
_VALUES_AT_ONCE = 2**26


def first_divergences(result: Verification, reference: ir.Model) -> Diagnosis:
    """Run both graphs on the gate's worst frame. `reference` must take the same input."""
    bundle, manifest = result.bundle, result.bundle.manifest
    model, batch = ir.load(bundle.path / GRAPH), manifest.contract.batch
    frames = fill_batch([frame.graph_input for frame in result.worst[:batch]], batch)
    target, ran = None, result.ran
    if result.check.engine_sha256:
        target = Target.at_hand(library_for(bundle))
        ran = f"a second {target.library} engine, built to show them,"
    layers, tolerance = _layer_outputs(reference, model), TOLERANCES[manifest.precision]
    compare = SnrCompareFunc(snr_threshold=-20 * math.log10(tolerance))
    compared = 0

    def divergences() -> Iterator[Divergence]:
        nonlocal compared
        for group in _groups(layers):
            names = [str(value.name) for value in group]
            expected = _run_on_cpu(_probed(reference, names), frames)
            probed = _probed(model, names)
            found = _run_engine(probed, frames, target) if target else _run_on_cpu(probed, frames)
            for value, name in zip(group, map(_probe_name, names), strict=True):
                compared += 1
                pair = [IterationResult({name: outputs[name]}) for outputs in (expected, found)]
                outcome, finite = compare(*pair)[name], bool(np.isfinite(found[name]).all())
                if not (finite and outcome):
                    error = 10 ** (-float(outcome.snr) / 20) if finite else math.inf
                    largest = float(np.abs(expected[name]).max())
                    yield Divergence(_layer_name(value), error, largest, finite)

    # Polygraphy would print several lines for every layer.
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL), np.errstate(all="ignore"):
        try:
            with progress("Comparing layers with Polygraphy"):
                first = list(islice(divergences(), LAYERS_NAMED))
        except (PolygraphyException, OSError) as error:
            raise CtrtError(f"Polygraphy failed: {error}") from None
    return Diagnosis(result.worst[0].name, ran, tolerance, compared, first)


def _layer_outputs(reference: ir.Model, model: ir.Model) -> list[ir.Value]:
    """What each of the reference's modules hands on, if the other graph has it too."""
    shapes = {value.name: value.shape for node in model.graph for value in node.outputs}
    return [
        value
        for node in reference.graph
        for value in node.outputs
        if value.dtype == FLOAT
        and value.shape is not None
        and shapes.get(value.name) == value.shape
        and (
            value.is_graph_output()
            or any(module_of(user) != module_of(node) for user in value.consumers())
        )
    ]


def _layer_name(value: ir.Value) -> str:
    producer = value.producer()
    assert producer is not None
    return str(producer.name)


def _groups(layers: Sequence[ir.Value]) -> Iterator[list[ir.Value]]:
    """All the outputs of a large model or batch would not fit in memory together."""
    group: list[ir.Value] = []
    size = 0
    for value in layers:
        assert value.shape is not None
        group.append(value)
        if (size := size + math.prod(value.shape.numpy())) >= _VALUES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _probe_name(name: str) -> str:
    return f"{name}/probe:0"


def _probed(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """A copy whose only outputs are the named tensors, as FP32."""
    model = model.clone()
    graph, wanted = model.graph, set(names)
    graph.outputs.clear()
    for node in list(graph):
        for value in node.outputs:
            if value.name in wanted:
                node.append(probe := new_cast(value, FLOAT, f"{value.name}/probe"))
                graph.outputs.extend(probe.outputs)
    return RemoveUnusedNodesPass()(model).model


def _run_on_cpu(model: ir.Model, frames: NDArray[np.uint8]) -> dict[str, Any]:
    session = cpu_session(serialize(widen(model, rounding=True)), as_written=True)
    with OnnxrtRunner(session) as runner:
        return runner.infer({INPUT_NAME: frames})


def _run_engine(model: ir.Model, frames: NDArray[np.uint8], target: Target) -> dict[str, Any]:
    library = target.library
    # Polygraphy picks its TensorRT when this backend is first imported.
    polygraphy.config.USE_TENSORRT_RTX = library.name == "tensorrt_rtx"
    from polygraphy.backend.trt import TrtRunner

    with tempfile.TemporaryDirectory() as folder:
        graph, plan = Path(folder, GRAPH), Path(folder, ENGINE)
        graph.write_bytes(serialize(model))
        build_engine(graph, plan, target)
        runtime = library.api.Runtime(library.logger)
        with TrtRunner(lambda: runtime.deserialize_cuda_engine(plan.read_bytes())) as runner:
            # The runner frees its buffers when it closes.
            outputs = runner.infer({INPUT_NAME: frames})
            return {name: np.array(output) for name, output in outputs.items()}
