"""What `evaluate` returns: each model's scores on each set, and their JSON and CSV forms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.environment import versions
from colonformer_trt.core.files import write_json
from colonformer_trt.core.text import counted
from colonformer_trt.core.variants import Architecture
from colonformer_trt.data.areas import SIZE_BANDS, size_band
from colonformer_trt.data.groups import group_numbers
from colonformer_trt.data.samples import DataSet
from colonformer_trt.evaluation.cases import Cases
from colonformer_trt.evaluation.measures import e_measures, hd95, lesions, s_measure, weighted_f
from colonformer_trt.evaluation.metrics import (
    LEVELS,
    Curves,
    Interval,
    at_or_above,
    bootstrap_intervals,
    paired_p_value,
    rate_interval,
    ratio,
)
from colonformer_trt.evaluation.protocols import Protocol, Scored
from colonformer_trt.report.table import write_csv, write_table

METRICS = ("dice", "iou", "precision", "recall", "mae")
COSTLY = (
    "s_measure",
    "weighted_f",
    "e_measure_max",
    "hd95",
    "lesion_sensitivity",
    "false_marks_per_image",
)
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

_LEVELS = np.ceil(np.array(THRESHOLDS) * (LEVELS - 1)).astype(np.intp)
_PER_IMAGE = ("s_measure", "weighted_f", "hd95")
_COSTLY_ROW = np.dtype(
    [(name, np.float64) for name in (*_PER_IMAGE, "lesions", "lesions_found", "false_marks")]
)
_ROW = np.dtype([(name, np.float64) for name in (*METRICS, "polyp_area", "marked_area")])


class Band(NamedTuple):
    images: int
    dice: float | None


class AtThreshold(NamedTuple):
    threshold: float
    dice: float | None
    missed: float | None  # the share of the frames with a polyp on which no mark touches one
    false_alarm_rate: float | None


class Gain(NamedTuple):
    mean: float
    interval: Interval
    p_value: float


class SetScores:
    """Means are over the frames that hold a polyp, and are None if there is no such frame."""

    def __init__(self, dataset: DataSet, *, costly: bool = False) -> None:
        self.dataset = dataset
        # In the samples' order. Areas are shares of the frame.
        self.rows = np.zeros(len(dataset.samples), _ROW)
        self.costly_rows = np.zeros(len(dataset.samples) if costly else 0, _COSTLY_ROW)
        self._histogram = np.zeros((2, LEVELS))
        self._sums = np.zeros((4, LEVELS))  # by threshold: Dice, misses, false alarms, E-measure

    @classmethod
    def pooled(cls, name: str, clips: Sequence["SetScores"]) -> "SetScores":
        whole = cls(DataSet(name, [sample for clip in clips for sample in clip.dataset.samples]))
        whole.rows = np.concatenate([clip.rows for clip in clips])
        whole._histogram = np.sum([clip._histogram for clip in clips], axis=0)
        whole.costly_rows = np.concatenate([clip.costly_rows for clip in clips])
        whole._sums = np.sum([clip._sums for clip in clips], axis=0)
        return whole

    def record(self, index: int, scored: Scored, polyp_area: float) -> None:
        marked_area = np.count_nonzero(scored.mask) / scored.mask.size
        self.rows[index] = (*scored.overlap, scored.mae, polyp_area, marked_area)
        false, true = at_or_above(scored.histogram)
        if polyp_area:
            self._histogram += scored.histogram
            self._sums[:2] += ratio(2 * true, true + false + true[0]), true == 0
        else:
            self._sums[2] += false > 0
        if len(self.costly_rows):
            self._record_costly(index, scored, has_polyp=polyp_area > 0)

    def _record_costly(self, index: int, scored: Scored, *, has_polyp: bool) -> None:
        probability, polyp, shape = scored.probability, scored.polyp, (math.nan,) * 3
        if probability.dtype == np.uint8:
            probability = probability / np.float32(LEVELS - 1)
        if has_polyp and polyp.any():  # a protocol's resize may lose a speck
            self._sums[3] += e_measures(scored.histogram)
            shape = (
                s_measure(probability, polyp),
                weighted_f(probability, polyp),
                hd95(scored.mask, polyp),
            )
        self.costly_rows[index] = (*shape, *lesions(scored.mask, polyp))

    @property
    def costly(self) -> dict[str, float]:
        """Those of COSTLY that were asked for, and have something to count."""
        rows, found = self.costly_rows, {}
        if len(shaped := rows[~np.isnan(rows["hd95"])]):
            found = {name: float(shaped[name].mean()) for name in _PER_IMAGE}
            found["e_measure_max"] = float(self._sums[3].max() / len(shaped))
        if rows["lesions"].any():
            found["lesion_sensitivity"] = float(rows["lesions_found"].sum() / rows["lesions"].sum())
        if len(rows):
            found["false_marks_per_image"] = float(rows["false_marks"].mean())
        return found

    def costly_cells(self, index: int) -> list[str | None]:
        values = self.costly_rows[index].item() if len(self.costly_rows) else ()
        return [None if math.isnan(value) else f"{value:.6g}" for value in values]

    @property
    def by_threshold(self) -> list[AtThreshold]:
        """From probabilities in 8 bits."""
        counts = self.polyp_images, self.polyp_images, self.polyp_free_images
        return [
            AtThreshold(
                threshold, *(s / n if n else None for s, n in zip(sums, counts, strict=True))
            )
            for threshold, sums in zip(THRESHOLDS, self._sums[:3, _LEVELS].T.tolist(), strict=True)
        ]

    @property
    def images(self) -> int:
        return len(self.rows)

    @property
    def polyp_images(self) -> int:
        return int(np.count_nonzero(self.rows["polyp_area"]))

    @property
    def polyp_free_images(self) -> int:
        return self.images - self.polyp_images

    @property
    def means(self) -> dict[str, float]:
        """Each of METRICS; empty if no frame holds a polyp."""
        rows = self._with_polyp
        return {name: float(rows[name].mean()) for name in METRICS if len(rows)}

    @property
    def dice(self) -> float | None:
        return self.means.get("dice")

    @property
    def iou(self) -> float | None:
        return self.means.get("iou")

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """A 95% bootstrap interval for each mean; empty for fewer than two polyp frames."""
        if self.polyp_images < 2:
            return {}
        values = np.column_stack([self._with_polyp[name] for name in METRICS])
        return dict(
            zip(METRICS, bootstrap_intervals(values, self._groups(polyp=True)), strict=True)
        )

    @property
    def dice_by_size(self) -> dict[str, Band]:
        rows = self._with_polyp
        bands = size_band(rows["polyp_area"])
        groups = {name: rows["dice"][bands == index] for index, name in enumerate(SIZE_BANDS)}
        return {
            name: Band(len(dice), float(dice.mean()) if len(dice) else None)
            for name, dice in groups.items()
        }

    @property
    def misses(self) -> int:
        """Frames with a polyp on which no mark touches one."""
        return int(np.count_nonzero(self._with_polyp["recall"] == 0))

    @property
    def false_alarms(self) -> int:
        """Polyp-free frames on which any pixel is marked."""
        return int(np.count_nonzero(self.rows["marked_area"][self.rows["polyp_area"] == 0]))

    @property
    def false_alarm_rate(self) -> float | None:
        return self.false_alarms / self.polyp_free_images if self.polyp_free_images else None

    @property
    def false_alarm_interval(self) -> Interval | None:
        """Wilson's over the frames, widened to a bootstrap of the groups where those are known."""
        if not self.polyp_free_images:
            return None
        low, high = rate_interval(self.false_alarms, self.polyp_free_images)
        if (groups := self._groups(polyp=False)) is None:
            return low, high
        marked = self.rows["marked_area"][self.rows["polyp_area"] == 0] > 0
        ((least, most),) = bootstrap_intervals(marked[:, None].astype(np.float64), groups)
        return min(low, least), max(high, most)

    @property
    def resampled(self) -> str:
        """What the means' intervals resample."""
        groups = self._groups(polyp=True)
        return "images" if groups is None else counted(len(set(groups.tolist())), "group")

    def _groups(self, *, polyp: bool) -> NDArray[np.intp] | None:
        chosen = np.flatnonzero((self.rows["polyp_area"] > 0) == polyp)
        return group_numbers([self.dataset.samples[index] for index in chosen.tolist()])

    @property
    def curves(self) -> Curves | None:
        """Over the pooled pixels of the frames that hold a polyp."""
        return Curves.from_histogram(self._histogram) if self.polyp_images else None

    def dice_gain(self, baseline: "SetScores") -> Gain | None:
        """Mean Dice less `baseline`'s, pairing the two image by image."""
        if self.polyp_images < 2:
            return None
        gains = self._with_polyp["dice"] - baseline._with_polyp["dice"]
        groups = self._groups(polyp=True)
        (interval,) = bootstrap_intervals(gains[:, None], groups)
        return Gain(float(gains.mean()), interval, paired_p_value(gains, groups))

    def summary(self) -> dict[str, object]:
        """The set's entry in the JSON results."""
        curves = self.curves
        return {
            "images": self.images,
            "polyp_images": self.polyp_images,
            **{name: self.means.get(name) for name in METRICS},
            **dict.fromkeys(COSTLY) | self.costly,
            "intervals": self.intervals,
            "intervals_resample": self.resampled,
            "dice_by_size": {name: band._asdict() for name, band in self.dice_by_size.items()},
            "misses": self.misses,
            "polyp_free_images": self.polyp_free_images,
            "false_alarms": self.false_alarms,
            "false_alarm_rate": self.false_alarm_rate,
            "false_alarm_interval": self.false_alarm_interval,
            "by_threshold": [point._asdict() for point in self.by_threshold],
            "roc_auc": curves and curves.roc_auc,
            "average_precision": curves and curves.average_precision,
        }

    @property
    def _with_polyp(self) -> NDArray[np.void]:
        return self.rows[self.rows["polyp_area"] > 0]


