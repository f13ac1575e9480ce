"""What `evaluate` returns: each model's scores on each set, and their JSON and CSV forms."""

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
from colonformer_trt.evaluation.metrics import (
    LEVELS,
    Curves,
    Interval,
    bootstrap_intervals,
    rate_interval,
)
from colonformer_trt.evaluation.protocols import Protocol, Scored
from colonformer_trt.report.table import write_csv

METRICS = ("dice", "iou", "precision", "recall", "mae")

_ROW = np.dtype([(name, np.float64) for name in (*METRICS, "polyp_area", "marked_area")])


class Band(NamedTuple):
    images: int
    dice: float | None


class SetScores:
    """Means are over the frames that hold a polyp, and are None if there is no such frame."""

    def __init__(self, dataset: DataSet) -> None:
        self.dataset = dataset
        # In the samples' order. Areas are shares of the frame.
        self.rows = np.zeros(len(dataset.samples), _ROW)
        self._histogram = np.zeros((2, LEVELS))

    @classmethod
    def pooled(cls, name: str, clips: Sequence["SetScores"]) -> "SetScores":
        whole = cls(DataSet(name, [sample for clip in clips for sample in clip.dataset.samples]))
        whole.rows = np.concatenate([clip.rows for clip in clips])
        whole._histogram = np.sum([clip._histogram for clip in clips], axis=0)
        return whole

    def record(self, index: int, scored: Scored, polyp_area: float) -> None:
        marked_area = np.count_nonzero(scored.mask) / scored.mask.size
        self.rows[index] = (*scored.overlap, scored.mae, polyp_area, marked_area)
        if polyp_area:
            self._histogram += scored.histogram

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

    def dice_gain(self, baseline: "SetScores") -> tuple[float, Interval] | None:
        """Mean Dice less `baseline`'s, with an interval that pairs the two image by image."""
        if self.polyp_images < 2:
            return None
        gains = self._with_polyp["dice"] - baseline._with_polyp["dice"]
        return float(gains.mean()), bootstrap_intervals(gains[:, None], self._groups(polyp=True))[0]

    def summary(self) -> dict[str, object]:
        """The set's entry in the JSON results."""
        curves = self.curves
        return {
            "images": self.images,
            "polyp_images": self.polyp_images,
            **{name: self.means.get(name) for name in METRICS},
            "intervals": self.intervals,
            "intervals_resample": self.resampled,
            "dice_by_size": {name: band._asdict() for name, band in self.dice_by_size.items()},
            "misses": self.misses,
            "polyp_free_images": self.polyp_free_images,
            "false_alarms": self.false_alarms,
            "false_alarm_rate": self.false_alarm_rate,
            "false_alarm_interval": self.false_alarm_interval,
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

    @property
    def sets(self) -> dict[str, SetScores]:
        """The first model's scores, by set."""
        return self.models[0].sets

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
        header = ("model", "set", "image", *METRICS, "polyp_area", "marked_area", "false_alarm")
        write_csv(Path(path), header, self._rows())

    def write_report(self, path: Path | str) -> None:
        """Write one HTML file: tables, curves, and the best and worst frames."""
        from colonformer_trt.evaluation.report import write_report

        write_report(self, path)

    def _summaries(self, model: ModelScores) -> dict[str, dict[str, object]]:
        summaries = {name: scores.summary() for name, scores in model.sets.items()}
        for name, scores in model.sets.items():
            if model is not self.models[0] and (gain := scores.dice_gain(self.sets[name])):
                summaries[name] |= {"dice_gain": gain[0], "dice_gain_interval": gain[1]}
        return summaries

    def _rows(self) -> Iterator[tuple[object, ...]]:
        for model in self.models:
            for name, scores in ((name, model.sets[name]) for name in self.cases):
                for sample, row in zip(scores.dataset.samples, scores.rows, strict=True):
                    *measures, mae, polyp, marked = (float(f"{value:.6g}") for value in row.item())
                    alarm = None if polyp else int(marked > 0)
                    overlap = measures if polyp else [None] * len(measures)
                    yield (model.name, name, sample.name, *overlap, mae, polyp, marked, alarm)
