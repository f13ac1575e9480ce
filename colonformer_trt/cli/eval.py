"""ctrt-eval: score models and prediction maps on images, and alarms on videos."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from colonformer_trt.cli.app import print_facts, print_tables, run
from colonformer_trt.cli.data import GroupsOption, PolypFreeOption
from colonformer_trt.cli.predict import AlarmOption, FpsOption, ThresholdOption
from colonformer_trt.core.errors import InputError


def command(
    data: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
            help="A labelled set, or a folder of several sets. It may be repeated. "
            "With --labels: a video, or a folder of them.",
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="Bundles, checkpoints, D or XXS.", show_default=False),
    ] = None,
    polyp_free: PolypFreeOption = None,
    groups: GroupsOption = None,
    predictions: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]DIR",
            help="A folder of prediction maps. Repeat it to compare several. "
            "With --labels: what ctrt-predict wrote for the videos.",
        ),
    ] = None,
    protocol: Annotated[
        str, Option(metavar="NAME", help="native, colonformer or pranet.")
    ] = "native",
    backend: Annotated[
        str, Option(metavar="NAME", help="auto, tensorrt, onnxruntime, torch or compile.")
    ] = "auto",
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the results as JSON.")] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write each image's scores, or each polyp's.")
    ] = None,
    report: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write an HTML report: curves, cases, the paper's figures."),
    ] = None,
    save_maps: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write one model's probability maps into this new folder."),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="CSV",
            help="Score alarms on videos, against a file or folder of per-frame labels.",
        ),
    ] = None,
    alarm: AlarmOption = None,
    fps: FpsOption = None,
    threshold: ThresholdOption = None,
    all_measures: Annotated[
        bool,
        Option(
            "--all-measures",
            help="Add the slow measures: S, weighted F, E, HD95 and lesions; or, for videos, "
            "scores under other alarm settings.",
        ),
    ] = False,
    table: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="Write a paper's table: .md, .tex or .csv. It may be repeated."
        ),
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Write the figures as PDF and PNG.")
    ] = None,
) -> None:
    """Score models or prediction maps side by side on labelled images, or alarms on videos."""
    from colonformer_trt.core.files import check_output
    from colonformer_trt.core.progress import note
    from colonformer_trt.evaluation.evaluate import evaluate
    from colonformer_trt.evaluation.events import EventScores, evaluate_events, evaluate_videos
    from colonformer_trt.evaluation.scores import Evaluation
    from colonformer_trt.evaluation.tables import paper_comparison, score_tables
    from colonformer_trt.report.table import TABLE_SUFFIXES
    from colonformer_trt.runtime.video.alarm import AlarmSettings

    for path, suffix in ((json, ".json"), (csv, ".csv"), (report, ".html")):
        check_output(path, [suffix])
    for path in table or ():
        check_output(path, TABLE_SUFFIXES)
    if figures:
        check_output(figures / "dice.pdf", [".pdf"])
    outputs = [path for path in (json, csv, report, *(table or ())) if path]
    for path in outputs:
        inputs = [each.resolve() for each in (labels, groups) if each]
        if path.suffix.lower() == ".csv" and {path.resolve(), path.resolve().parent} & {*inputs}:
            raise InputError(f"{path} would land on or among the labels. Choose another name.")
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("Two outputs have one name. Give each its own.")
    scores: Evaluation | EventScores
    if labels:
        if save_maps or polyp_free or groups or protocol != "native":
            raise InputError("--polyp-free, --groups, --save-maps and --protocol are for images.")
        settings = AlarmSettings.parse(alarm) if alarm else None
        curve = bool(all_measures or report or figures)
        if models and data and len(models) == len(data) == 1 and not predictions:
            scores = evaluate_videos(
                models[0],
                data[0],
                labels,
                alarm=settings,
                backend=backend,
                fps=fps,
                threshold=threshold,
                curve=curve,
            )
        elif predictions and len(predictions) == 1 and not (models or data or threshold):
            scores = evaluate_events(predictions[0], labels, alarm=settings, curve=curve)
        else:
            raise InputError(
                "With --labels, give one MODEL and --data with the videos, "
                "or one --predictions folder that ctrt-predict wrote, and no --threshold."
            )
        tables = scores.tables()
    elif alarm or fps or not (data or polyp_free):
        raise InputError("Give --data DIR to score images, or --labels CSV to score alarms.")
    else:
        scores = evaluate(
            models or (),
            data or (),
            polyp_free=polyp_free or (),
            groups=groups,
            predictions=predictions or (),
            protocol=protocol,
            backend=backend,
            save_maps=save_maps,
            threshold=threshold,
            all_measures=all_measures,
        )
        for model in scores.models:
            print_facts([("Model", f"{model.name}: {model.description}")])
        print_facts([("Protocol", scores.protocol)])
        tables = score_tables(scores)
        if scores.protocol != "native" and (paper := paper_comparison(scores)):
            tables.append(paper)
    print_tables(tables)
    if json:
        scores.write_json(json)
    if csv:
        scores.write_csv(csv)
    if report:
        scores.write_report(report)
    for path in table or ():
        scores.write_table(path)
    if figures:
        scores.write_figures(figures)
    for path in filter(None, (*outputs, figures, save_maps)):
        note(f"Wrote {path}")


def main() -> None:
    run(command)