@dataclass
class ModelScores:
    """One model, or one folder of maps, on every set."""

    name: str
    source: str  # as it was given
    description: str
    architecture: Architecture | None = None
    run: dict[str, str | None] = field(default_factory=dict)  # backend, hardware and sha256
    sets: dict[str, SetScores] = field(default_factory=dict)

    def pool_clips(self) -> None:
        """Add a row for each set that comes as clips, as papers report it."""
        wholes: dict[str, list[SetScores]] = {}
        for scores in self.sets.values():
            if scores.dataset.whole:
                wholes.setdefault(scores.dataset.whole, []).append(scores)
        self.sets = {
            name: SetScores.pooled(name, clips) for name, clips in wholes.items()
        } | self.sets


@dataclass
class Evaluation:
    """What `evaluate` returns."""

    protocol: Protocol
    models: list[ModelScores]  # in the order given, models before folders of maps
    cases: dict[str, Cases]  # by set; rows that pool clips have none
    warnings: list[str] = field(default_factory=list)

    @property
    def sets(self) -> dict[str, SetScores]:
        """The first model's scores, by set."""
        return self.models[0].sets

    @property
    def has_costly(self) -> bool:
        return any(len(scores.costly_rows) for scores in self.sets.values())

    def write_table(self, path: Path | str) -> None:
        """A paper's table of methods and sets, as `.md`, `.tex` or `.csv`."""
        from colonformer_trt.evaluation.tables import comparison

        write_table(comparison(self), Path(path))

    def write_figures(self, folder: Path | str) -> None:
        """The report's plots and a grid of frames, as PDF and PNG files."""
        from colonformer_trt.evaluation.figures import write_figures

        write_figures(self, Path(folder))

    def write_json(self, path: Path | str) -> None:
        models = [
            {
                "name": model.name,
                "source": model.source,
                **model.run,
                "sets": self._summaries(model),
            }
            for model in self.models
        ]
        results = {"protocol": self.protocol, "sets": models[0]["sets"], "models": models}
        write_json(Path(path), {**results, "versions": versions("numpy", "opencv-python-headless")})

    def write_csv(self, path: Path | str) -> None:
        """One row for each model and image."""
        header = ["model", "set", "image", *METRICS, "polyp_area", "marked_area", "false_alarm"]
        if self.has_costly:
            header += _COSTLY_ROW.names or ()
        write_csv(Path(path), header, self._rows())

    def write_report(self, path: Path | str) -> None:
        """Write one HTML file: tables, curves, and the best and worst frames."""
        from colonformer_trt.evaluation.report import write_report

        write_report(self, path)

    def _summaries(self, model: ModelScores) -> dict[str, dict[str, object]]:
        summaries = {name: scores.summary() for name, scores in model.sets.items()}
        for name, scores in model.sets.items():
            if model is not self.models[0] and (gain := scores.dice_gain(self.sets[name])):
                summaries[name] |= dict(
                    zip(("dice_gain", "dice_gain_interval", "dice_gain_p"), gain, strict=True)
                )
        return summaries

    def _rows(self) -> Iterator[tuple[object, ...]]:
        for model in self.models:
            for name, scores in ((name, model.sets[name]) for name in self.cases):
                for index, (sample, row) in enumerate(
                    zip(scores.dataset.samples, scores.rows, strict=True)
                ):
                    *measures, mae, polyp, marked = (float(f"{value:.6g}") for value in row.item())
                    alarm = None if polyp else int(marked > 0)
                    overlap = measures if polyp else [None] * len(measures)
                    yield (
                        model.name,
                        name,
                        sample.name,
                        *overlap,
                        mae,
                        polyp,
                        marked,
                        alarm,
                        *scores.costly_cells(index),
                    )
