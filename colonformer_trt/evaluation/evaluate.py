"""Scoring models and folders of prediction maps on labelled images."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from colonformer_trt.core.bundle import MANIFEST
from colonformer_trt.core.errors import InputError, name_some, warn
from colonformer_trt.core.files import absolute, short_hash
from colonformer_trt.core.manifest import check_threshold
from colonformer_trt.core.options import choose
from colonformer_trt.core.progress import track
from colonformer_trt.core.variants import RUN_CHECKPOINT
from colonformer_trt.data.datasets import find_datasets, find_frames
from colonformer_trt.data.groups import with_groups
from colonformer_trt.data.images import read_image
from colonformer_trt.data.iteration import read_ahead
from colonformer_trt.data.layouts import find_layouts
from colonformer_trt.data.masks import HALF
from colonformer_trt.data.samples import DataSet, Sample
from colonformer_trt.evaluation.cases import Cases
from colonformer_trt.evaluation.maps import MapFolder, MapSaver
from colonformer_trt.evaluation.protocols import Prediction, Protocol, score, to_colonformer_size
from colonformer_trt.evaluation.scores import Evaluation, ModelScores, SetScores
from colonformer_trt.runtime.loader import Model, listed_models, model_name
from colonformer_trt.runtime.result import sigmoid
from colonformer_trt.runtime.segmenter import Segmenter

Data = Path | str | DataSet
Sources = Path | str | Sequence[Path | str]


def evaluate(
    models: Model | Sequence[Model] = (),
    data: Data | Sequence[Data] = (),
    *,
    polyp_free: Sources = (),
    groups: Path | str | None = None,
    predictions: Sources = (),
    protocol: str = "native",
    backend: str = "auto",
    save_maps: Path | str | None = None,
    threshold: float | None = None,
    all_measures: bool = False,
) -> Evaluation:
    """Score each model, and each folder of maps in `predictions`, on `data`.

    Names and sizes are checked, and every model is loaded, before any is run.

        scores = evaluate("runs/L/model.safetensors", "TestDataset").sets["Kvasir"]
        scores.means["dice"], scores.intervals["dice"], scores.curves.recall

    Args:
        models: One or a list of bundles, checkpoints, packaged names and live networks.
        data: A folder of one or several labelled sets, or a list of such folders.
        polyp_free: Folders of frames with no polyp and no masks, for the false-alarm rate.
        groups: A CSV file of each image's patient. Intervals then resample patients.
        predictions: Folders of prediction maps, to score beside the models. Write one, or a
            model, as "NAME=PATH" to name it.
        protocol: "native", "colonformer" or "pranet".
        backend: As for Segmenter.
        save_maps: A new folder for the one model's probability maps.
        threshold: Under "native", the least probability that is marked.
        all_measures: Add the S-, weighted F- and E-measure, HD95 and counts of lesions, which are
            slow. "pranet" always has them.
    """
    chosen: Protocol = choose("protocol", protocol, Protocol)
    if threshold is not None:
        check_threshold(threshold)
        if chosen != "native":
            raise InputError(f"The protocol {chosen} has thresholds of its own. Drop --threshold.")
    named_models, named_maps = (
        [*map(_named, each)] for each in (listed_models(models), _listed(predictions))
    )
    models, map_paths = [model for _, model in named_models], [str(path) for _, path in named_maps]
    if not models and not map_paths:
        raise InputError("Give a model, or --predictions with a folder of maps.")
    if save_maps and len(models) != 1:
        raise InputError("--save-maps takes the maps of one model. Give exactly one.")
    saver = MapSaver(Path(save_maps)) if save_maps else None
    datasets = with_groups(_datasets(data, polyp_free), groups)
    folders = [MapFolder(Path(path), datasets, chosen) for path in map_paths]
    names, costly = _names([*named_models, *named_maps]), all_measures or chosen == "pranet"
    with ExitStack() as stack:
        segmenters = [stack.enter_context(_open(model, backend, threshold)) for model in models]
        entries = list(map(_model_entry, names, map(model_name, models), segmenters))
        for name, path, folder in zip(names[len(entries) :], map_paths, folders, strict=True):
            entries.append(ModelScores(name, path, folder.description))
        cases, warnings = {}, list(_seen_in_training(names, segmenters, datasets))
        for warning in warnings:
            warn(warning)
        for dataset in datasets:
            streams = [_predict(segment, dataset, chosen) for segment in segmenters]
            if saver:
                streams[0] = saver.saving(dataset, streams[0])
            streams += [_at(threshold, folder.predictions(dataset)) for folder in folders]
            scores = [
                entry.sets.setdefault(dataset.name, SetScores(dataset, costly=costly))
                for entry in entries
            ]
            cases[dataset.name] = _score_set(dataset, streams, scores, chosen)
    for entry in entries:
        entry.pool_clips()
    return Evaluation(chosen, entries, cases, warnings)


def native_dice(segment: Segmenter, dataset: DataSet) -> float | None:
    """For a model that is already open. None if no frame holds a polyp."""
    scores = SetScores(dataset)
    _score_set(dataset, [_predict(segment, dataset, "native")], [scores], "native")
    return scores.dice


def _score_set(
    dataset: DataSet,
    streams: Sequence[Iterator[Prediction]],
    scores: Sequence[SetScores],
    protocol: Protocol,
) -> Cases:
    """All models go through the set together, so that frames can be ranked as they pass."""
    cases = Cases()
    truths = read_ahead(Sample.read_labels, dataset.samples)
    frames = zip(truths, *streams, strict=True)
    for index, (truth, *predictions) in enumerate(
        track(frames, f"Scoring {dataset.name}", len(dataset.samples))
    ):
        polyp_area = np.count_nonzero(truth.levels > HALF) / truth.levels.size
        scored = [score(protocol, prediction, *truth) for prediction in predictions]
        for own, one in zip(scores, scored, strict=True):
            own.record(index, one, polyp_area)
        cases.consider(index, scored, has_polyp=polyp_area > 0)
    return cases


def _predict(segment: Segmenter, dataset: DataSet, protocol: Protocol) -> Iterator[Prediction]:
    images = read_ahead(read_image, (sample.image for sample in dataset.samples))
    for result in segment.images(images):
        if protocol == "native":
            yield Prediction(result.probability, result.mask)
        elif protocol == "colonformer" and result.view == result.size.whole:
            # Straight from the logits: a detour through the image's size would blur the map.
            yield Prediction(sigmoid(to_colonformer_size(result.logits)))
        else:
            yield Prediction(result.probability)


def _open(model: Model, backend: str, threshold: float | None) -> Segmenter:
    folder = Path(model_name(model))
    if folder.is_dir() and not (folder / MANIFEST).exists() and find_layouts(folder):
        raise InputError(f"{model} is no model. Put --data or --predictions before each folder.")
    return Segmenter(model, backend=backend, threshold=threshold)


def _model_entry(name: str, source: str, segment: Segmenter) -> ModelScores:
    run = {
        "backend": segment.backend.name,
        "hardware": segment.backend.hardware,
        "sha256": segment.sha256,
    }
    return ModelScores(name, source, segment.description, segment.weights.architecture, run)


def _listed(sources: Sources) -> list[str]:
    return [str(sources)] if isinstance(sources, Path | str) else list(map(str, sources))


def _datasets(data: Data | Sequence[Data], polyp_free: Sources) -> list[DataSet]:
    datasets = [
        dataset
        for each in ([data] if isinstance(data, Data) else data)
        for dataset in ([each] if isinstance(each, DataSet) else find_datasets(each))
    ]
    datasets += [each for folder in _listed(polyp_free) for each in find_frames(folder)]
    if not datasets or not all(dataset.samples for dataset in datasets):
        raise InputError("Give at least one data set, and no empty one.")
    if repeated := _repeated(dataset.name for dataset in datasets):
        raise InputError(f"Two sets are named {name_some(repeated)}. Give each its own name.")
    return datasets


def _at(threshold: float | None, maps: Iterator[Prediction]) -> Iterator[Prediction]:
    for each in maps:
        full = 255 if each.probability.dtype == np.uint8 else 1
        yield each._replace(mask=each.probability >= threshold * full) if threshold else each


def _seen_in_training(
    names: Sequence[str], segmenters: Sequence[Segmenter], datasets: Sequence[DataSet]
) -> Iterator[str]:
    known = [
        (name, each.trained_on)
        for name, each in zip(names, segmenters, strict=False)
        if each.trained_on
    ]
    for dataset in datasets if known else ():
        hashes = [short_hash(sample.image) for sample in dataset.samples]
        for name, trained_on in known:
            if count := sum(each in trained_on for each in hashes):
                yield (
                    f"{name} was trained on {count} of the {len(hashes)} images in {dataset.name}, "
                    "so its score there is too high."
                )


def _named(given: Model) -> tuple[str | None, Model]:
    """From "NAME=PATH", unless that is itself a path."""
    if isinstance(given, Path | str) and not Path(given).exists():
        name, _, rest = str(given).partition("=")
        if name and rest:
            return name, os.path.expanduser(rest)  # noqa: PTH111 (a shell leaves ~ there)
    return None, given


def _names(given: Sequence[tuple[str | None, Model]]) -> list[str]:
    found = iter(_short_names([model for name, model in given if not name]))
    names = [name or next(found) for name, _ in given]
    if repeated := _repeated(names):
        raise InputError(f"Two methods are named {name_some(repeated)}. Give each its own name.")
    return names


def _short_names(models: Sequence[Model]) -> list[str]:
    """The fewest trailing parts of each path that tell it from the others."""
    sources = list(map(model_name, models))
    alike = _repeated(sources)
    for index, model in enumerate(models):
        if not isinstance(model, Path | str) and sources[index] in alike:
            sources[index] += f" ({index + 1})"  # live networks go by their place in the list
    paths = [absolute(source).parts for source in sources]
    if repeated := _repeated(str(Path(*parts)) for parts in paths):
        raise InputError(f"{name_some(repeated)} is given twice.")

    def shortest(parts: tuple[str, ...]) -> str:
        least = 2 if parts[-1] == RUN_CHECKPOINT else 1  # every run's has that name
        tails = (parts[-length:] for length in range(least, len(parts) + 1))
        return "/".join(next(t for t in tails if sum(p[-len(t) :] == t for p in paths) == 1))

    return [shortest(parts) for parts in paths]


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
