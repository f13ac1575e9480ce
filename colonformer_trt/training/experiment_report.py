"""An experiment's scores, averaged over runs and set beside the paper's."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from colonformer_trt.core.environment import versions
from colonformer_trt.core.files import write_json
from colonformer_trt.evaluation.figures import plot_curves
from colonformer_trt.evaluation.metrics import Curves
from colonformer_trt.evaluation.paper import (
    BENCHMARK_IMAGES,
    paper_method_name,
    paper_set_name,
    paper_table,
)
from colonformer_trt.evaluation.scores import ModelScores, SetScores
from colonformer_trt.report.page import figure_uri, write_page
from colonformer_trt.report.table import MISSING, TextTable, write_csv
from colonformer_trt.training.plan import Experiment, Setting
from colonformer_trt.training.recipe import Recipe

HEADINGS = {"dice": "Dice", "iou": "IoU", "recall": "Recall", "precision": "Precision"}
# Tables 2 and 3 use whole sets, where the others use the benchmark's test split.
WHOLE_SET_IMAGES = BENCHMARK_IMAGES | {"Kvasir": 1000, "CVC-ClinicDB": 612}

Figures = Mapping[str, float]  # "dice", "dice_sd", ...


class Scored(NamedTuple):
    model: ModelScores
    fold: str
    seed: int
    training_images: int


@dataclass(frozen=True)
class SettingResults:
    setting: Setting
    runs: Sequence[Scored]

    @property
    def title(self) -> str:
        trained_on = " + ".join(self.setting.train)
        if not self.setting.folds:
            return f"Trained on {trained_on}, tested on {' + '.join(self.setting.test)}"
        unit = self.runs[0].fold.partition("fold")[0].rstrip("-") or "image"
        return f"{trained_on}, {self.setting.folds} folds by {unit}"

    @property
    def tests(self) -> dict[str, int]:
        """Each test set's images, over all folds."""
        folds = {run.fold: run.model.sets for run in self.runs}.values()
        return {name: sum(sets[name].images for sets in folds) for name in self.runs[0].model.sets}

    def scores(self, test: str) -> dict[str, list[SetScores]]:
        """Every run's scores, under the paper's name for its model."""
        by_method = defaultdict(list)
        for run in self.runs:
            assert run.model.architecture
            by_method[paper_method_name(run.model.architecture)].append(run.model.sets[test])
        return by_method

    def figures(self, test: str) -> dict[str, Figures]:
        """The mean of each metric over the runs and, as `<metric>_sd`, its sample deviation."""
        return {method: _average(runs) for method, runs in self.scores(test).items()}

    def curves(self, test: str) -> dict[str, Curves]:
        drawn = {
            m: [c for run in runs if (c := run.curves)] for m, runs in self.scores(test).items()
        }
        return {method: Curves.mean(curves) for method, curves in drawn.items() if curves}


