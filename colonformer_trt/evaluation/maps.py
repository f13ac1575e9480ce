"""Folders of prediction maps: finding each image's map, and reading it as a probability."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.datasets import DataSet
from colonformer_trt.data.headers import read_header
from colonformer_trt.data.images import list_images, list_visible
from colonformer_trt.data.masks import read_mask_levels, read_stored
from colonformer_trt.data.pairing import describe_rivals, pair_files
from colonformer_trt.data.prefetch import read_ahead
from colonformer_trt.evaluation.paper import paper_set_name
from colonformer_trt.evaluation.protocols import COLONFORMER_SIZE, Prediction, Protocol


class MapFolder:
    """One method's maps. Making one checks that every image has a map of the right size."""

    def __init__(self, folder: Path, datasets: Sequence[DataSet], protocol: Protocol) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder of prediction maps.")
        self._files = {}
        for dataset in datasets:
            files = _match(_set_folder(folder, dataset, alone=len(datasets) == 1), dataset)
            _check_sizes(files, dataset, protocol)
            self._files[dataset.name] = files

    def predictions(self, dataset: DataSet) -> Iterator[Prediction]:
        files = self._files[dataset.name]
        return read_ahead(_reader(files), files)


def _set_folder(root: Path, dataset: DataSet, alone: bool) -> Path:
    """`masks` is where ctrt-predict writes."""
    leaf = dataset.name.rpartition("/")[2]
    subfolders = [path for path in list_visible(root) if path.is_dir()]
    places = [root / dataset.name, root / "masks" / dataset.name]
    places += [path for path in subfolders if path.name.casefold() == leaf.casefold()]
    if known := paper_set_name(dataset.name):
        places += [path for path in subfolders if paper_set_name(path.name) == known]
    if alone:
        places.append(root)
    for place in places:
        for folder in (place / "masks", place):
            if folder.is_dir() and list_images(folder):
                return folder
    raise InputError(
        f"Found no prediction maps for {dataset.name} in {root}. Put them in "
        f"{root / dataset.name}, or give --data only the sets that have maps."
    )


def _match(folder: Path, dataset: DataSet) -> list[Path]:
    images = [sample.image for sample in dataset.samples]
    pairing = pair_files(images, list_images(folder))
    if pairing.lone_images:
        raise InputError(
            f"{folder} has no prediction for "
            f"{name_some([image.name for image in pairing.lone_images])}. "
            "Every image needs a map of the same name (all black if nothing was found)."
        )
    if pairing.rivals:
        raise InputError(
            f"{folder} has more than one candidate among {describe_rivals(pairing.rivals)}. "
            "Keep one map for each image."
        )
    return [file for _, file in pairing.pairs]


def _check_sizes(files: Sequence[Path], dataset: DataSet, protocol: Protocol) -> None:
    faults = []
    for file, sample in zip(files, dataset.samples, strict=True):
        size, wanted = read_header(file).size, read_header(sample.mask).size
        if size != wanted and (protocol, size) != ("colonformer", COLONFORMER_SIZE):
            faults.append(f"{file} is {size} but {sample.mask} is {wanted}")
    if faults:
        raise InputError(
            f"Sizes differ: {name_some(faults, most=3)}. Save each map at its mask's size; "
            f"--protocol colonformer also takes {COLONFORMER_SIZE}."
        )


def _reader(files: Sequence[Path]) -> Callable[[Path], Prediction]:
    full = _full_scale(files)

    def read(file: Path) -> Prediction:
        values = _read_map(file)
        if values.dtype == np.uint8 and full == 255:
            return Prediction(values)
        return Prediction(values.astype(np.float32) / np.float32(full))

    return read


def _full_scale(files: Sequence[Path]) -> float:
    """The value that means certainty: 1, 255, 65535, or the one value of a folder of masks.

    A file of 0s and 1s may be a mask or a very faint map, and only the whole folder can tell.
    The first map that finds a polyp usually settles it.
    """
    peak, two_valued = 0.0, True
    for file in files:
        values = _read_map(file)
        peak = peak or float(values.max())
        two_valued &= np.count_nonzero(values) == np.count_nonzero(values == (peak or 1))
        peak = max(peak, float(values.max()))
        if values.dtype == np.uint8 and (peak == 255 or not two_valued):
            return 255
        if values.dtype == np.uint16 and peak > 255 and not two_valued:
            return 65535
    return max(peak, 1) if two_valued or peak <= 1 else 255


def _read_map(file: Path) -> NDArray[Any]:
    values, _ = read_stored(file)
    if values.ndim == 3:  # a mask drawn in one colour; a heat map is refused
        return read_mask_levels(file)
    if values.dtype.kind == "f" and values.max() > 1:
        raise InputError(f"{file} holds values over 1. Save probabilities from 0 to 1.")
    return values
