"""What `evaluate` returns, and its JSON and CSV forms."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from colonformer_trt.core.environment import versions
from colonformer_trt.core.files import write_json
from colonformer_trt.core.variants import Architecture
from colonformer_trt.evaluation.cases import Cases
from colonformer_trt.evaluation.protocols import Protocol
from colonformer_trt.evaluation.scores import METRICS, SetScores
from colonformer_trt.report.spreadsheet import write_csv


@dataclass
class ModelScores:
    """One model, or one folder of maps, on every set."""

    name: str
    source: str  # as it was given
    description: str
    architecture: Architecture | None = None
    run: dict[str, str | None] = field(default_factory=dict)  # backend, hardware and sha256
    sets: dict[str, SetScores] = field(default_factory=dict)


@dataclass
class Evaluation:
    protocol: Protocol
    models: list[ModelScores]  # in the order given, models before folders of maps
    cases: dict[str, Cases]  # by set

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

    def _summaries(self, model: ModelScores) -> dict[str, dict[str, object]]:
        summaries = {name: scores.summary() for name, scores in model.sets.items()}
        for name, scores in model.sets.items():
            if model is not self.models[0] and (gain := scores.dice_gain(self.sets[name])):
                summaries[name] |= {"dice_gain": gain[0], "dice_gain_interval": gain[1]}
        return summaries

    def _rows(self) -> Iterator[tuple[object, ...]]:
        for model in self.models:
            for name, scores in model.sets.items():
                for sample, row in zip(scores.dataset.samples, scores.rows, strict=True):
                    *measures, mae, polyp, marked = (float(f"{value:.6g}") for value in row.item())
                    alarm = None if polyp else int(marked > 0)
                    overlap = measures if polyp else [None] * len(measures)
                    yield (model.name, name, sample.name, *overlap, mae, polyp, marked, alarm)
