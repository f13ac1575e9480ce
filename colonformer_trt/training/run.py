"""`train`: one run, from a data set to a checkpoint."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor

from colonformer_trt.core.environment import cpu_name, versions
from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.files import short_hash
from colonformer_trt.core.progress import note, progress
from colonformer_trt.core.text import counted, storable
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.model.checkpoint import FORMAT_VERSION, Checkpoint, save_checkpoint
from colonformer_trt.model.network import ColonFormer
from colonformer_trt.runtime.loader import Model, bundle_folder, open_checkpoint
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.training.batches import ImageStore, Teacher
from colonformer_trt.training.data import Sources, TrainingData
from colonformer_trt.training.distributed import ProcessGroup, process_group
from colonformer_trt.training.folder import RunFolder, Settings
from colonformer_trt.training.log import Epoch, write_log
from colonformer_trt.training.loop import Loop
from colonformer_trt.training.recipe import Recipe
from colonformer_trt.training.start import architecture_of, starting_point

SAVING_SHARE = 0.02  # of the run's time, at most
BEST = "best."  # before the names of the best weights so far, in the saved state


@dataclass(frozen=True)
class Run:
    """What `train` returns."""

    checkpoint: Path  # on rank zero's machine
    settings: Settings
    history: Sequence[Epoch]  # empty if the run had finished before
    is_rank_zero: bool

    @property
    def kept_epoch(self) -> int | None:
        """The best so far on the held-out images, or with none the last. 0 is the start."""
        if not self.history:
            return None
        scores = {0: self.settings.start.score} if self.settings.start else {}
        scores |= {row.epoch: row.validation_score for row in self.history}
        known = {epoch: score for epoch, score in scores.items() if score is not None}
        return max(known, key=known.__getitem__, default=len(self.history))

    @property
    def facts(self) -> list[tuple[str, object]]:
        settings, recipe = self.settings, self.settings.recipe
        facts: list[tuple[str, object]] = [
            ("Model", f"{settings.weights.architecture} at {settings.weights.size}"),
            ("Origin", settings.weights.origin),
            ("Licence", settings.weights.licence),
            ("Batch", recipe.batch * settings.processes),
            ("Hardware", settings.hardware),
        ]
        if settings.start:
            facts.append(("Start", settings.start))
        if self.history:
            last, kept = self.history[-1], self.kept_epoch
            facts.append(("Epoch", f"{last.epoch} of {recipe.epochs}, loss {last.loss:.4f}"))
            images = counted(len(settings.validation_images), "held-out image")
            if settings.validation_by_group:
                images += " of whole groups"
            if not kept:
                facts.append(("Kept", f"THE STARTING WEIGHTS: no epoch beat them on {images}"))
            elif scores := str(self.history[kept - 1].validation):
                facts += [("Kept", f"epoch {kept}"), ("Validation", f"{scores} on {images}")]
        return facts


def train(
    data: Sources,
    recipe: Recipe | Path | str | None = None,
    out: Path | str | None = None,
    *,
    variant: str | None = None,
    checkpoint: Model | None = None,
    teacher: Model | None = None,
    polyp_free: Sources = (),
    unlabelled: Sources = (),
    groups: Path | str | None = None,
    epochs: int | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    resume: bool = False,
    device: str = "auto",
) -> Run:
    """Train, and write `<out>/model.safetensors`. Under torchrun every process calls this.

    Args:
        data: One or several folders of images and masks.
        recipe: A Recipe, a file, or an installed one's name. The default is the paper's, or the
            one that suits the four arguments after `out`. Those and `epochs` override it.
        out: The run's folder. The default is `runs/<model>`.
        variant: "XXS", "XS", "S", "L", "XL", "XXL" or "D".
        checkpoint: Start from this file, packaged model or live network, which is left as it is.
        teacher: Learn from this model's probabilities too.
        polyp_free: Folders of frames with no polyp, which take a set share of each batch.
        unlabelled: Folders of frames for the teacher to label.
        groups: A CSV file of each image's patient. Validation then holds out whole patients.
        epochs: Passes over the data.
        on_epoch: Called on rank zero after each epoch, with its row of the log: `epoch`, `loss`,
            `learning_rate`, `seconds`, `validation_dice` and so on.
        resume: Continue an unfinished run in `out`, or return a finished one.
        device: "auto", "cuda" or "cpu".
    """
    (start, live_start), (taught_by, live_teacher) = (
        _name_and_copy(checkpoint),
        _name_and_copy(teacher),
    )
    recipe = (
        Recipe.choose(
            recipe,
            checkpoint=bool(start),
            variant=variant,
            teacher=bool(taught_by),
            polyp_free=bool(polyp_free),
        )
        .with_model(variant, None)
        .with_start(None, start, scratch=False)
        .changed(teacher=taught_by, epochs=epochs)
    )
    job = _Job(
        TrainingData(data, recipe, polyp_free, unlabelled, groups),
        recipe,
        RunFolder(Path(out or f"runs/{architecture_of(recipe, live_start)}")),
        live_start,
        teacher if live_teacher else recipe.teacher,
        on_epoch,
    )
    with process_group(device) as group:
        job.data.batches(group.world_size)  # raises if there are too few
        with job.folder.claim(resume) if group.is_rank_zero else nullcontext():
            try:
                return _train(job, group)
            except torch.OutOfMemoryError:
                raise InputError("The GPU ran out of memory. Use a smaller --batch.") from None


class _Job(NamedTuple):
    data: TrainingData
    recipe: Recipe
    folder: RunFolder
    live_start: Checkpoint | None
    teacher: Model | None
    on_epoch: Callable[[Epoch], object] | None


def _name_and_copy(model: Model | None) -> tuple[str | None, Checkpoint | None]:
    """What the recipe records: a path or, with a copy of it, a live network's hash."""
    if model is None or isinstance(model, Path | str):
        return str(model) if model else None, None
    copy = open_checkpoint(model)
    return f"the network {str(copy.sha256)[:12]}", copy


