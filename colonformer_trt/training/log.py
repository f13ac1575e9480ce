"""A run's history, as a CSV file and a page of curves."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from colonformer_trt.core.options import Record
from colonformer_trt.report.page import figure_uri, new_figure, write_page
from colonformer_trt.report.spreadsheet import write_csv

LOG_TABLE = "log.csv"
LOG_PAGE = "log.html"


class Epoch(Record, frozen=True):
    epoch: int  # from 1
    sizes: str
    loss: float
    learning_rate: float  # at its end
    seconds: float
    validation_dice: float | None = None


def write_log(folder: Path, history: Sequence[Epoch], facts: Sequence[tuple[str, object]]) -> None:
    write_csv(folder / LOG_TABLE, Epoch.__struct_fields__, map(msgspec.structs.astuple, history))
    curves = {
        "Training loss": [(row.epoch, row.loss) for row in history],
        "Validation Dice": [
            (row.epoch, row.validation_dice) for row in history if row.validation_dice is not None
        ],
        "Learning rate": [(row.epoch, row.learning_rate) for row in history],
    }
    curves = {name: points for name, points in curves.items() if points}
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
        summary=facts,
        curves=figure_uri(figure),
    )
