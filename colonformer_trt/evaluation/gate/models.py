"""Starting the two models that the gate compares."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import onnx_ir as ir

from colonformer_trt.core.bundle import GRAPH, Bundle
from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import Contract, Precision, make_contract
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.graph.editing import serialize
from colonformer_trt.graph.half import widen
from colonformer_trt.runtime.backend import Backend
from colonformer_trt.runtime.known_answer import run_known_answer
from colonformer_trt.runtime.loader import Model, bundle_folder, model_name, open_checkpoint
from colonformer_trt.runtime.onnx_backend import OnnxBackend
from colonformer_trt.runtime.tensorrt_backend import TensorRTBackend

if TYPE_CHECKING:
    from colonformer_trt.model.checkpoint import Checkpoint

BundleBackend = Literal["auto", "tensorrt", "onnxruntime"]


class Reference(NamedTuple):
    """What a bundle is judged by. It always runs on the CPU, apart from TensorRT."""

    backend: Backend
    name: str
    sha256: str | None  # of the checkpoint, or of the bundle's graph
    checkpoint_sha256: str | None
    precision: Precision = "fp32"
    # At the size that the weights were trained for: often `backend` itself.
    at_own_size: Backend | None = None


def start_bundle(bundle: Bundle, *, engine: bool) -> Backend:
    """With no known-answer test: the gate must be able to run a faulty bundle, to show why."""
    graph, manifest = bundle.path / GRAPH, bundle.manifest
    if engine:
        return TensorRTBackend(bundle)
    if manifest.precision == "fp32":
        return OnnxBackend(graph, manifest.contract)
    return simulated_backend(ir.load(graph), manifest.contract)


def open_reference(model: Model, contract: Contract) -> Reference:
    if folder := bundle_folder(model):
        return _bundle_reference(folder, contract)
    return checkpoint_reference(open_checkpoint(model), model_name(model), contract)


def checkpoint_reference(checkpoint: "Checkpoint", name: str, contract: Contract) -> Reference:
    """The network as it was trained: FP32, no rewrite, and one frame at a time."""
    from colonformer_trt.runtime.torch_backend import TorchBackend

    require_trained(checkpoint.info, name)
    frame = contract.frame if contract.fixed_frame else None

    def plain(size: Size) -> Backend:
        single = make_contract(checkpoint.info, size, frame, 1, contract.threshold)
        return TorchBackend(checkpoint, single, rewrite=False)

    backend, own_size = plain(contract.network_size), checkpoint.info.size
    at_own_size = backend if own_size == contract.network_size else plain(own_size)
    return Reference(backend, name, checkpoint.sha256, checkpoint.sha256, "fp32", at_own_size)


def _bundle_reference(path: Path, contract: Contract) -> Reference:
    bundle = Bundle.open(path, check_engine=False)
    manifest = bundle.manifest
    require_trained(manifest.weights, path)
    if (size := manifest.contract.network_size) != contract.network_size:
        raise InputError(
            f"The reference {path} runs at {size}, and the bundle at {contract.network_size}. "
            "Give the checkpoint, or a bundle of the same size."
        )
    backend = start_bundle(bundle, engine=False)
    if run_known_answer(backend, bundle).fault:
        raise CheckFailed(f"The reference {path} fails its own known-answer test. Export it again.")
    hashes = manifest.files[GRAPH], manifest.checkpoint_sha256
    at_own_size = backend if size == manifest.weights.size else None
    return Reference(backend, str(path), *hashes, manifest.precision, at_own_size)


def require_trained(weights: WeightsInfo, name: object) -> None:
    if not weights.trained:
        raise InputError(
            f"{name} has untrained weights, whose masks mean nothing, so the gate cannot judge it. "
            "Export with --checkpoint, or train with ctrt-train."
        )


def simulated_backend(model: ir.Model, contract: Contract) -> OnnxBackend:
    """On a CPU, with every FP16 tensor rounded, so that overflow shows as it would on a GPU."""
    backend = OnnxBackend(serialize(widen(model, rounding=True)), contract)
    backend.description = f"a CPU simulation in {backend.description.removesuffix(' on the CPU')}"
    return backend