@dataclass(frozen=True)
class Results:
    experiment: Experiment
    recipe: Recipe
    settings: Sequence[SettingResults]
    stem: Path

    @property
    def json_file(self) -> Path:
        return Path(f"{self.stem}.json")

    @property
    def page(self) -> Path:
        return Path(f"{self.stem}.html")

    @property
    def tables(self) -> list[TextTable]:
        return [self._table(each) for each in self.settings]

    def write(self) -> None:
        summary = {
            "experiment": self.experiment,
            "recipe": self.recipe,
            "settings": [_summary(each) for each in self.settings],
            "versions": versions("torch"),
        }
        write_json(self.json_file, summary)
        if folds := [row for each in self.settings for row in _fold_rows(each)]:
            write_csv(Path(f"{self.stem}-folds.csv"), ("set", "fold", "image", "group"), folds)
        plots = [
            {test: figure_uri(plot_curves(c)) for test in each.tests if (c := each.curves(test))}
            for each in self.settings
        ]
        sections = list(zip(self.tables, plots, strict=True))
        write_page(
            self.page,
            __package__,
            "results.html",
            title=self.stem.name,
            headline=self._headline(),
            sections=sections,
        )

    def _headline(self) -> str:
        """The best of the user's models on the first test set."""
        first = self.settings[0]
        test = next(iter(first.tests))
        dice = {method: own["dice"] for method, own in first.figures(test).items() if "dice" in own}
        if not dice:
            return first.title
        best = max(dice, key=dice.__getitem__)
        return f"{first.title}: {best} has a Dice of {dice[best]:.3f} on {test}."

    def _table(self, results: SettingResults) -> TextTable:
        columns = {
            test: {f"{method} (yours)": own for method, own in results.figures(test).items()}
            | {f"{method} (paper)": own for method, own in self._paper(results, test).items()}
            for test in results.tests
        }
        methods = dict.fromkeys(method for column in columns.values() for method in column)
        if len(columns) == 1:
            [column] = columns.values()
            header = list(HEADINGS.values())
            cells = {m: [_cell(column[m], metric) for metric in HEADINGS] for m in methods}
        else:
            header = [
                f"{test}\n{HEADINGS[metric]}" for test in columns for metric in ("dice", "iou")
            ]
            cells = {
                m: [
                    _cell(c.get(m, {}), metric)
                    for c in columns.values()
                    for metric in ("dice", "iou")
                ]
                for m in methods
            }
        for test, column in columns.items():
            if any("false_alarm_rate" in figures for figures in column.values()):
                header.append("False alarms" if len(columns) == 1 else f"{test}\nFalse alarms")
                for method, row in cells.items():
                    row.append(_cell(column.get(method, {}), "false_alarm_rate"))
        number = self.experiment.table
        return TextTable(
            f"Table {number}: {results.title}" if number else results.title,
            ["Method", *header],
            [[method, *row] for method, row in cells.items()],
            marked=tuple(row for row, method in enumerate(methods) if method.endswith("(yours)")),
            note=" ".join(self._notes(results)),
        )

    def _paper(self, results: SettingResults, test: str) -> Mapping[str, Figures]:
        number = self.experiment.table
        train = results.setting.train if number == 3 else ()
        return paper_table(number).methods(test, train) if number else {}

    def _notes(self, results: SettingResults) -> Iterator[str]:
        runs = self.experiment.runs * (results.setting.folds or 1)
        basis = f"the mean ± deviation of {runs} runs" if runs > 1 else "one run"
        yield f"Your rows are {basis}, under the {self.experiment.protocol} protocol."
        if not self.experiment.table:
            return
        yield "The paper's rows are as printed there; they were not measured here."
        ours, papers = (
            asdict(replace(self.recipe, seed=0, model=None, weights=None)),
            asdict(Recipe()),
        )
        if changed := [key for key in ours if ours[key] != papers[key]]:
            yield f"Your recipe differs from the paper's in: {', '.join(changed)}."
        expected = WHOLE_SET_IMAGES if self.experiment.table in (2, 3) else BENCHMARK_IMAGES
        for test, images in results.tests.items():
            if (count := expected.get(paper_set_name(test) or "", images)) != images:
                yield f"{test} has {images} images here and {count} in the paper."


def _average(runs: Sequence[SetScores]) -> Figures:
    figures = {}
    measured = {metric: [run.means[metric] for run in runs if run.means] for metric in HEADINGS}
    measured["false_alarm_rate"] = [r for run in runs if (r := run.false_alarm_rate) is not None]
    for metric, values in measured.items():
        if values:
            figures[metric] = statistics.fmean(values)
        if len(values) > 1:
            figures[f"{metric}_sd"] = statistics.stdev(values)
    return figures


def _fold_rows(results: SettingResults) -> Iterator[tuple[object, ...]]:
    """Each image, with the fold in which it is tested."""
    for fold, sets in {run.fold: run.model.sets for run in results.runs if run.fold}.items():
        for name, scores in sets.items():
            yield from (
                (name, fold, sample.image.name, sample.group) for sample in scores.dataset.samples
            )


def _cell(figures: Figures, metric: str) -> str:
    if metric not in figures:
        return MISSING
    deviation = figures.get(f"{metric}_sd")
    return f"{figures[metric]:.3f}" + ("" if deviation is None else f" ±{deviation:.3f}")


def _summary(results: SettingResults) -> dict[str, object]:
    runs = [
        {
            "model": str(run.model.architecture),
            "fold": run.fold,
            "seed": run.seed,
            "training_images": run.training_images,
            "checkpoint": run.model.source,
            **run.model.run,
            "sets": {name: scores.summary() for name, scores in run.model.sets.items()},
        }
        for run in results.runs
    ]
    means = {test: results.figures(test) for test in results.tests}
    return {"title": results.title, "sets": means, "runs": runs}
