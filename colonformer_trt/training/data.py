"""Which images a run trains on, which it holds out, and how it mixes them in batches."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.datasets import find_datasets, find_frames
from colonformer_trt.data.groups import draw_groups, group_numbers, with_groups
from colonformer_trt.data.samples import DataSet
from colonformer_trt.training.recipe import Recipe

HELD_OUT_NAME = re.compile(r"(?<![a-z])(test|val(?![a-z])|valid|valdata|valset)", re.IGNORECASE)

Source = Path | str | DataSet
Sources = Source | Sequence[Source]


class TrainingData:
    """Samples are numbered in order: labelled, polyp-free, unlabelled."""

    def __init__(
        self,
        data: Sources,
        recipe: Recipe,
        polyp_free: Sources = (),
        unlabelled: Sources = (),
        groups: Path | str | None = None,
    ) -> None:
        self._recipe = recipe
        given = _sets(data, masks=True)
        kinds = (
            [(folder, each) for folder, each in given if not each.is_polyp_free],
            [(folder, each) for folder, each in given if each.is_polyp_free] + _sets(polyp_free),
            _sets(unlabelled),
        )
        if kinds[2] and not recipe.teacher:
            raise InputError("Unlabelled frames need a model to label them. Give --teacher.")
        sets = with_groups([each for kind in kinds for _, each in kind], groups)
        self.samples = [sample for each in sets for sample in each.samples]
        self.names = [f"{each.name}/{sample.name}" for each in sets for sample in each.samples]
        self._folders = [folder for kind in kinds for folder, each in kind for _ in each.samples]
        readings = Counter(
            file for each in sets for file in {s.image.resolve() for s in each.samples}
        )
        if repeated := [file for file, count in readings.items() if count > 1]:
            raise InputError(
                f"{name_some(repeated, 3)} would be read twice. Give each folder once."
            )

        labelled, clear = (sum(len(each.samples) for _, each in kind) for kind in kinds[:2])
        numbers = np.arange(len(self.samples))
        is_labelled, is_unlabelled = numbers < labelled, numbers >= labelled + clear
        is_clear = ~is_labelled & ~is_unlabelled
        held = np.zeros(len(numbers), bool)
        for pattern in recipe.hold_out:
            held |= self._matching(pattern, labelled + clear)
        owners = group_numbers(self.samples)
        self.by_group = owners is not None and len(set(owners[is_labelled].tolist())) > 1
        if owners is not None and self.by_group:
            drawn = draw_groups(owners, (is_labelled, is_clear), recipe.validation, recipe.seed)
            held = drawn | np.isin(owners, owners[held])
        else:
            for first, count in ((0, labelled), (labelled, clear)):
                order = np.random.default_rng(recipe.seed).permutation(count)
                held[first + order[: math.ceil(round(recipe.validation * count, 6))]] = True
        self.validation = numbers[held & ~is_unlabelled]  # the others are only left out
        self.polyp_free, self.others = numbers[is_clear & ~held], numbers[~is_clear & ~held]
        self.unlabelled = numbers[is_unlabelled & ~held]
        self.counts = labelled, clear, len(numbers) - labelled - clear
        # Each polyp-free set is drawn from equally, so a large, easy one cannot drown the rest.
        owner = np.repeat(range(len(sets)), [len(each.samples) for each in sets])[self.polyp_free]
        self._weights = 1 / np.bincount(owner)[owner]
        wanted = min(max(round(recipe.polyp_free_share * recipe.batch), 1), recipe.batch - 1)
        self._clear_in_batch = wanted if len(self.polyp_free) else 0

    def batches(self, processes: int) -> int:
        """How many each process takes in an epoch: one pass over all but the polyp-free frames."""
        taken = (self._recipe.batch - self._clear_in_batch) * processes
        if len(self.others) < taken:
            raise InputError(
                f"There are {len(self.others)} images to train on, and one batch takes {taken}. "
                "Add images, or use a smaller --batch."
            )
        return len(self.others) // taken

    def epoch(self, random: np.random.Generator, processes: int) -> np.ndarray:
        """The samples' numbers, as batches × processes × batch. An incomplete batch is dropped."""
        shape = self.batches(processes), processes
        count = math.prod(shape) * (self._recipe.batch - self._clear_in_batch)
        order = random.permutation(self.others)[:count].reshape(*shape, -1)
        if not self._clear_in_batch:
            return order
        chances = self._weights / self._weights.sum()
        clear = random.choice(self.polyp_free, (*shape, self._clear_in_batch), p=chances)
        return np.concatenate([order, clear], axis=2)

    def _matching(self, pattern: str, count: int) -> np.ndarray:
        """A name may begin with the folder that was given. One of the first `count` must match."""
        found = np.array(
            [
                any(
                    fnmatchcase(each, pattern) or each.startswith(f"{pattern}/")
                    for each in (name, f"{folder}/{name}")
                )
                for folder, name in zip(self._folders, self.names, strict=True)
            ]
        )
        if not found[:count].any():
            sets = dict.fromkeys(name.rpartition("/")[0] for name in self.names[:count])
            raise InputError(
                f"There is nothing to hold out as {pattern!r}. Give a set "
                f"({name_some(list(sets))}), or a pattern such as '{self.names[0][:-1]}*'."
            )
        return found


def _sets(sources: Sources, *, masks: bool = False) -> list[tuple[str, DataSet]]:
    """Each with the name of the folder that it was found in."""
    sets = []
    for source in [sources] if isinstance(sources, Source) else sources:
        if isinstance(source, DataSet):
            sets.append(("", source))
            continue
        found = find_datasets(source) if masks else find_frames(source)
        held_out = [each.name for each in found if HELD_OUT_NAME.search(each.name)]
        if held_out and len(found) > 1:
            raise InputError(
                f"{source} also holds {name_some(held_out)}, which would be trained on. "
                "Give the training folder alone."
            )
        sets += [(Path(source).absolute().name, each) for each in found]
    return sets
