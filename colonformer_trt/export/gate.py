"""Diagnosing a failed gate: the first layers at which a bundle's graph leaves its reference's.

It lies above the gate itself because a checkpoint's graph must first be exported.
"""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from colonformer_trt.core.bundle import ENGINE, GRAPH, Bundle
from colonformer_trt.core.errors import CtrtError, InputError
from colonformer_trt.core.manifest import INPUT_NAME, Contract, Precision, Tensor
from colonformer_trt.core.progress import progress
from colonformer_trt.data.pixels import fill_batch
from colonformer_trt.engine.builder import build_engine
from colonformer_trt.engine.targets import Target
from colonformer_trt.evaluation.gate.verification import Diagnosis, Divergence, Verification
from colonformer_trt.graph.editing import new_cast, serialize
from colonformer_trt.graph.half import FLOAT, widen
from colonformer_trt.graph.names import module_of
from colonformer_trt.graph.session import cpu_session
from colonformer_trt.runtime.loader import Model, bundle_folder, open_checkpoint
from colonformer_trt.runtime.tensorrt_backend import EngineBackend, library_for

LAYERS_NAMED = 5
# The error that a layer's output may carry, as a share of the reference's root mean square.
TOLERANCES: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.02, "int8": 0.3}
_VALUES_AT_ONCE = 2**26


def diagnose(result: Verification, reference: Model) -> Verification:
    """Add the first layers that diverge to a failed result. Any other is returned as it is.

    If no diagnosis can be made, a caveat says why, and the verdict is not lost.

    Args:
        result: What `verify` returned.
        reference: The reference that `verify` was given. A bundle needs no torch.
    """
    if result.verdict != "failed":
        return result
    try:
        graph = _reference_graph(reference, result.bundle.manifest.contract)
        return replace(result, diagnosis=_first_divergences(result, graph))
    except CtrtError as error:
        return replace(result, caveats=[*result.caveats, f"No diagnosis. {error}"])


def _reference_graph(reference: Model, contract: Contract) -> ir.Model:
    """Every export names its tensors alike, which is what lets two graphs be lined up."""
    if folder := bundle_folder(reference):
        other = Bundle.open(folder, check_engine=False).manifest.contract
        if (other.frame, other.batch) != (contract.frame, contract.batch):
            raise InputError("It needs the checkpoint, or a bundle of the same frame and batch.")
        return ir.load(folder / GRAPH)
    checkpoint = open_checkpoint(reference)
    from colonformer_trt.export.trace import trace

    with progress("Exporting the reference's graph"):
        return trace(checkpoint, contract)


def _first_divergences(result: Verification, reference: ir.Model) -> Diagnosis:
    """Run both graphs on the gate's worst frame. `reference` must take the same input."""
    bundle, manifest = result.bundle, result.bundle.manifest
    model, batch = ir.load(bundle.path / GRAPH), manifest.contract.batch
    frames = fill_batch([frame.graph_input for frame in result.worst[:batch]], batch)
    on_engine, ran = bool(result.check.engine_sha256), result.ran
    if on_engine:
        ran = f"a second {library_for(bundle)} engine, built to show them,"
    layers, tolerance = _layer_outputs(reference, model), TOLERANCES[manifest.precision]
    compared = 0

    def divergences() -> Iterator[Divergence]:
        nonlocal compared
        for group in _groups(layers):
            names = [str(value.name) for value in group]
            wanted = _run_on_cpu(_probed(reference, names), frames)
            probed = _probed(model, names)
            got = _run_engine(probed, frames, bundle) if on_engine else _run_on_cpu(probed, frames)
            for value, name in zip(group, map(_probe_name, names), strict=True):
                compared += 1
                expected, finite = wanted[name], bool(np.isfinite(got[name]).all())
                error = _relative_error(expected, got[name]) if finite else math.inf
                if error > tolerance:
                    largest = float(np.abs(expected).max())
                    yield Divergence(_layer_name(value), error, largest, finite)

    with progress("Comparing layers"):
        first = list(islice(divergences(), LAYERS_NAMED))
    return Diagnosis(result.worst[0].name, ran, tolerance, compared, first)


def _relative_error(expected: NDArray[Any], found: NDArray[Any]) -> float:
    expected = expected.astype(np.float64)
    error, size = (float(np.linalg.norm(each.ravel())) for each in (found - expected, expected))
    return error / max(size, float(np.finfo(np.float32).tiny))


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
    """A copy with the named tensors, as FP32, after its own outputs."""
    model = model.clone()
    graph, wanted = model.graph, set(names)
    for node in list(graph):
        for value in node.outputs:
            if value.name in wanted:
                node.append(probe := new_cast(value, FLOAT, f"{value.name}/probe"))
                graph.outputs.extend(probe.outputs)
    return model


def _run_on_cpu(model: ir.Model, frames: NDArray[np.uint8]) -> dict[str, Any]:
    session = cpu_session(serialize(widen(model, rounding=True)), as_written=True)
    names = [str(value.name) for value in model.graph.outputs]
    return dict(zip(names, session.run(names, {INPUT_NAME: frames}), strict=True))


def _run_engine(model: ir.Model, frames: NDArray[np.uint8], bundle: Bundle) -> dict[str, Any]:
    library, contract = library_for(bundle), bundle.manifest.contract
    probes = [
        Tensor(str(value.name), "float32", value.shape.numpy())
        for value in model.graph.outputs[len(contract.outputs) :]
        if value.shape is not None
    ]
    with tempfile.TemporaryDirectory() as folder:
        graph, plan = Path(folder, GRAPH), Path(folder, ENGINE)
        graph.write_bytes(serialize(model))
        build_engine(graph, plan, Target.local(library))
        cure = "Try --backend onnxruntime."
        with closing(EngineBackend(plan, library, contract, cure, probes)) as engine:
            engine.submit(list(frames))()
            return engine.read_probes()
