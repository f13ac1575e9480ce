"""`run_experiment`: many runs, scored and averaged."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import read_toml
from colonformer_trt.core.packaged import settings_file
from colonformer_trt.core.progress import note
from colonformer_trt.evaluation.evaluate import evaluate
from colonformer_trt.evaluation.protocols import Protocol
from colonformer_trt.training.data import TrainingData
from colonformer_trt.training.distributed import process_group
from colonformer_trt.training.experiment_report import Results, Scored, SettingResults
from colonformer_trt.training.folder import RunFolder
from colonformer_trt.training.plan import Experiment, Split, splits
from colonformer_trt.training.recipe import Recipe
from colonformer_trt.training.run import train
from colonformer_trt.training.start import starting_point

DEFAULT_FOLDER = Path("runs/experiments")


class _Job(NamedTuple):
    recipe: Recipe
    split: Split
    folder: RunFolder


def run_experiment(
    experiment: Experiment | Path | str,
    data: Path | str,
    recipe: Recipe | None = None,
    out: Path | str | None = None,
    *,
    name: str = "experiment",
    groups: Path | str | None = None,
    device: str = "auto",
) -> Results | None:
    """Train what is not yet trained, score every run, and write `<name>-results.json` and `.html`.

    `data` holds the folders that the experiment names. Experiments with the same `out` share
    the runs they have in common. Under torchrun, only rank zero gets the results.
    """
    if not isinstance(experiment, Experiment):
        file = settings_file("experiment", experiment)
        name, experiment = file.stem, read_toml(file, Experiment)
    recipe, folder = recipe or Recipe(), Path(out or DEFAULT_FOLDER)
    if experiment.by_video and not any(each.knows_videos for each in experiment.settings):
        raise InputError("Folds by video need a setting with video_starts or video_pattern.")
    plan = [
        _jobs(
            experiment,
            splits(each, Path(data), experiment.by_video, groups),
            recipe,
            folder / "+".join(Path(name).name for name in each.train),
        )
        for each in experiment.settings
    ]
    jobs = [job for own in plan for job in own]
    with process_group(device) as group:
        for job in jobs:
            TrainingData(job.split.train, job.recipe).batches(group.world_size)  # raises if too few
        if group.is_rank_zero:
            _check_starts(jobs, group.world_size)
        for number, job in enumerate(jobs, 1):
            if group.is_rank_zero:
                note(f"Run {number} of {len(jobs)}: {job.folder.path}")
            train(job.split.train, job.recipe, job.folder.path, resume=True, device=device)
    if not group.is_rank_zero:
        return None
    settings = [
        SettingResults(setting, [_score(job, experiment.protocol) for job in own])
        for setting, own in zip(experiment.settings, plan, strict=True)
    ]
    results = Results(experiment, recipe, settings, folder / f"{name}-results")
    results.write()
    return results


def _jobs(
    experiment: Experiment, parts: Sequence[Split], recipe: Recipe, folder: Path
) -> list[_Job]:
    return [
        _Job(
            recipe.changed(model=model, seed=seed),
            split,
            RunFolder(folder / str(model) / f"{split.name}-seed-{seed}".lstrip("-")),
        )
        for model in dict.fromkeys(experiment.models)
        for split in parts
        for seed in range(recipe.seed, recipe.seed + experiment.runs)
    ]


def _check_starts(jobs: Sequence[_Job], processes: int) -> None:
    """Meet a failed download or a clash with an earlier run now, not after hours of training."""
    fresh = set()
    for job in jobs:
        if earlier := job.folder.earlier_settings():
            job.folder.check_same_run(earlier, job.recipe, processes)
        else:
            fresh.add(replace(job.recipe, seed=0))
    for recipe in fresh:
        starting_point(recipe)


def _score(job: _Job, protocol: Protocol) -> Scored:
    [model] = evaluate(job.folder.model, job.split.test, protocol=protocol).models
    images = sum(len(each.samples) for each in job.split.train)
    return Scored(model, job.split.name, job.recipe.seed, images)
