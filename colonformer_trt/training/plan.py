"""What an experiment file holds, and the runs that it stands for."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, to_builtins
from msgspec.structs import replace

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.options import Record, convert
from colonformer_trt.core.variants import Architecture
from colonformer_trt.data.datasets import find_datasets
from colonformer_trt.data.groups import group_numbers, with_groups
from colonformer_trt.data.images import list_visible
from colonformer_trt.data.samples import DataSet, Sample
from colonformer_trt.evaluation.paper import paper_set_name
from colonformer_trt.evaluation.protocols import Protocol

MAX_RUNS = 100


class Setting(Record, frozen=True):
    """Folders to train on, and either folders to test on or a number of folds."""

    train: Annotated[tuple[str, ...], Meta(min_length=1)]
    test: tuple[str, ...] = ()
    folds: Annotated[int, Meta(ge=2, le=MAX_RUNS)] | None = None
    # Two ways to tell a frame's video from its name.
    video_starts: tuple[int, ...] = ()  # the number of each video's first frame
    video_pattern: str | None = None  # a regular expression; frames with equal matches share one

    def __post_init__(self) -> None:
        if bool(self.test) == bool(self.folds):
            raise InputError("A setting takes either `test` or `folds`.")
        if self.folds and len(self.train) > 1:
            raise InputError("Cross-validation takes one folder in `train`.")
        try:
            re.compile(self.video_pattern or "")
        except re.error as error:
            raise InputError(f"video_pattern is not a regular expression: {error}.") from None

    @property
    def knows_videos(self) -> bool:
        return bool(self.video_starts or self.video_pattern)

    def video_of(self, sample: Sample) -> str:
        match = re.search(self.video_pattern or r"^\d+$", sample.name)
        if not match:
            raise InputError(
                f"The name of {sample.image} does not tell its video: it must "
                + (f"match {self.video_pattern}." if self.video_pattern else "be a frame number.")
            )
        if self.video_pattern:
            return match[0]
        return str(bisect_right(sorted(self.video_starts), int(match[0])))


class Experiment(Record, frozen=True):
    models: Annotated[tuple[Architecture, ...], Meta(min_length=1)]
    settings: Annotated[tuple[Setting, ...], Meta(min_length=1)]
    runs: Annotated[int, Meta(ge=1, le=MAX_RUNS)] = 5  # seeds, for each model and fold
    protocol: Protocol = "colonformer"
    by_video: bool = False
    table: Literal[1, 2, 3, 5, 6] | None = None  # the paper's table to print beside the results

    def changed(
        self, variant: str | None, encoder: str | None, runs: int | None, by_video: bool
    ) -> "Experiment":
        """A checked copy. `variant` and `encoder` apply to every model."""
        copy = replace(
            self,
            models=tuple(model.changed(variant=variant, encoder=encoder) for model in self.models),
            runs=self.runs if runs is None else runs,
            by_video=by_video or self.by_video,
        )
        return convert(to_builtins(copy), Experiment, "Bad option")


@dataclass(frozen=True)
class Split:
    name: str  # empty unless it is a fold
    train: Sequence[DataSet]
    test: Sequence[DataSet]


def splits(
    setting: Setting, data: Path, by_video: bool, groups: Path | str | None = None
) -> list[Split]:
    train = with_groups(_find(setting.train, data), groups)
    if not setting.folds:
        test = with_groups(_find(setting.test, data), groups)
        seen = {sample.image.resolve() for each in train for sample in each.samples}
        both = [s.image for each in test for s in each.samples if s.image.resolve() in seen]
        if both:
            raise InputError(f"A setting both trains and tests on {name_some(both, 3)}.")
        return [Split("", train, test)]
    name = setting.train[0]
    samples = [sample for each in train for sample in each.samples]
    owners: Sequence[object] = range(len(samples))
    unit = "image"
    if by_video and setting.knows_videos:
        owners, unit = [setting.video_of(sample) for sample in samples], "video"
    elif (numbers := group_numbers(samples)) is not None:
        owners, unit = numbers.tolist(), "group"
    if len(set(owners)) < setting.folds:
        raise InputError(
            f"{name} has {len(set(owners))} {unit}s, too few for {setting.folds} folds."
        )
    folds = assign_folds(owners, setting.folds)
    return [
        Split(
            f"{unit}-fold-{fold + 1}-of-{setting.folds}".removeprefix("image-"),
            [DataSet(name, [s for s, own in zip(samples, folds, strict=True) if own != fold])],
            [DataSet(name, [s for s, own in zip(samples, folds, strict=True) if own == fold])],
        )
        for fold in range(setting.folds)
    ]


def assign_folds(groups: Sequence[object], count: int) -> list[int]:
    """Each item's fold. A group stays whole; the largest go first, each to the emptiest fold.

    The draw is fixed, so every model and seed meets the same folds.
    """
    members = defaultdict(list)
    for item, group in enumerate(groups):
        members[group].append(item)
    listed = list(members.values())
    shuffled = [listed[i] for i in np.random.RandomState(0).permutation(len(listed))]
    folds, sizes = [0] * len(groups), [0] * count
    for items in sorted(shuffled, key=len, reverse=True):
        emptiest = sizes.index(min(sizes))
        sizes[emptiest] += len(items)
        for item in items:
            folds[item] = emptiest
    return folds


def _find(names: Sequence[str], data: Path) -> list[DataSet]:
    return [found for name in names for found in _sets_in(_folder(name, data), name)]


def _sets_in(folder: Path, name: str) -> Iterator[DataSet]:
    found = find_datasets(folder)
    for each in found:
        # A lone set in an archive's own sub-folder keeps the name that the experiment gives it.
        nameless = len(found) == 1 and not paper_set_name(each.name)
        yield DataSet(name, each.samples) if nameless else each


def _folder(name: str, data: Path) -> Path:
    """`data/name`, or the folder there that is the same public set: Kvasir finds Kvasir-SEG."""
    if (data / name).is_dir():
        return data / name
    if not data.is_dir():
        raise InputError(f"{data} is not a folder.")
    folders = [entry for entry in list_visible(data) if entry.is_dir()]
    wanted = paper_set_name(name) or name.lower()
    matches = [f for f in folders if (paper_set_name(f.name) or f.name.lower()) == wanted]
    if len(matches) != 1:
        held = name_some([folder.name for folder in folders], 8) or "no folders"
        raise InputError(
            f"This experiment needs one folder named {name} in {data}, which has {held}."
        )
    return matches[0]
