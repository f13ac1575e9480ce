"""What is to be measured: models, a suite's models, and the baselines that share their weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from colonformer_trt.bench.results import Baseline, Route
from colonformer_trt.core.bundle import Bundle
from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import sha256
from colonformer_trt.core.manifest import Contract, Cost, EngineLibrary, Precision, make_contract
from colonformer_trt.core.options import Record
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.core.text import storable
from colonformer_trt.core.variants import Variant, WeightsInfo
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.engine.cuda import current_gpu
from colonformer_trt.export.profile import Profile
from colonformer_trt.runtime.loader import (
    Model,
    bundle_folder,
    locate_model,
    model_name,
    open_checkpoint,
    require_torch,
    runs_engine,
)

if TYPE_CHECKING:
    from colonformer_trt.model.checkpoint import Checkpoint


class Models(Record, frozen=True):
    """Every combination of the lists. docs/benchmarks.md describes each key."""

    variants: Annotated[tuple[Variant, ...], Meta(min_length=1)]
    precisions: tuple[Precision, ...] = ("fp32",)
    pytorch: bool = False
    compiled: bool = False
    batches: Annotated[tuple[int, ...], Meta(min_length=1)] = (1,)
    baselines: tuple[Baseline, ...] = ()
    checkpoint: str | None = None
    size: int | str | None = None
    frame: str | None = None
    pixel_format: str | None = None
    color: str | None = None
    crop: str | None = None
    interlaced: bool = False

    def __post_init__(self) -> None:
        if not self.precisions and not self.pytorch and not self.compiled:
            raise InputError("Give at least one precision, or set pytorch = true.")

    @property
    def export_options(self) -> dict[str, Any]:
        keys = "size", "frame", "pixel_format", "color", "crop", "interlaced"
        return {key: getattr(self, key) for key in keys}


class Suite(Record, frozen=True):
    models: Annotated[tuple[Models, ...], Meta(min_length=1)]
    device: Literal["auto", "cpu", "gpu"] = "auto"
    seconds: float | None = None
    paced: float | None = None


@dataclass(frozen=True)
class Case:
    """One row of the results."""

    name: str
    route: Route
    info: WeightsInfo
    sha256: str | None  # the checkpoint's; None for seeded untrained weights
    contract: Contract
    cost: Cost
    on_gpu: bool
    precision: Precision = "fp32"  # a checkpoint chooses its own when it is loaded
    checkpoint: Path | None = None
    folder: Path | None = None  # the bundle or stock export, once there is one
    export_options: dict[str, Any] = field(default_factory=dict)  # for a suite's bundle
    compiled: bool = False  # a checkpoint on the backend "compile"
    library: EngineLibrary | None = None  # by default, the preferred one
    baselines: tuple[Baseline, ...] = ()

    @property
    def task(self) -> tuple[object, ...]:
        """Cases with the same task must give the same masks."""
        return self.info.architecture, self.sha256, self.contract, self.on_gpu

    @property
    def task_name(self) -> str:
        contract, parts = self.contract, [str(self.info.architecture)]
        if contract.network_size != self.info.size:
            parts.append(f"at {contract.network_size}")
        if contract.fixed_frame:
            parts.append(f"{contract.frame.size} {contract.frame.pixel_format}")
        if contract.frame.interlaced:
            parts.append("interlaced")
        if contract.batch > 1:
            parts.append(f"batch {contract.batch}")
        return " ".join(parts)

    def load_checkpoint(self) -> "Checkpoint":
        from colonformer_trt.model.checkpoint import untrained_checkpoint

        if self.checkpoint:
            return open_checkpoint(self.checkpoint)
        return untrained_checkpoint(self.info.architecture)


def checkpoint_file(model: Model, scratch: Path) -> tuple[str, Path]:
    """Its hash, and a file for workers to read. A live network is saved as `scratch`."""
    found = locate_model(model)
    if isinstance(found, Path):
        return (sha256(found) if found.is_file() else ""), found
    checkpoint = open_checkpoint(found)
    checkpoint.network.save(scratch)
    return str(checkpoint.sha256), scratch


def model_cases(model: Model, batches: Sequence[int], gpu: bool, scratch: Path) -> list[Case]:
    name = model_name(model)
    if folder := bundle_folder(model):
        bundle = Bundle.open(folder)
        manifest, on_gpu = bundle.manifest, gpu and runs_engine(bundle)
        facts = manifest.weights, manifest.checkpoint_sha256, manifest.contract, manifest.cost
        case = Case(name, "bundle", *facts, on_gpu, manifest.precision, folder=folder)
        return [replace(case, library=manifest.engine.library) if manifest.engine else case]
    checkpoint, file = open_checkpoint(model), checkpoint_file(model, scratch)[1]
    return [
        replace(
            _checkpoint_case(checkpoint, file, make_contract(checkpoint.info, batch=batch), gpu),
            name=f"{name}, batch {batch}" if batch > 1 else name,
        )
        for batch in batches
    ]


def suite_cases(suite: Suite, gpu: bool) -> Iterator[Case]:
    require_torch("A suite")
    gpu = gpu and suite.device != "cpu" and bool(current_gpu())
    if suite.device == "gpu" and not gpu:
        raise InputError("This suite is for a CUDA device, and none is in use.")
    from colonformer_trt.export.weights import find_weights

    for models in suite.models:
        for variant in models.variants:
            checkpoint, file, _ = find_weights(models.checkpoint, variant=variant)
            threshold = timing_threshold(checkpoint, Profile.load(size=models.size))
            for batch in models.batches:
                options = models.export_options | {"batch": batch, "threshold": threshold}
                contract = Profile.load(None, **options).contract(checkpoint.info)
                case = _checkpoint_case(checkpoint, file, contract, gpu)
                case = replace(case, baselines=models.baselines)
                bundle = replace(case, route="bundle", on_gpu=gpu, export_options=options)
                for precision in models.precisions:
                    name = f"{case.task_name}, {precision.upper()} bundle"
                    yield replace(bundle, name=name, precision=precision)
                if models.pytorch:
                    yield replace(case, name=f"{case.task_name}, checkpoint")
                if models.compiled:
                    yield replace(
                        case, name=f"{case.task_name}, compiled checkpoint", compiled=True
                    )


def timing_threshold(checkpoint: "Checkpoint", settings: Profile) -> float:
    """Untrained weights get one that marks half a frame, as empty masks cost less."""
    import torch

    if checkpoint.info.trained:
        return 0.5
    picture = synthetic_scene(settings.contract(checkpoint.info).network_size, 0)[0]
    with torch.inference_mode():
        logits = checkpoint.network(torch.from_numpy(picture).permute(2, 0, 1)[None] / 255)[-1]
    return float(logits.median().sigmoid().clamp(1e-4, 1 - 1e-4))


def with_baselines(models: Sequence[Case], checkpoints: Mapping[str, Path]) -> list[Case]:
    """The models, then each baseline once, all with unique names."""
    files = dict(checkpoints)
    files |= {case.sha256: case.checkpoint for case in models if case.sha256 and case.checkpoint}
    baselines: dict[object, Case] = {}
    for model in models:
        for case in _baselines_of(model, files):
            baselines.setdefault((case.task, case.route, case.precision), case)
    named: dict[str, Case] = {}
    for case in (*models, *baselines.values()):
        names = (storable(f"{case.name} ({n})" if n > 1 else case.name) for n in count(1))
        name = next(each for each in names if each not in named)
        named[name] = replace(case, name=name)
    return list(named.values())


def _checkpoint_case(
    checkpoint: "Checkpoint", file: Path | None, contract: Contract, gpu: bool
) -> Case:
    import torch

    from colonformer_trt.model.cost import plain_cost

    info, on_gpu = checkpoint.info, gpu and bool(current_gpu()) and torch.cuda.is_available()
    plain = plain_cost(info.architecture, contract.network_size)
    cost = Cost(*plain, graph_macs=plain.macs)
    return Case("", "checkpoint", info, checkpoint.sha256, contract, cost, on_gpu, checkpoint=file)


def _baselines_of(model: Case, files: Mapping[str, Path]) -> Iterator[Case]:
    if not model.baselines:
        return
    require_torch("--baselines")
    file = files.get(model.sha256) if model.sha256 else None
    if model.sha256 and not file:
        file = packaged_weights(str(model.info.architecture))
        if not file or sha256(file) != model.sha256:
            others = "; none of those given has it" if files else ""
            raise InputError(
                f"Baselines need the checkpoint that {model.name} was exported from, whose SHA-256 "
                f"begins {model.sha256[:12]}{others}. Name it with --checkpoint."
            )
    stock = "stock TensorRT" if model.on_gpu else "stock ONNX"
    titles = {"eager": "eager PyTorch", "compile": "torch.compile", "stock": stock}
    precisions: list[Precision] = ["fp32", "fp16"] if model.on_gpu else ["fp32"]
    for route, precision in product(model.baselines, precisions):
        if route == "eager" or precision == precisions[-1]:
            name = f"{model.task_name}, {titles[route]} {precision.upper()}"
            yield replace(
                model, name=name, route=route, precision=precision, checkpoint=file, folder=None
            )
