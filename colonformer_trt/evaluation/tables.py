"""An evaluation as tables of text, for the terminal and the HTML report alike."""

from collections.abc import Iterator

from colonformer_trt.core.errors import name_some
from colonformer_trt.data.areas import SIZE_BANDS
from colonformer_trt.evaluation.metrics import Interval
from colonformer_trt.evaluation.paper import (
    BENCHMARK_IMAGES,
    paper_method_name,
    paper_set_name,
    paper_table,
)
from colonformer_trt.evaluation.scores import METRICS, Evaluation, SetScores
from colonformer_trt.report.table import MISSING, TextTable

_HEADINGS = ("Dice", "IoU", "Precision", "Recall", "MAE")


def score_tables(evaluation: Evaluation, *, all_intervals: bool = False) -> list[TextTable]:
    """The tables that have something to say. Dice always comes with its interval."""
    tables = (
        _means(evaluation, all_intervals),
        _gains(evaluation),
        _by_size(evaluation),
        _false_alarms(evaluation),
    )
    return [table for table in tables if table.rows]


def paper_comparison(evaluation: Evaluation) -> TextTable | None:
    """The user's rows above the paper's, for the sets that the paper tests on."""
    known = {name: found for name in evaluation.sets if (found := paper_set_name(name))}
    if not known:
        return None
    known = dict(sorted(known.items(), key=lambda pair: list(BENCHMARK_IMAGES).index(pair[1])))
    rows = [
        [model.name, *(_dice_and_iou(model.sets[name].means) for name in known)]
        for model in evaluation.models
    ]
    for method, number in _paper_methods(evaluation).items():
        figures = (paper_table(number).figures(method, test) for test in known.values())
        rows.append([f"{method} (paper, Table {number})", *map(_dice_and_iou, figures)])
    marked = tuple(range(len(evaluation.models)))
    title = "Beside the paper: Dice / IoU"
    return TextTable(title, ["Method", *known], rows, 1, marked, _caveats(evaluation, known))


def _means(evaluation: Evaluation, all_intervals: bool) -> TextTable:
    def cell(scores: SetScores, name: str) -> str:
        interval = scores.intervals.get(name) if all_intervals or name == "dice" else None
        return _estimate(scores.means[name], interval, ".4f", "\n" if all_intervals else " ")

    rows = [
        [*labels, str(scores.polyp_images), *(cell(scores, name) for name in METRICS)]
        for labels, scores in _each(evaluation)
        if scores.polyp_images
    ]
    title = "Frames with a polyp: mean (95% interval)"
    grouped = [
        f"{name} ({s.resampled})" for name, s in evaluation.sets.items() if s.resampled != "images"
    ]
    note = f"Intervals resample whole groups in {name_some(grouped)}." if grouped else ""
    return _table(evaluation, title, ["Images", *_HEADINGS], rows)._replace(note=note)


def _gains(evaluation: Evaluation) -> TextTable:
    first, *others = evaluation.models
    rows = [
        [name, model.name, _estimate(*gain, "+.4f")]
        for name, baseline in first.sets.items()
        for model in others
        if (gain := model.sets[name].dice_gain(baseline))
    ]
    title = f"Against {first.name}, image by image"
    return _table(evaluation, title, ["Change in Dice (95% interval)"], rows)


def _by_size(evaluation: Evaluation) -> TextTable:
    def cells(scores: SetScores) -> Iterator[str]:
        for band in scores.dice_by_size.values():
            yield f"{band.dice:.3f} ({band.images})" if band.images else MISSING

    rows = [
        [*labels, *cells(scores), str(scores.misses)]
        for labels, scores in _each(evaluation)
        if scores.means
    ]
    title = "Dice (images) by the polyp's share of the frame"
    return _table(evaluation, title, [*SIZE_BANDS, "Missed outright"], rows)


def _false_alarms(evaluation: Evaluation) -> TextTable:
    rows = []
    for labels, scores in _each(evaluation):
        if scores.false_alarm_rate is not None:
            rate = _estimate(scores.false_alarm_rate, scores.false_alarm_interval, ".1%")
            rows.append([*labels, str(scores.polyp_free_images), str(scores.false_alarms), rate])
    header = ["Images", "False alarms", "Rate (95% interval)"]
    table = _table(evaluation, "Polyp-free frames", header, rows)
    if evaluation.protocol == "native":
        return table
    return table._replace(
        note="This protocol stretches every map, which marks a polyp on nearly any frame. "
        "For a device's false alarms, use --protocol native."
    )


def _each(evaluation: Evaluation) -> Iterator[tuple[list[str], SetScores]]:
    for name in evaluation.sets:
        for model in evaluation.models:
            yield [name, model.name] if len(evaluation.models) > 1 else [name], model.sets[name]


def _table(
    evaluation: Evaluation, title: str, header: list[str], rows: list[list[str]]
) -> TextTable:
    labels = ["Set", "Model"] if len(evaluation.models) > 1 else ["Set"]
    return TextTable(title, labels + header, rows, len(labels))


def _estimate(value: float, interval: Interval | None, style: str, gap: str = " ") -> str:
    if interval is None:
        return f"{value:{style}}"
    short = style.replace("4", "3")
    between = " to " if "+" in style else "–"
    return f"{value:{style}}{gap}({interval[0]:{short}}{between}{interval[1]:{short}})"


def _dice_and_iou(figures: dict[str, float]) -> str:
    return f"{figures['dice']:.3f} / {figures['iou']:.3f}" if figures else MISSING


def _paper_methods(evaluation: Evaluation) -> dict[str, int]:
    """Table 1's methods, then any other row of the paper that is one of the user's networks."""
    methods = dict.fromkeys(paper_table(1).groups[0].methods, 1)
    own = [paper_method_name(m.architecture) for m in evaluation.models if m.architecture]
    for number in (5, 6):
        for method in own:
            if method in paper_table(number).groups[0].methods:
                methods.setdefault(method, number)
    return methods


def _caveats(evaluation: Evaluation, known: dict[str, str]) -> str:
    notes = ["The paper's rows are as printed there; they were not measured here."]
    if evaluation.protocol != "colonformer":
        notes.append(
            f"Your rows use the {evaluation.protocol} protocol; "
            "--protocol colonformer gives the one behind the paper's ColonFormer rows."
        )
    if unlike := [
        f"{name} ({images}, not {BENCHMARK_IMAGES[test]})"
        for name, test in known.items()
        if (images := evaluation.sets[name].images) != BENCHMARK_IMAGES[test]
    ]:
        notes.append(f"The number of images is not the paper's in {', '.join(unlike)}.")
    return " ".join(notes)
