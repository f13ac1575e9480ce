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

_VALIDATION_CURVES = {
    "Dice": "validation_dice",
    "Polyps missed": "validation_misses",
    "False alarms": "validation_false_alarms",
}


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
    panels = {"Training loss": {"": "loss"}, "Learning rate": {"": "learning_rate"}}
    if any(str(row.validation) for row in history):
        panels = {"Validation": _VALIDATION_CURVES} | panels
    figure, plots = new_figure(len(panels))
    for axes, (title, curves) in zip(plots, panels.items(), strict=True):
        for label, key in curves.items():
            points = [(row.epoch, y) for row in history if (y := getattr(row, key)) is not None]
            if points:
                marker = "." if len(points) <= 40 else ""
                axes.plot(*zip(*points, strict=True), marker=marker, label=label)
        if len(curves) > 1:
            axes.set_ylim(0, 1)
            axes.legend()
        axes.set(title=title, xlabel="Epoch")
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
