"""The evaluation's HTML report."""

from pathlib import Path
from typing import Any

from colonformer_trt.evaluation import figures
from colonformer_trt.evaluation.protocols import DESCRIPTIONS
from colonformer_trt.evaluation.scores import Evaluation, ModelScores
from colonformer_trt.evaluation.tables import headline, paper_comparison, score_tables
from colonformer_trt.report import page


def write_report(evaluation: Evaluation, path: Path | str) -> None:
    """One HTML file: the answer, the tables, the paper's figures, curves, and chosen frames."""
    tables = [*score_tables(evaluation, all_intervals=True), paper_comparison(evaluation)]
    page.write_page(
        Path(path),
        "colonformer_trt.evaluation",
        "evaluation.html",
        title="Evaluation",
        headline=headline(evaluation),
        warnings=evaluation.warnings,
        summary=page.figure_uri(figures.plot_dice(evaluation)),
        about=[
            ("Protocol", f"{evaluation.protocol}: {DESCRIPTIONS[evaluation.protocol]}"),
            *((model.name, _described(model)) for model in evaluation.models),
        ],
        tables=filter(None, tables),
        headings=figures.tile_headings(evaluation),
        sections=[_section(evaluation, name) for name in evaluation.cases],
    )


def _described(model: ModelScores) -> str:
    digest = model.run.get("sha256")
    return f"{model.description}; SHA-256 {digest}" if digest else model.description


def _section(evaluation: Evaluation, name: str) -> dict[str, Any]:
    galleries = {
        title: [
            [
                (page.thumbnail_uri(tile), text)
                for tile, text in figures.tiles(evaluation, name, case)
            ]
            for case in cases
        ]
        for title, cases in figures.galleries(evaluation, name).items()
    }
    plots = {kind: page.figure_uri(each) for kind, each in figures.set_plots(evaluation, name)}
    return {"name": name, "plots": plots, "galleries": galleries}
