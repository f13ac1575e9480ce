"""Patients, videos and centres: which frames must stay on one side of a split."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError, name_some, warn
from colonformer_trt.core.files import absolute
from colonformer_trt.core.sheets import read_sheet
from colonformer_trt.core.text import folded
from colonformer_trt.data.declaration import declared_for
from colonformer_trt.data.samples import DataSet, Sample

# Headings, with no case, spaces or punctuation. Of the groups', the first that a file has is used.
_IMAGE_HEADING = r"(image|img|file|frame|filename|path|folder)s?(name|id|path|file)?"
_GROUP_HEADINGS = "group", "patient", "subject", "case", "video", "sequence", "cent(re|er)"
_NO_GROUP = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")

_Key = tuple[str, ...]  # the end of a path


def with_groups(datasets: Sequence[DataSet], file: Path | str | None) -> list[DataSet]:
    """Every labelled image must be in the file, by its own name or by a folder's."""
    if file is None:
        return list(datasets)
    file = Path(file)
    rows = _read_rows(file)
    owners: dict[_Key, Path] = {}

    def grouped(sample: Sample) -> Sample:
        for key, is_file in _keys(sample.image):
            if key in rows:
                if is_file and (other := owners.setdefault(key, sample.image)) != sample.image:
                    raise InputError(
                        f"{'/'.join(key)} in {file} could be {other} or {sample.image}. "
                        "Put its folder before it."
                    )
                return replace(sample, group=rows[key])
        return sample

    result = [replace(each, samples=list(map(grouped, each.samples))) for each in datasets]
    unlisted = [sample for each in result for sample in each.samples if not sample.group]
    if labelled := [sample.image for sample in unlisted if sample.mask]:
        raise InputError(
            f"{file} has no row for {name_some(labelled, 3)}. List every labelled image."
        )
    if unlisted:
        warn(
            f"{file} has no row for {name_some([sample.image for sample in unlisted], 3)}, "
            "so each of those counts as a patient of its own."
        )
    return result


def with_declared_groups(datasets: Sequence[DataSet], folders: Sequence[Path]) -> list[DataSet]:
    """Sets that share a file are matched with it together, so a row that fits two is refused."""
    files = [declared_for(folder).groups for folder in folders]
    grouped = {}
    for file in dict.fromkeys(files):
        sharing = [each for each, own in zip(datasets, files, strict=True) if own == file]
        grouped[file] = iter(with_groups(sharing, file))
    return [next(grouped[file]) for file in files]


def group_numbers(samples: Sequence[Sample]) -> NDArray[np.intp] | None:
    """A sample with no group is one of its own. None unless at least two groups are known."""
    if len({sample.group for sample in samples} - {None}) < 2:
        return None
    numbers: dict[object, int] = {}
    keys = (sample.group or index for index, sample in enumerate(samples))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)


def draw_groups(
    groups: NDArray[np.intp], kinds: Sequence[NDArray[np.bool_]], share: float, seed: int
) -> NDArray[np.bool_]:
    """Choose whole groups that hold about `share` of each kind of sample: some, and never all."""
    chosen = np.zeros(groups.max() + 1, np.bool_)
    settled = chosen.copy()  # a later kind must not upset an earlier one's share
    order = np.random.default_rng(seed).permutation(len(chosen))
    for kind in kinds if share else ():
        sizes = np.bincount(groups[kind], minlength=len(chosen))
        total, taken = sizes.sum(), sizes[chosen].sum()
        free = [group for group in order if sizes[group] and not settled[group]]
        for group in free:
            if taken + sizes[group] < total and taken + sizes[group] / 2 <= share * total:
                chosen[group], taken = True, taken + sizes[group]
        if not taken and free and sizes[smallest := min(free, key=sizes.__getitem__)] < total:
            chosen[smallest] = True
        settled |= sizes > 0
    return chosen[groups]


def groups_on_several_sides(datasets: Sequence[DataSet]) -> dict[str, list[str]]:
    """A side is a top folder, such as train or test. Polyp-free frames alone make none."""
    paths = [each.name.split("/") for each in datasets]
    depth = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))
    tops = ["/".join(parts[: depth + 1]) for parts in paths]
    # The clips of one set are no split.
    tops = [
        each.whole if each.whole and "/" not in each.name else top
        for each, top in zip(datasets, tops, strict=True)
    ]
    labelled = {top for each, top in zip(datasets, tops, strict=True) if not each.is_polyp_free}
    sides: dict[str, Counter[str]] = defaultdict(Counter)
    for dataset, top in zip(datasets, tops, strict=True):
        for sample in dataset.samples:
            if sample.group and top in labelled:
                sides[sample.group][top] += 1
    return {group: list(found) for group, found in sides.items() if len(found) > 1}


def _keys(image: Path) -> Iterator[tuple[_Key, bool]]:
    """What a row may call this image, the most exact first, and whether that names a file."""
    parts = tuple(map(folded, absolute(image).parts[1:]))
    for start in range(len(parts)):
        yield parts[start:], True
        yield (*parts[start:-1], folded(image.stem)), True
    for end in range(len(parts) - 1, 0, -1):
        yield from ((parts[start:end], False) for start in range(end))


def _read_rows(file: Path) -> dict[_Key, str]:
    header, lines = read_sheet(file, _columns)
    if not (columns := _columns(header)):
        raise InputError(f"{file} needs a header with the columns image and patient, or group.")
    rows: dict[_Key, str] = {}
    for line, row in lines.items():
        name, group = (row[column] for column in columns)
        key = tuple(part for part in re.split(r"[/\\]", folded(name)) if part not in ("", "."))
        group = " ".join(folded(group).split())
        if not key or group in _NO_GROUP or "\n" in name:
            raise InputError(f"{file}, line {line}, needs both an image and its group.")
        if rows.setdefault(key, group) != group:
            raise InputError(f"{file}, line {line}, gives {name} a second group.")
    return rows


def _columns(header: list[str]) -> tuple[int, int] | None:
    plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in header]

    def matching(pattern: str) -> list[int]:
        return [place for place, heading in enumerate(plain) if re.fullmatch(pattern, heading)]

    images = matching(_IMAGE_HEADING)
    groups = next(
        filter(None, (matching(f"{word}s?(id|name|number|no|code)?") for word in _GROUP_HEADINGS)),
        [],
    )
    if images and len(groups) > 1:
        raise InputError(
            f"The groups have both {header[groups[0]]!r} and {header[groups[1]]!r}. Keep one."
        )
    return (images[0], groups[0]) if images and groups else None
