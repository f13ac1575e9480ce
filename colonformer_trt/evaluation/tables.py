"""An evaluation as tables of text, for the terminal and the HTML report alike."""

from collections.abc import Collection, Iterator
from statistics import fmean

from colonformer_trt.core.errors import name_some
from colonformer_trt.core.text import counted
from colonformer_trt.data.areas import SIZE_BANDS
from colonformer_trt.evaluation.metrics import Interval
from colonformer_trt.evaluation.paper import (
    BENCHMARK_IMAGES,
    paper_method_name,
    paper_set_name,
    paper_table,
)
from colonformer_trt.evaluation.scores import (
    COSTLY,
    METRICS,
    THRESHOLDS,
    Evaluation,
    ModelScores,
    SetScores,
)
from colonformer_trt.report.table import MISSING, TextTable, figure_text

_HEADINGS = ("Dice", "IoU", "Precision", "Recall", "MAE")
_TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "s_measure": "S",
    "weighted_f": "Weighted F",
    "e_measure_max": "Max E",
    "mae": "MAE",
    "hd95": "HD95",
    "lesion_sensitivity": "Lesions found",
    "false_marks_per_image": "False marks/image",
    "false_alarm_rate": "False alarms",
}
_LOWER_IS_BETTER = ("mae", "hd95", "false_marks_per_image", "false_alarm_rate")


def headline(evaluation: Evaluation) -> str:
    """The method with the highest Dice over the sets, and its false alarms."""

    def dice(model: ModelScores) -> float:
        return fmean([model.sets[name].dice or 0 for name in with_polyps] or [0])

    with_polyps = [name for name in evaluation.cases if evaluation.sets[name].polyp_images]
    best, parts = max(evaluation.models, key=dice), []
    if with_polyps:
        where = f"over {len(with_polyps)} sets" if with_polyps[1:] else f"on {with_polyps[0]}"
        which = "the highest Dice," if evaluation.models[1:] else "a Dice of"
        parts.append(f"has {which} {dice(best):.3f} {where}")
    sets = [best.sets[name] for name in evaluation.cases]
    if clear := sum(scores.polyp_free_images for scores in sets):
        marked = sum(scores.false_alarms for scores in sets)
        parts.append(f"marks {marked} of {counted(clear, 'polyp-free frame')}")
    return f"{best.name} {', and '.join(parts)}."


def comparison(evaluation: Evaluation) -> TextTable:
    """For a paper: a row for each set and method, with one figure in each cell."""
    first, table = evaluation.models[0], _measures(evaluation, "Methods", _TITLES)
    extra = []
    for name in evaluation.sets:
        for model in evaluation.models:
            scores = model.sets[name]
            gain = None if model is first else scores.dice_gain(first.sets[name])
            ends = [f"{end:.3f}" for end in scores.intervals.get("dice", ())] or [MISSING] * 2
            extra.append([name, model.name, *ends, f"{gain.p_value:.4f}" if gain else MISSING])
    more = ["Dice from", "Dice to", *([f"p against {first.name}"] if evaluation.models[1:] else [])]
    rows = [
        [*own[:2], *row[table.labels :], *own[2 : 2 + len(more)]]
        for own, row in zip(extra, table.rows, strict=True)
    ]
    header = ["Set", "Model", *table.header[table.labels :], *more]
    return table._replace(header=header, rows=rows, labels=2)


def _measures(evaluation: Evaluation, title: str, wanted: Collection[str]) -> TextTable:
    """Those of the measures that any set has."""
    labels, every = zip(*_each(evaluation), strict=True)
    values = [s.means | s.costly | {"false_alarm_rate": s.false_alarm_rate} for s in every]
    names = [n for n in _TITLES if n in wanted and any(row.get(n) is not None for row in values)]

    def cell(value: float | None, name: str) -> str:
        return figure_text(value, ".1f" if name == "hd95" else ".3f")

    rows = [
        [*own, *(cell(row.get(n), n) for n in names)]
        for own, row in zip(labels, values, strict=True)
    ]
    table = _table(evaluation, title, [_TITLES[name] for name in names], rows if names else [])
    return _with_best(table, evaluation, dict(enumerate(names, table.labels)))


def _with_best(table: TextTable, evaluation: Evaluation, measures: dict[int, str]) -> TextTable:
    """Mark each set's best value in the columns of `measures`. Ties as printed are all marked."""
    count, best = len(evaluation.models), set()
    for start in range(0, len(table.rows), count) if count > 1 else ():
        for column, name in measures.items():
            cells = {row: table.rows[row][column].split()[0] for row in range(start, start + count)}
            values = {
                row: float(cell.rstrip("%")) for row, cell in cells.items() if cell != MISSING
            }
            top = (min if name in _LOWER_IS_BETTER else max)(values.values(), default=None)
            best |= {(row, column) for row, value in values.items() if value == top}
    return table._replace(best=frozenset(best))


def _by_threshold(evaluation: Evaluation) -> TextTable:
    rows = [
        [*labels, title, *(format(value, style) for value in values)]
        for labels, scores in _each(evaluation)
        for title, style, values in zip(
            ("Dice", "Missed", "False alarms"),
            (".3f", ".0%", ".0%"),
            list(zip(*scores.by_threshold, strict=True))[1:],
            strict=True,
        )
        if values[0] is not None and evaluation.has_costly and evaluation.protocol == "native"
    ]
    table = _table(evaluation, "By threshold", ["Measure", *map(str, THRESHOLDS)], rows)
    note = "Choose --threshold on a validation set, and report on another."
    return table._replace(labels=table.labels + 1, note=note)


def score_tables(evaluation: Evaluation, *, all_intervals: bool = False) -> list[TextTable]:
    """The tables that have something to say. Dice always comes with its interval."""
    tables = (
        _means(evaluation, all_intervals),
        _measures(evaluation, "Structure, boundaries and lesions", COSTLY),
        _gains(evaluation),
        _by_size(evaluation),
        _false_alarms(evaluation),
        _by_threshold(evaluation),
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
    table = _table(evaluation, title, ["Images", *_HEADINGS], rows)._replace(note=note)
    return _with_best(table, evaluation, dict(enumerate(METRICS, table.labels + 1)))


def _gains(evaluation: Evaluation) -> TextTable:
    first, *others = evaluation.models
    rows = [
        [name, model.name, _estimate(gain.mean, gain.interval, "+.4f"), f"{gain.p_value:.4f}"]
        for name, baseline in first.sets.items()
        for model in others
        if (gain := model.sets[name].dice_gain(baseline))
    ]
    title = f"Against {first.name}, image by image"
    return _table(evaluation, title, ["Change in Dice (95% interval)", "p"], rows)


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
    table = _with_best(table, evaluation, {table.labels + 2: "false_alarm_rate"})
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
