"""Scores on video as tables, plots and a page."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colonformer_trt.core.errors import name_some
from colonformer_trt.core.text import counted
from colonformer_trt.data.video import clock_text
from colonformer_trt.evaluation.events import EventScores
from colonformer_trt.report import page
from colonformer_trt.report.drawing import css_colour, model_colour
from colonformer_trt.report.table import TextTable, figure_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_VIDEOS = 40  # in the plot
_FOUND, _MISSED, _FALSE = css_colour(model_colour(0)), "#c62828", "#e69500"


def headline(scores: EventScores) -> str:
    total = scores.summary()
    verb = "found" if scores.has_positions else "in view during an alarm"
    found = f"{total['detected']} of {counted(total['polyps'], 'polyp')} {verb}"
    false = counted(total["false_alarms"], "false alarm")
    return f"{found}, with {false} in {total['minutes']:.1f} minutes."


def alarm_tables(scores: EventScores) -> list[TextTable]:
    columns, total = _columns(scores), scores.summary()
    summaries = [(name, scores.summary(name)) for name in scores.videos]
    if len(summaries) > 1:
        summaries.append(("All", total))

    def cells(summary: dict[str, Any]) -> list[str]:
        return [figure_text(summary[k], f) for k, f in columns.values()]

    notes = []
    if not scores.has_positions:
        notes.append("Without x1,y1,x2,y2 in the labels, a mark anywhere in the frame counts.")
    if missed := [f"{p.polyp} in {p.video}" for p in scores.polyps if not p.detected_frames]:
        notes.append(f"Missed: {name_some(missed)}.")
    videos = scores.videos.items()
    if false := [f"{clock_text(at)} in {name}" for name, v in videos for at in v.false_alarms_ms]:
        notes.append(f"False alarms: {name_some(false)}.")
    if unknown := total["unknown_frames"]:
        notes.append(f"{unknown} frames were stale, failed or had no picture, and detect nothing.")
    rows = [[name, *cells(summary)] for name, summary in summaries]
    tables = [TextTable("Alarms", ["Video", *columns], rows, note="\n".join(notes))]
    if scores.curve:
        rows = [[_setting(each), *cells(each.summary())[2:]] for each in scores.curve]
        tables.append(TextTable("With other settings", ["--alarm", *list(columns)[2:]], rows))
    return tables


def plots(scores: EventScores) -> dict[str, "Figure"]:
    return {"timeline": _plot_timeline(scores)} | (
        {"curve": _plot_curve(scores)} if scores.curve else {}
    )


def write_report(scores: EventScores, path: Path | str) -> None:
    rows = [
        [
            each.video,
            each.polyp,
            clock_text(each.start_ms),
            f"{each.detected_frames} of {each.frames}",
            "missed" if each.time_to_detection_ms is None else f"{each.time_to_detection_ms:.0f}",
        ]
        for each in scores.polyps
    ]
    header = ["Video", "Polyp", "From", "Frames", "ms to detect"]
    page.write_page(
        Path(path),
        "colonformer_trt.evaluation",
        "alarms.html",
        title="Alarms on video",
        headline=headline(scores),
        plots={kind: page.figure_uri(figure) for kind, figure in plots(scores).items()},
        tables=[*alarm_tables(scores), TextTable("Each polyp", header, rows, 2)],
    )


def _columns(scores: EventScores) -> dict[str, tuple[str, str]]:
    found = {"Sensitivity": ("sensitivity", ".1%"), "By frame": ("frame_sensitivity", ".1%")}
    return {
        "Minutes": ("minutes", ".2f"),
        "Polyps": ("polyps", "d"),
        **(
            found
            if scores.has_positions
            else {"Alarm while in view": ("alarm_while_in_view", ".1%")}
        ),
        "Median ms to detect": ("median_time_to_detection_ms", ".0f"),
        "False alarms": ("false_alarms", "d"),
        "Per minute": ("false_alarms_per_minute", ".2f"),
        "Polyp-free time in alarm": ("false_alarm_time_share", ".1%"),
    }


def _setting(scores: EventScores) -> str:
    assert scores.alarm
    return f"on={scores.alarm.on:g},on_ms={scores.alarm.on_ms:g}"


def _plot_timeline(scores: EventScores) -> "Figure":
    from matplotlib.lines import Line2D

    names = list(scores.videos)[:_MOST_VIDEOS]
    figure, (axes,) = page.new_figure(height=1.3 + 0.35 * len(names))
    figure.set_figwidth(10)
    for row, video in enumerate(scores.videos[name] for name in names):
        axes.hlines(row, 0, video.duration_ms / 1000, color="#c5ccd3")
        for polyp in video.polyps:
            span = polyp.start_ms / 1000, polyp.end_ms / 1000
            axes.plot(
                span, [row] * 2, "-s", color=_FOUND if polyp.detected_frames else _MISSED, lw=6
            )
        false = [time / 1000 for time in video.false_alarms_ms]
        axes.plot(false, [row - 0.25] * len(false), "v", color=_FALSE)
    axes.set_yticks(range(len(names)), list(map(page.plot_text, names)))
    axes.set(xlabel="Seconds", ylim=(len(names) - 0.5, -0.6))
    seen = "Found" if scores.has_positions else "Alarm while in view"
    kinds = {seen: _FOUND, "Missed": _MISSED, "False alarm": _FALSE}
    keys = [Line2D([], [], color=colour, lw=6) for colour in kinds.values()]
    figure.legend(keys, kinds, loc="outside upper center", ncols=3)
    return figure


def _plot_curve(scores: EventScores) -> "Figure":
    figure, (axes,) = page.new_figure()
    title, (measure, _) = list(_columns(scores).items())[2]
    lines = groupby(scores.curve, lambda each: each.alarm and each.alarm.on_ms)
    for index, (on_ms, alike) in enumerate(lines):
        points = [each.summary() for each in alike]
        x, y = ([each[key] or 0 for each in points] for key in ("false_alarms_per_minute", measure))
        axes.plot(x, y, "o-", color=css_colour(model_colour(index)), label=f"on_ms={on_ms:g}")
    axes.set(xlabel="False alarms a minute, as on moves", ylabel=title, ylim=(-0.03, 1.03))
    axes.legend(loc="lower right")
    return figure
