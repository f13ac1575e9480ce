"""The one loader: a bundle, a checkpoint, a packaged model or a network."""

import importlib.util
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

from colonformer_trt.core.bundle import ENGINE, GRAPH, MANIFEST, Bundle
from colonformer_trt.core.errors import CheckFailed, CtrtError, InputError, warn
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.options import choose
from colonformer_trt.core.packaged import DEFAULT_MODEL, packaged_weights
from colonformer_trt.core.variants import RUN_CHECKPOINT, WeightsInfo
from colonformer_trt.engine.cuda import current_gpu, why_no_gpu
from colonformer_trt.runtime.backend import Backend, BackendName
from colonformer_trt.runtime.known_answer import run_known_answer
from colonformer_trt.runtime.tensorrt_backend import TensorRTBackend

if TYPE_CHECKING:
    from colonformer_trt.model.checkpoint import Checkpoint
    from colonformer_trt.model.network import ColonFormer

# A bundle's folder, a checkpoint file, a packaged name or a live network.
Model: TypeAlias = Union[Path, str, "ColonFormer"]


class Loaded(NamedTuple):
    backend: Backend
    weights: WeightsInfo
    bundle: Bundle | None = None
    sha256: str | None = None  # of the checkpoint, or of the bundle's graph
    trained_on: frozenset[str] = frozenset()  # known only for a checkpoint


def listed_models(given: Model | Iterable[Model]) -> list[Model]:
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]


def model_name(model: Model) -> str:
    if isinstance(model, str | os.PathLike):
        return str(model)
    if not hasattr(model, "architecture"):
        raise InputError(
            f"A model is a path, a packaged name or a ColonFormer, not a {type(model).__name__}."
        )
    return f"ColonFormer-{model.architecture}"


def locate_model(model: Model | None) -> "Path | ColonFormer":
    """A folder is a bundle, and a file is a checkpoint. A live network is returned as it is."""
    name = DEFAULT_MODEL if model is None else model_name(model)
    if not (model is None or isinstance(model, str | os.PathLike)):
        return model
    path = Path(name)
    is_local = model is not None and (path.is_file() or (path / MANIFEST).exists())
    if not is_local and (packaged := packaged_weights(name)):
        return packaged
    if not path.exists():
        raise InputError(
            f"There is no model at {name}. Give a bundle's folder, a checkpoint file, "
            "or the name of a packaged model: D or XXS."
        )
    if path.name in (GRAPH, ENGINE, MANIFEST) and (path.parent / MANIFEST).exists():
        raise InputError(f"{path} is one file of a bundle. Give the folder: {path.parent}")
    if not is_local and (checkpoint := path / RUN_CHECKPOINT).is_file():
        raise InputError(f"{path} is a training run's folder. Give its checkpoint: {checkpoint}")
    return path


def bundle_folder(model: Model | None) -> Path | None:
    """None for a checkpoint or a live network."""
    found = locate_model(model)
    return found if isinstance(found, Path) and found.is_dir() else None


def open_checkpoint(model: Model | None) -> "Checkpoint":
    found = locate_model(model)
    require_torch(f"The checkpoint {model_name(found)}")
    from colonformer_trt.model.checkpoint import load_checkpoint

    return load_checkpoint(found)


def require_torch(what: object) -> None:
    if not importlib.util.find_spec("torch"):
        raise InputError(
            f"{what} needs PyTorch, which is not installed. Make a bundle with ctrt-export on "
            "a machine that has it, and use the bundle here."
        )


def load_model(
    model: Model | None,
    backend: str = "auto",
    *,
    size: Size | None = None,
    timing_only: bool = False,
) -> Loaded:
    backend = choose("backend", backend, BackendName)
    if path := bundle_folder(model):
        bundle = Bundle.open(path)
        manifest = bundle.manifest
        _check_trained(manifest.weights, path, timing_only)
        if not timing_only:
            bundle.refuse_if_barred()
        if size not in (None, manifest.contract.network_size):
            raise InputError(f"{path} runs at {manifest.contract.network_size} only, not {size}.")
        return Loaded(open_bundle(bundle, backend), manifest.weights, bundle, manifest.files[GRAPH])
    name = model_name(locate_model(model))
    if backend not in ("auto", "torch", "compile"):
        raise InputError(f"{backend} runs bundles, and {name} is not one. Use ctrt-export first.")
    checkpoint = open_checkpoint(model)
    _check_trained(checkpoint.info, name, timing_only)
    from colonformer_trt.runtime.torch_backend import torch_backend

    running = torch_backend(
        checkpoint, make_contract(checkpoint.info, size), compile=backend == "compile"
    )
    return Loaded(running, checkpoint.info, None, checkpoint.sha256, checkpoint.network.trained_on)


def runs_engine(bundle: Bundle, backend: str = "auto") -> bool:
    """With "auto", running on the CPU where a GPU is expected gives a warning or an error."""
    if backend != "auto":
        return backend == "tensorrt"
    if not (engine := bundle.manifest.engine):
        with suppress(CtrtError):  # a broken driver is no reason to refuse the CPU
            if current_gpu():
                cure = bundle.build_command
                warn(f"{bundle.path} has no engine, so it runs on the CPU. Run: {cure}")
        return False
    if current_gpu():
        return True
    if engine.built_on:
        raise InputError(
            f"The engine of {bundle.path} was built on a GPU ({engine.built_on}), but "
            f"{why_no_gpu()}. To run on the CPU, ask for the backend onnxruntime "
            "(in ctrt-bench, --cpu)."
        )
    warn(f"{bundle.path} has an engine, but {why_no_gpu()}: it runs on the CPU.")
    return False


def open_bundle(bundle: Bundle, backend: str = "auto") -> Backend:
    """Start a bundle and run its known-answer test. There is no fallback to the CPU."""
    if backend in ("torch", "compile"):
        raise InputError(f"{backend} runs checkpoints, and {bundle.path} is a bundle.")
    running: Backend
    if runs_engine(bundle, backend):
        running = TensorRTBackend(bundle)
        cure = f"Do not use it. Build it again, or with another TensorRT: {bundle.build_command}"
    else:
        from colonformer_trt.runtime.onnx_backend import OnnxBackend

        running = OnnxBackend(bundle.path / GRAPH, bundle.manifest.contract)
        cure = "Try another ONNX Runtime version, or export again with ctrt-export."
    if fault := run_known_answer(running, bundle).fault:
        running.close()
        raise CheckFailed(f"{running.description} fails the known-answer test: {fault}.\n{cure}")
    return running


def _check_trained(weights: WeightsInfo, name: object, timing_only: bool) -> None:
    if not weights.trained and not timing_only:
        raise InputError(
            f"{name} has untrained weights: it is for timing only, and its masks mean nothing. "
            "Export again with --checkpoint, or train with ctrt-train."
        )
