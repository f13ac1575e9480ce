"""Splitting data by group into a training and a test folder."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import atomic_folder, check_writable
from colonformer_trt.core.progress import track
from colonformer_trt.core.text import folded
from colonformer_trt.data.declaration import DECLARATION, declared_for
from colonformer_trt.data.groups import draw_groups, group_numbers
from colonformer_trt.data.images import write_image
from colonformer_trt.data.masks import HALF
from colonformer_trt.data.samples import DataSet, Sample
from colonformer_trt.report.table import write_csv

IGNORED_LEVEL = 128


def write_split(
    datasets: Sequence[DataSet], share: float, out: Path, seed: int = 0
) -> dict[str, list[Sample]]:
    """Copy the images into `out/train` and `out/test`, with masks as PNG. No group is in both."""
    if not 0 < share < 1:
        raise InputError(f"--split is the test set's share, between 0 and 1; not {share:g}.")
    check_writable(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose another --out.")
    places = [f"{each.name}/{sample.name}" for each in datasets for sample in each.samples]
    if repeated := [place for place, count in Counter(map(folded, places)).items() if count > 1]:
        raise InputError(f"Two images would both be {name_some(repeated, 3)}. Rename one.")
    samples = [sample for each in datasets for sample in each.samples]
    if (groups := group_numbers(samples)) is None:
        raise InputError("A split needs at least two patients, or other groups. Give --groups CSV.")
    has_polyp = np.array(
        [bool(s.mask) and s.read_truth().max() > HALF for s in track(samples, "Reading masks")]
    )
    in_test = draw_groups(groups, (has_polyp, ~has_polyp), share, seed)
    if not (has_polyp & in_test).any():
        raise InputError("A split needs polyps in at least two groups.")
    names = [each.name for each in datasets for _ in each.samples]
    sides: dict[str, list[Sample]] = {}
    with atomic_folder(out) as folder:
        for side, chosen in (("train", ~in_test), ("test", in_test)):
            sides[side] = [samples[index] for index in np.flatnonzero(chosen)]
            _write_side(
                folder / side,
                [(names[i], samples[i], has_polyp[i]) for i in np.flatnonzero(chosen)],
            )
    return sides


def _write_side(folder: Path, items: Sequence[tuple[str, Sample, bool]]) -> None:
    rows, with_polyps = [], {name for name, _, has_polyp in items if has_polyp}
    for name, sample, _ in track(items, f"Writing {folder.name}"):
        place = Path(name, "images" if sample.mask else "", sample.image.name)
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sample.image, folder / place)
        rows.append((f"./{place.as_posix()}", sample.group or f"{name}/{sample.name}"))
        if sample.mask:
            levels, ignored = sample.read_labels()
            mask = (levels > HALF) * np.uint8(255)
            if ignored is not None:
                mask[ignored] = IGNORED_LEVEL
            write_image(folder / name / "masks" / f"{sample.name}.png", mask)
    write_csv(folder / "groups.csv", ("image", "group"), rows)
    declaration: dict[str, object] = {"groups": "groups.csv", "drawn_on": "shown", "polyp": [255]}
    declaration["polyp_free"] = sorted({name for name, _, _ in items} - with_polyps)
    if any(sample.may_ignore for _, sample, _ in items):
        declaration["ignore"] = [IGNORED_LEVEL]
    depths = {declared_for(place).bits for place in {sample.image.parent for _, sample, _ in items}}
    if len(depths - {None}) == 1:
        declaration["bits"] = max(filter(None, depths))
    (folder / DECLARATION).write_bytes(msgspec.toml.encode(declaration))
