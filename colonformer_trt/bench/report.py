"""The benchmark's HTML report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING

from colonformer_trt.bench.results import Benchmark, Row
from colonformer_trt.bench.tables import about, profile_tables, remarks, result_tables
from colonformer_trt.report import page
from colonformer_trt.report.drawing import MODEL_COLOURS, css_colour, model_colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osD^vP"
_DICE_MARGIN = 0.005  # so that rounding does not fill the plot


def write_report(results: Benchmark, path: Path | str) -> None:
    """One HTML file with the tables, the plots and any profiles."""
    rows = results.rows
    plots = {"Throughput against size": _throughput(rows)} if len(rows) > 1 else {}
    scored = [row for row in rows if any(dice is not None for dice in row.dice.values())]
    if len(scored) > 1:
        plots = {"Dice against latency": _dice(scored), **plots}
    if rows:
        plots = {"From a frame to its mask": _latency(rows), **plots}
    page.write_page(
        Path(path),
        "colonformer_trt.bench",
        "benchmark.html",
        title="Benchmark",
        headline=_headline(rows),
        about=[("Command", results.command), *about(results)]
        if results.command
        else about(results),
        remarks=remarks(results),
        tables=result_tables(results),
        plots={title: page.figure_uri(figure) for title, figure in plots.items()},
        profiles=[table for row in rows for table in profile_tables(row)],
        runtimes=[(row.name, row.description) for row in rows],
    )


def _headline(rows: Sequence[Row]) -> str:
    if not rows:
        return "No model could be measured."
    best = min(rows, key=lambda row: row.frame_to_mask.p50)
    which = "The fastest is " if len(rows) > 1 else ""
    return f"{which}{best.name}: {best.frame_to_mask.p50:.3g} ms from a frame to its mask."


def _latency(rows: Sequence[Row]) -> "Figure":
    figure, (axes,) = page.new_figure(height=1 + 0.3 * len(rows))
    figure.set_figwidth(9)
    colours = ["#a9b4bf" if row.is_baseline else css_colour(model_colour(1)) for row in rows]
    bars = axes.barh(range(len(rows)), [row.frame_to_mask.p50 for row in rows], color=colours)
    axes.bar_label(bars, fmt=" %.3g")
    axes.set_yticks(range(len(rows)), [page.plot_text(row.name[-45:]) for row in rows])
    axes.set(xlabel="p50 (ms)", ylim=(len(rows) - 0.5, -0.5))
    return figure


def _dice(rows: Sequence[Row]) -> "Figure":
    def dice(row: Row) -> float:
        return mean(value for value in row.dice.values() if value is not None)

    figure, (axes,) = page.new_figure(height=_height(rows))
    _scatter(axes, rows, lambda row: row.frame_to_mask.p50, dice)
    axes.set(xlabel="Frame to mask, p50 (ms)", ylabel="Dice (mean of the sets)")
    low, high = axes.get_ylim()
    axes.set(xlim=(0, 1.08 * axes.get_xlim()[1]), ylim=(low - _DICE_MARGIN, high + _DICE_MARGIN))
    return _with_legend(figure, axes)


def _throughput(rows: Sequence[Row]) -> "Figure":
    figure, (by_parameters, by_macs) = page.new_figure(columns=2, height=_height(rows))
    _scatter(
        by_parameters, rows, lambda row: row.parameters / 1e6, lambda row: row.frames_per_second
    )
    _scatter(by_macs, rows, lambda row: row.plain_macs / 1e9, lambda row: row.frames_per_second)
    by_parameters.set(xlabel="Parameters (millions)", ylabel="Frames a second")
    by_macs.set(xlabel="GMACs as trained")
    for axes in (by_parameters, by_macs):
        axes.set(xlim=(0, 1.08 * axes.get_xlim()[1]), ylim=(0, 1.08 * axes.get_ylim()[1]))
    return _with_legend(figure, by_macs)


def _scatter(
    axes: "Axes", rows: Sequence[Row], x: Callable[[Row], float], y: Callable[[Row], float]
) -> None:
    """Baselines are hollow."""
    for index, row in enumerate(rows):
        colour = css_colour(model_colour(index))
        axes.scatter(
            x(row),
            y(row),
            marker=_MARKERS[index // len(MODEL_COLOURS) % len(_MARKERS)],
            facecolors="none" if row.is_baseline else colour,
            edgecolors=colour,
            label=page.plot_text(row.name[-45:]),
        )


def _height(rows: Sequence[Row]) -> float:
    return max(3.6, 0.21 * len(rows))  # room for the legend


def _with_legend(figure: "Figure", axes: "Axes") -> "Figure":
    figure.set_figwidth(figure.get_figwidth() + 3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize="small")
    return figure
