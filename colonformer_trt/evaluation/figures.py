"""An evaluation's plots and picture grids, for the report and as files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.data.field_of_view import view_only
from colonformer_trt.data.images import read_image
from colonformer_trt.data.masks import HALF
from colonformer_trt.evaluation.cases import Case
from colonformer_trt.evaluation.metrics import Curves
from colonformer_trt.evaluation.scores import THRESHOLDS, Evaluation
from colonformer_trt.report import page
from colonformer_trt.report.drawing import (
    TRUTH_COLOUR,
    Colour,
    css_colour,
    draw_outline,
    model_colour,
    shrink,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TILE = 260  # pixels


def write_figures(evaluation: Evaluation, folder: Path) -> None:
    figures = {"dice": plot_dice(evaluation)}
    for number, name in enumerate(evaluation.cases, start=1):
        stem = f"{number}-" + re.sub(r"[^\w-]+", "_", name)[:80]
        figures |= {f"{stem}-{kind}": figure for kind, figure in set_plots(evaluation, name)}
        figures[f"{stem}-frames"] = _plot_frames(evaluation, name)
    page.save_figures(figures, folder)


def plot_dice(evaluation: Evaluation) -> "Figure":
    """Each method's Dice and false alarms on each set, with their intervals."""
    models, sets = evaluation.models, evaluation.sets
    panels = {
        "Dice": [name for name in sets if sets[name].polyp_images],
        "Polyp-free frames marked": [name for name in sets if sets[name].polyp_free_images],
    }
    panels = {title: names[:30] for title, names in panels.items() if names}
    rows = max(map(len, panels.values())) * (len(models) + 1)
    figure, plots = page.new_figure(len(panels), min(1.5 + 0.2 * rows, 14))
    for axes, (title, names) in zip(plots, panels.items(), strict=True):
        for index, model in enumerate(models):
            colour = css_colour(model_colour(index))
            for row, scores in enumerate(model.sets[name] for name in names):
                value, interval = (
                    (scores.dice, scores.intervals.get("dice"))
                    if title == "Dice"
                    else (scores.false_alarm_rate, scores.false_alarm_interval)
                )
                y, label = row + (index + 1) / (len(models) + 1), page.plot_text(model.name)
                axes.plot([value or 0], [y], "o", color=colour, label=None if row else label)
                axes.hlines(y, *(interval or (value or 0,) * 2), color=colour)
        axes.set_yticks(np.arange(len(names)) + 0.5, list(map(page.plot_text, names)))
        axes.set(xlabel=f"{title} (95% interval)", ylim=(len(names), 0))
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def set_plots(evaluation: Evaluation, name: str) -> Iterator[tuple[str, "Figure"]]:
    if curves := {m.name: curve for m in evaluation.models if (curve := m.sets[name].curves)}:
        yield "curves", plot_curves(curves)
    if evaluation.protocol == "native":
        yield "thresholds", _plot_thresholds(evaluation, name)


def plot_curves(curves: Mapping[str, Curves]) -> "Figure":
    """ROC and precision-recall curves side by side, one line for each name."""
    figure, (roc, precision_recall) = page.new_figure(columns=2)
    for index, (name, curve) in enumerate(curves.items()):
        colour, label = css_colour(model_colour(index)), page.plot_text(name)
        roc_label = f"{label} (AUC {curve.roc_auc:.3f})"
        roc.plot(curve.false_positive_rate, curve.recall, color=colour, label=roc_label)
        pr_label = f"{label} (AP {curve.average_precision:.3f})"
        precision_recall.plot(curve.recall, curve.precision, color=colour, label=pr_label)
    roc.set(title="ROC", xlabel="False-positive rate", ylabel="True-positive rate")
    precision_recall.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    for axes in (roc, precision_recall):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    roc.legend(loc="lower right", fontsize="small")
    precision_recall.legend(loc="lower left", fontsize="small")
    return figure


def _plot_thresholds(evaluation: Evaluation, name: str) -> "Figure":
    figure, (axes,) = page.new_figure(height=3)
    for index, model in enumerate(evaluation.models):
        colour, points = css_colour(model_colour(index)), model.sets[name].by_threshold
        for measure, title, style in (
            ("dice", "Dice", "-"),
            ("false_alarm_rate", "false alarms", "--"),
        ):
            if None not in (values := [getattr(point, measure) for point in points]):
                label = page.plot_text(f"{model.name}: {title}")
                axes.plot(THRESHOLDS, values, style, color=colour, label=label)
    axes.set(xlabel="Threshold", ylim=(-0.02, 1.02))
    axes.legend(fontsize="small")
    return figure


def galleries(evaluation: Evaluation, name: str) -> dict[str, Sequence[Case]]:
    cases = evaluation.cases[name]
    worst = {case.position for case in cases.worst}
    shown = {
        "Worst frames": cases.worst,
        "Largest false alarms": cases.false_alarms,
        "Best frames": [case for case in cases.best if case.position not in worst],
    }
    return {title: each for title, each in shown.items() if each}


def tiles(evaluation: Evaluation, name: str, case: Case) -> list[tuple[NDArray[np.uint8], str]]:
    """One frame as the image, the truth, and each method's mask; each with its caption."""
    sample = evaluation.sets[name].dataset.samples[case.position]
    image = shrink(view_only(read_image(sample.image)), TILE)

    def marked(mask: NDArray[np.bool_], colour: Colour) -> NDArray[np.uint8]:
        # The colonformer protocol's masks are square, whatever the image's shape.
        small, tile = shrink(mask, TILE).view(np.uint8), image.copy()
        inside = cv2.resize(small, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
        tile[inside] = 0.75 * tile[inside] + 0.25 * np.array(colour)
        draw_outline(tile, inside, colour)
        return tile

    row = [(image, sample.name), (marked(sample.read_truth() > HALF, TRUTH_COLOUR), "")]
    for index, (model, mask) in enumerate(zip(evaluation.models, case.masks, strict=True)):
        own = model.sets[name].rows[case.position]
        text = f"Dice {own['dice']:.3f}" if own["polyp_area"] else f"marks {own['marked_area']:.2%}"
        row.append((marked(mask, model_colour(index)), text))
    return row


def tile_headings(evaluation: Evaluation) -> list[str]:
    return ["Image", "Truth", *(model.name for model in evaluation.models)]


def _plot_frames(evaluation: Evaluation, name: str) -> "Figure":
    from matplotlib.figure import Figure

    cases = [case for shown in galleries(evaluation, name).values() for case in shown[:2]]
    headings = tile_headings(evaluation)
    figure = Figure((1.8 * len(headings), 0.3 + 1.8 * len(cases)), layout="constrained")
    grid = figure.subplots(len(cases), len(headings), squeeze=False) if cases else ()
    for row, (plots, case) in enumerate(zip(grid, cases, strict=True)):
        for axes, heading, (tile, text) in zip(
            plots, headings, tiles(evaluation, name, case), strict=True
        ):
            axes.imshow(tile)
            axes.set(xticks=[], yticks=[], title="" if row else page.plot_text(heading[-24:]))
            axes.set_xlabel(page.plot_text(text[-24:]), fontsize="small")
    return figure
