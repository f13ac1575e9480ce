"""The evaluation's HTML report."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from colonformer_trt.data.field_of_view import view_only
from colonformer_trt.data.images import read_image
from colonformer_trt.data.masks import HALF
from colonformer_trt.evaluation.cases import Case
from colonformer_trt.evaluation.metrics import Curves
from colonformer_trt.evaluation.protocols import DESCRIPTIONS
from colonformer_trt.evaluation.scores import Evaluation, ModelScores
from colonformer_trt.evaluation.tables import paper_comparison, score_tables
from colonformer_trt.report import page
from colonformer_trt.report.drawing import (
    TRUTH_COLOUR,
    css_colour,
    draw_outline,
    model_colour,
    shrink,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_report(evaluation: Evaluation, path: Path | str) -> None:
    """One HTML file with the tables, the paper's figures, curves, and the best and worst frames."""
    models = evaluation.models
    tables = [*score_tables(evaluation, all_intervals=True), paper_comparison(evaluation)]
    page.write_page(
        Path(path),
        "colonformer_trt.evaluation",
        "evaluation.html",
        title="Evaluation",
        about=[
            ("Protocol", f"{evaluation.protocol}: {DESCRIPTIONS[evaluation.protocol]}"),
            *((model.name, _described(model)) for model in models),
        ],
        tables=filter(None, tables),
        outlines=[
            ("ground truth", TRUTH_COLOUR),
            *((model.name, model_colour(index)) for index, model in enumerate(models)),
        ],
        sections=[_section(evaluation, name) for name in evaluation.cases],
    )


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


def _described(model: ModelScores) -> str:
    digest = model.run.get("sha256")
    return f"{model.description}; SHA-256 {digest}" if digest else model.description


def _section(evaluation: Evaluation, name: str) -> dict[str, Any]:
    curves = {m.name: curve for m in evaluation.models if (curve := m.sets[name].curves)}
    cases = evaluation.cases[name]
    worst = {case.position for case in cases.worst}
    galleries = {
        "Best frames": [case for case in cases.best if case.position not in worst],
        "Worst frames": cases.worst,
        "Largest false alarms": cases.false_alarms,
    }
    return {
        "name": name,
        "curves": page.figure_uri(plot_curves(curves)) if curves else None,
        "galleries": {
            title: [_picture(evaluation, name, case) for case in shown]
            for title, shown in galleries.items()
            if shown
        },
    }


def _picture(evaluation: Evaluation, name: str, case: Case) -> dict[str, Any]:
    sample = evaluation.sets[name].dataset.samples[case.position]
    image = view_only(shrink(read_image(sample.image), page.THUMBNAIL_SIDE))
    draw_outline(image, shrink(sample.read_truth() > HALF, page.THUMBNAIL_SIDE), TRUTH_COLOUR)
    scores = []
    for index, (model, mask) in enumerate(zip(evaluation.models, case.masks, strict=True)):
        # The colonformer protocol's masks are square, whatever the image's shape.
        size = image.shape[1], image.shape[0]
        small = shrink(mask, page.THUMBNAIL_SIDE).view(np.uint8)
        fitted = cv2.resize(small, size, interpolation=cv2.INTER_NEAREST_EXACT)
        draw_outline(image, fitted, model_colour(index))
        row = model.sets[name].rows[case.position]
        text = f"Dice {row['dice']:.3f}" if row["polyp_area"] else f"marks {row['marked_area']:.2%}"
        scores.append((text, model_colour(index)))
    return {"uri": page.thumbnail_uri(image), "name": sample.name, "scores": scores}