def _train(job: _Job, group: ProcessGroup) -> Run:
    data, recipe, folder = job.data, job.recipe, job.folder
    earlier, finished = group.broadcast(
        (folder.earlier_settings(), folder.model.exists()) if group.is_rank_zero else (None, False)
    )
    if earlier:
        folder.check_same_run(earlier, recipe, group.world_size)
        network, info = ColonFormer(earlier.weights.architecture), earlier.weights
    else:
        network, info = starting_point(recipe, job.live_start)
    with ExitStack() as stack:
        teacher = None
        if job.teacher:
            # A bundle's engine may be for a device.
            backend = "onnxruntime" if bundle_folder(job.teacher) else "auto"
            segment = stack.enter_context(Segmenter(job.teacher, backend))
            teacher = Teacher(segment, recipe.teacher_share)
        store = ImageStore(data, info.size, group, folder.path, teacher)
    if len(set(group.all_gather(store.sha256))) > 1:
        raise InputError("The processes read different images. Give each machine the same data.")
    if earlier and earlier.data_sha256 != store.sha256:
        raise InputError(
            f"{folder.path} holds a run on other images or masks, or with another teacher. "
            "Give the same as before, or choose another --out."
        )
    if earlier and earlier.validation_images != _held_out_names(data):
        raise InputError(
            f"{folder.path} holds a run that held out other images. "
            "Give the same --groups as before, or choose another --out."
        )
    settings = earlier or _describe(data, recipe, _taught(info, teacher), store, group)
    if finished:
        return Run(folder.model, settings, [], group.is_rank_zero)
    loop = Loop(network, settings.weights, recipe, data, store, group)
    history: list[Epoch] = []
    best: dict[str, Tensor] = {}
    if earlier:
        tensors, history = group.broadcast(folder.load_state() if group.is_rank_zero else ({}, []))
        loop.step.restore(tensors)
        best = {name: tensor.clone() for name, tensor in tensors.items() if name.startswith(BEST)}
        del tensors
    elif group.is_rank_zero:
        if recipe.start == "checkpoint" and len(data.validation):
            start = loop.result(final=False)
            settings, best = replace(settings, start=loop.validate(start)), _as_best(start)
        folder.begin(settings)
    run = Run(folder.model, settings, history, group.is_rank_zero)
    if group.is_rank_zero:
        _train_and_record(job, run, history, best, loop)
    else:
        for epoch in range(len(history), recipe.epochs):
            history.append(loop.run_epoch(epoch, lambda steps=1, detail="": None))
    return run


def _taught(info: WeightsInfo, teacher: Teacher | None) -> WeightsInfo:
    if not teacher:
        return info
    terms = "" if teacher.licence in info.licence else f"; teacher: {teacher.licence}"
    origin = f"{info.origin}, taught by {teacher.sha256[:12]}"
    return replace(info, origin=origin, licence=info.licence + terms)


