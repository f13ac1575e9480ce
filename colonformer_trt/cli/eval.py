"""ctrt-eval: score models and prediction maps on images, and alarms on videos."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from colonformer_trt.cli.app import print_facts, print_tables, run
from colonformer_trt.cli.data import GroupsOption, PolypFreeOption
from colonformer_trt.cli.predict import AlarmOption, FpsOption
from colonformer_trt.core.errors import InputError

if TYPE_CHECKING:
    from colonformer_trt.evaluation.events import EventScores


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
        Argument(metavar="[MODEL]...", help="Bundles, checkpoints or XXS.", show_default=False),
    ] = None,
    polyp_free: PolypFreeOption = None,
    groups: GroupsOption = None,
    predictions: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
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
) -> None:
    """Score models or prediction maps side by side on labelled images, or alarms on videos."""
    from colonformer_trt.core.files import check_output
    from colonformer_trt.core.progress import note
    from colonformer_trt.evaluation.evaluate import evaluate
    from colonformer_trt.evaluation.scores import Evaluation
    from colonformer_trt.evaluation.tables import paper_comparison, score_tables

    for path, suffix in ((json, ".json"), (csv, ".csv"), (report, ".html")):
        check_output(path, [suffix])
    scores: Evaluation | EventScores
    if labels:
        if report or save_maps or polyp_free or groups or protocol != "native":
            raise InputError(
                "--polyp-free, --groups, --report, --save-maps and --protocol are for images."
            )
        if csv and labels.resolve() in (csv.resolve(), csv.resolve().parent):
            raise InputError(f"{csv} would land on or among the labels. Choose another --csv.")
        scores = _score_videos(
            labels, models or [], data or [], predictions or [], backend, alarm, fps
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
    if report and isinstance(scores, Evaluation):
        scores.write_report(report)
    for path in filter(None, (json, csv, report, save_maps)):
        note(f"Wrote {path}")


def _score_videos(
    labels: Path,
    models: list[str],
    data: list[Path],
    predictions: list[Path],
    backend: str,
    alarm: str | None,
    fps: float | None,
) -> "EventScores":
    from colonformer_trt.evaluation.events import evaluate_events, evaluate_videos
    from colonformer_trt.runtime.video.alarm import AlarmSettings

    settings = AlarmSettings.parse(alarm) if alarm else None
    if len(models) == len(data) == 1 and not predictions:
        return evaluate_videos(models[0], data[0], labels, alarm=settings, backend=backend, fps=fps)
    if len(predictions) == 1 and not models and not data:
        return evaluate_events(predictions[0], labels, alarm=settings)
    raise InputError(
        "With --labels, give one MODEL and --data with the videos, "
        "or one --predictions folder that ctrt-predict wrote."
    )


def main() -> None:
    run(command)
