"""Folders of prediction maps: their scale, each image's map, and saving a model's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import check_writable
from colonformer_trt.data.headers import read_header
from colonformer_trt.data.images import list_images, list_visible, write_image
from colonformer_trt.data.iteration import read_ahead
from colonformer_trt.data.masks import read_mask_levels, read_stored
from colonformer_trt.data.pairing import describe_ambiguous, pair_files
from colonformer_trt.data.samples import DataSet, Sample
from colonformer_trt.evaluation.paper import paper_set_name
from colonformer_trt.evaluation.protocols import COLONFORMER_SIZE, Prediction, Protocol, eight_bit

_MOST_CLASSES = 8


class MapScale(NamedTuple):
    full: float  # the value that means certainty: 1, 255, 65535, or a folder of masks' one value
    dtype: np.dtype[Any]
    masks: bool

    def read(self, file: Path) -> Prediction:
        values = _read_map(file)
        peak = values.max()
        faint_mask = self.masks and peak < self.full / 2 and _two_valued(values, peak)
        if peak and (values.dtype != self.dtype or peak > self.full or faint_mask):
            raise InputError(
                f"{file} holds {values.dtype} values up to {peak:g}, and the maps beside it "
                f"{self.dtype} values up to {self.full:g}. Save them all alike."
            )
        if values.dtype == np.uint8 and self.full == 255:
            return Prediction(values)
        return Prediction(values.astype(np.float32) / np.float32(self.full))


def find_scale(files: Sequence[Path]) -> MapScale:
    """A file of 0s and 1s may be a mask or a very faint map, and only the whole folder can tell.

    The first map that finds a polyp usually settles it.
    """
    peak, dtype, alike, masks = 0.0, np.dtype(np.uint8), True, True
    for file in files:
        values = _read_map(file)
        own = float(values.max())
        masks &= _two_valued(values, own)
        alike &= masks and (own == peak or not own or not peak)
        if own > peak:
            peak, dtype = own, values.dtype
        if dtype == np.uint8 and (peak == 255 or (peak > _MOST_CLASSES and not alike)):
            return MapScale(255, dtype, masks)
        if dtype == np.uint16 and peak > 255 and not alike:
            return MapScale(65535, dtype, masks)
    if alike or dtype.kind == "f":
        return MapScale(max(peak, 1), dtype, alike)
    if peak <= _MOST_CLASSES:
        raise InputError(
            f"The maps in {files[0].parent} reach only {peak:g} of 255: they may be class numbers, "
            "or 0/1 masks that JPEG has spoilt. Save them as PNG, from 0 to 255."
        )
    return MapScale(255, dtype, masks)


def _two_valued(values: NDArray[Any], peak: float) -> bool:
    return bool(np.count_nonzero(values) == np.count_nonzero(values == (peak or 1)))


def _read_map(file: Path) -> NDArray[Any]:
    values, _ = read_stored(file)
    if values.ndim == 3:  # a mask drawn in one colour; a heat map is refused
        return read_mask_levels(file)
    if values.dtype.kind == "f" and values.max() > 1:
        raise InputError(f"{file} holds values over 1. Save probabilities from 0 to 1.")
    return values


_SAVED_MARK = ".probabilities"  # or faint maps of a polyp-free set could pass for masks


class MapFolder:
    """One method's maps. Making one checks that every image has a map of the right size."""

    def __init__(self, folder: Path, datasets: Sequence[DataSet], protocol: Protocol) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder of prediction maps.")
        self._folder, self._files = folder, {}
        for dataset in datasets:
            files = _match(_set_folder(folder, dataset, alone=len(datasets) == 1), dataset)
            _check_sizes(files, dataset, protocol)
            self._files[dataset.name] = files
        if (folder / _SAVED_MARK).exists():
            self._scale = MapScale(255, np.dtype(np.uint8), masks=False)
        else:
            self._scale = find_scale([file for files in self._files.values() for file in files])

    @property
    def description(self) -> str:
        if self._scale.masks:
            return f"masks in {self._folder}; not comparable with maps on MAE, curves or pranet"
        return f"prediction maps in {self._folder}"

    def predictions(self, dataset: DataSet) -> Iterator[Prediction]:
        return read_ahead(self._scale.read, self._files[dataset.name])


class MapSaver:
    """Stores a model's probabilities as MapFolder reads them."""

    def __init__(self, folder: Path) -> None:
        check_writable(folder)
        if folder.exists() and (not folder.is_dir() or list_visible(folder)):
            raise InputError(f"{folder} is not an empty folder. Choose another for --save-maps.")
        self._folder = folder

    def saving(self, dataset: DataSet, predictions: Iterator[Prediction]) -> Iterator[Prediction]:
        def save(pair: tuple[Sample, Prediction]) -> Prediction:
            sample, prediction = pair
            levels = eight_bit(prediction.probability)
            write_image(self._folder / dataset.name / f"{sample.name}.png", levels)
            return prediction

        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / _SAVED_MARK).touch()
        return read_ahead(save, zip(dataset.samples, predictions, strict=True))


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
    if pairing.ambiguous:
        raise InputError(
            f"{folder} has more than one candidate among {describe_ambiguous(pairing.ambiguous)}. "
            "Keep one map for each image."
        )
    return [file for _, file in pairing.pairs]


def _check_sizes(files: Sequence[Path], dataset: DataSet, protocol: Protocol) -> None:
    faults = []
    for file, sample in zip(files, dataset.samples, strict=True):
        size, wanted = read_header(file).size, read_header(sample.image).size
        if size != wanted and (protocol, size) != ("colonformer", COLONFORMER_SIZE):
            faults.append(f"{file} is {size} but {sample.mask or sample.image} is {wanted}")
    if faults:
        raise InputError(
            f"Sizes differ: {name_some(faults, most=3)}. Save each map at its mask's size; "
            f"--protocol colonformer also takes {COLONFORMER_SIZE}."
        )