def _describe(
    data: TrainingData, recipe: Recipe, info: WeightsInfo, store: ImageStore, group: ProcessGroup
) -> Settings:
    count = len(data.samples) - len(data.validation)
    # It travels in every bundle, so it names no folder: those are often named after patients.
    origin = (
        f"{counted(recipe.epochs, 'epoch')} on {count} images "
        f"(data {store.sha256[:12]}) with seed {recipe.seed}, from {info.origin}"
    )
    on_gpu = group.device.type == "cuda"
    return Settings(
        recipe=recipe,
        weights=replace(info, origin=origin),
        processes=group.world_size,
        data_sha256=store.sha256,
        training_images=count,
        validation_images=_held_out_names(data),
        validation_by_group=data.by_group,
        hardware=torch.cuda.get_device_name(group.device) if on_gpu else cpu_name(),
        tools=versions("torch"),
        version=FORMAT_VERSION,
    )


def _held_out_names(data: TrainingData) -> tuple[str, ...]:
    return tuple(storable(data.names[number]) for number in data.validation)


def _as_best(network: ColonFormer) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in network.state_dict(prefix=BEST).items()}


def _train_and_record(
    job: _Job, run: Run, history: list[Epoch], best: dict[str, Tensor], loop: Loop
) -> None:
    """Train, validate, keep the log and the state up to date, and write the result."""
    recipe, info, folder = run.settings.recipe, run.settings.weights, job.folder
    resumed = f", resuming after epoch {len(history)}" if history else ""
    precision = "mixed BF16" if loop.step.bf16 else "FP32"
    images = f"{run.settings.training_images} images"
    note(f"{info.architecture}, {images}, {precision} on {run.settings.hardware}{resumed}")
    next_save = 0.0
    with progress("Training", (recipe.epochs - len(history)) * loop.batches) as advance:
        while len(history) < recipe.epochs:
            row = loop.run_epoch(len(history), advance, _status(history, recipe))
            last, validates = row.epoch == recipe.epochs, loop.validates_after(row.epoch)
            if last or validates:
                network = loop.result(final=last)
            history.append(row.scored(loop.validate(network)) if validates else row)
            if (last or validates) and run.kept_epoch == row.epoch:
                best = _as_best(network)
            if not last and (began := time.monotonic()) >= next_save:
                folder.save_state(loop.step.state() | best, history)
                write_log(folder.path, history, run.facts)
                next_save = began + (time.monotonic() - began) / SAVING_SHARE
            if job.on_epoch and not last:
                job.on_epoch(history[-1])
    if not all(tensor.isfinite().all() for tensor in best.values()):
        raise CheckFailed("Training diverged in its last step. Use a lower learning rate.")
    network.load_state_dict({name.removeprefix(BEST): tensor for name, tensor in best.items()})
    if run.settings.version == 1:  # that origin names the user's folders
        info = replace(info, origin=f"a run on the data {run.settings.data_sha256[:12]}")
    if run.kept_epoch != recipe.epochs:
        info = replace(info, origin=f"epoch {run.kept_epoch} of {info.origin}")
    write_log(folder.path, history, run.facts)
    save_checkpoint(
        folder.model, network, info, half=recipe.store_fp16, trained_on=_images_seen(job)
    )
    folder.drop_state()
    if job.on_epoch:  # only now, so that an error in it cannot lose the finished run
        job.on_epoch(history[-1])


def _images_seen(job: _Job) -> set[str]:
    """Those whose labels it has learnt, in this run or before it."""
    data, recipe = job.data, job.recipe
    numbers = {*data.others.tolist(), *data.polyp_free.tolist()} - {*data.unlabelled.tolist()}
    seen = {short_hash(data.samples[number].image) for number in numbers}
    if recipe.start == "checkpoint":
        with suppress(InputError):  # a resumed run no longer needs that file
            seen |= (job.live_start or open_checkpoint(recipe.weights)).network.trained_on
    return seen


def _status(history: Sequence[Epoch], recipe: Recipe) -> str:
    parts = [f"epoch {len(history) + 1}/{recipe.epochs}"]
    if history:
        parts.append(f"previous loss {history[-1].loss:.3f}")
    scores = [text for row in history if (text := str(row.validation))]
    return ", ".join(parts + scores[-1:])
