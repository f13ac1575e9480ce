"""A suite: models that the benchmark makes for itself, described in TOML."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Annotated, Any, Literal

from msgspec import Meta

from colonformer_trt.bench.entries import Entry, Weights, task_name, torch_has_gpu
from colonformer_trt.bench.process import Process, child_environment
from colonformer_trt.bench.results import Baseline
from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import Precision
from colonformer_trt.core.options import Record
from colonformer_trt.core.variants import Variant
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.engine.cuda import current_gpu
from colonformer_trt.runtime.loader import require_torch


class Models(Record, frozen=True):
    """Every combination of the lists. docs/benchmarks.md describes each key."""

    variants: Annotated[tuple[Variant, ...], Meta(min_length=1)]
    precisions: tuple[Precision, ...] = ("fp32",)
    pytorch: bool = False
    batches: Annotated[tuple[int, ...], Meta(min_length=1)] = (1,)
    baselines: tuple[Baseline, ...] = ()
    checkpoint: str | None = None
    size: int | str | None = None
    frame: str | None = None
    pixel_format: str | None = None
    color: str | None = None
    crop: str | None = None

    def __post_init__(self) -> None:
        if not self.precisions and not self.pytorch:
            raise InputError("Give at least one precision, or set pytorch = true.")

    @property
    def export_options(self) -> dict[str, Any]:
        keys = "size", "frame", "pixel_format", "color", "crop"
        return {key: getattr(self, key) for key in keys}


class Suite(Record, frozen=True):
    models: Annotated[tuple[Models, ...], Meta(min_length=1)]
    device: Literal["auto", "cpu", "gpu"] = "auto"
    seconds: float | None = None
    paced: float | None = None


def suite_entries(suite: Suite, *, gpu: bool, jobs: int) -> list[Entry]:
    require_torch("A suite")
    on_gpu = gpu and suite.device != "cpu" and bool(current_gpu())
    if suite.device == "gpu" and not on_gpu:
        raise InputError("This suite is for a CUDA device, and none is in use.")

    def plan(variant: Variant) -> dict[int, list[Entry]]:
        with Process(child_environment(1, gpu=on_gpu)) as process:
            return process.call(_variant_entries, suite, variant, on_gpu)

    variants = list(dict.fromkeys(each for models in suite.models for each in models.variants))
    with ThreadPoolExecutor(jobs) as pool:
        planned = dict(zip(variants, pool.map(plan, variants), strict=True))
    return [
        entry
        for index, models in enumerate(suite.models)
        for variant in models.variants
        for entry in planned[variant][index]
    ]


def _variant_entries(suite: Suite, variant: Variant, on_gpu: bool) -> dict[int, list[Entry]]:
    """By the position of each table that names the variant."""
    from colonformer_trt.export.profile import Profile

    prepared: dict[tuple[str | None, object], tuple[Weights, float]] = {}
    entries: dict[int, list[Entry]] = {}
    for index, models in enumerate(suite.models):
        if variant not in models.variants:
            continue
        source = models.checkpoint, models.size
        if source not in prepared:
            prepared[source] = weights_and_threshold(variant, *source)
        weights, threshold = prepared[source]
        entries[index] = []
        forms: list[Precision | None] = [*models.precisions, *[None] * models.pytorch]
        for batch, precision in product(models.batches, forms):
            options = models.export_options | {"batch": batch, "threshold": threshold}
            contract = Profile.load(None, **options).contract(weights.info)
            entry = Entry(
                f"{task_name(weights.info, contract)}, "
                + (f"{precision.upper()} bundle" if precision else "checkpoint"),
                "bundle" if precision else "checkpoint",
                weights,
                contract,
                on_gpu and (bool(precision) or torch_has_gpu()),
                precision or "fp32",
                export_options=options if precision else None,
                baselines=models.baselines,
            )
            entries[index].append(entry)
    return entries


def weights_and_threshold(
    variant: Variant, checkpoint: str | None, size: int | str | None
) -> tuple[Weights, float]:
    """Untrained weights get a threshold that marks half a frame, as empty masks cost less."""
    import torch

    from colonformer_trt.export.profile import Profile
    from colonformer_trt.export.weights import find_weights

    found = find_weights(checkpoint, variant=variant)
    network, info = found.checkpoint.network, found.checkpoint.info
    shape: Size = Profile.load(size=size).contract(info).network_size
    weights = Weights.of(found.checkpoint, found.path, shape)
    if info.trained:
        return weights, 0.5
    with torch.inference_mode():
        image = torch.from_numpy(synthetic_scene(shape, 0)[0]).permute(2, 0, 1)[None] / 255
        return weights, float(network(image)[-1].median().sigmoid().clamp(1e-4, 1 - 1e-4))
