"""A run's history, as a CSV file and a page of curves."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import astuple

from colonformer_trt.core.options import Record
from colonformer_trt.report.page import figure_uri, new_figure, write_page
from colonformer_trt.report.table import write_csv
from colonformer_trt.training.validation import Validation

LOG_TABLE = "log.csv"
LOG_PAGE = "log.html"


class Epoch(Record, frozen=True):
    epoch: int  # from 1
    sizes: str
    loss: float
    learning_rate: float  # at its end
    seconds: float
    # See Validation.
    validation_dice: float | None = None
    validation_misses: float | None = None
    validation_false_alarms: float | None = None
    validation_score: float | None = None

    @property
    def validation(self) -> Validation:
        return Validation(*astuple(self)[-4:])

    def scored(self, validation: Validation) -> "Epoch":
        return Epoch(*astuple(self)[:-4], *astuple(validation))


def write_log(folder: Path, history: Sequence[Epoch], facts: Sequence[tuple[str, object]]) -> None:
    write_csv(folder / LOG_TABLE, Epoch.__struct_fields__, map(astuple, history))
    columns = {
        "Training loss": "loss",
        "Validation Dice": "validation_dice",
        "Polyps missed": "validation_misses",
        "False alarms": "validation_false_alarms",
        "Learning rate": "learning_rate",
    }
    curves = {
        name: points
        for name, key in columns.items()
        if (points := [(row.epoch, y) for row in history if (y := getattr(row, key)) is not None])
    }
    figure, plots = new_figure(len(curves))
    for axes, (name, points) in zip(plots, curves.items(), strict=True):
        axes.plot(*zip(*points, strict=True), marker="." if len(points) <= 40 else "")
        axes.set(title=name, xlabel="Epoch")
        axes.locator_params("x", integer=True)
    write_page(
        folder / LOG_PAGE,
        __package__,
        "log.html",
        title=f"Training run {folder.resolve().name}",
        headline="{}: {}.".format(*facts[-1]),
        summary=facts,
        curves=figure_uri(figure),
    )
