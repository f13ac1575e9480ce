"""ctrt-eval: score models and prediction maps."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from colonformer_trt.cli.app import print_facts, print_table, run


def command(
    data: Annotated[
        Path, Option(metavar="DIR", help="A labelled set, or a folder of several sets.")
    ],
    models: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="Bundles, checkpoints, or XXS.", show_default=False),
    ] = None,
    predictions: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="A folder of prediction maps. Repeat it to compare several."),
    ] = None,
    protocol: Annotated[
        str, Option(metavar="NAME", help="native, colonformer or pranet.")
    ] = "native",
    backend: Annotated[
        str, Option(metavar="NAME", help="auto, tensorrt, onnxruntime or torch.")
    ] = "auto",
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the results as JSON.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write each image's scores.")] = None,
    report: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write an HTML report: curves, cases, the paper's figures."),
    ] = None,
) -> None:
    """Score models, or folders of prediction maps, side by side on labelled images."""
    from colonformer_trt.core.progress import note
    from colonformer_trt.evaluation.evaluate import evaluate
    from colonformer_trt.evaluation.report import write_report
    from colonformer_trt.evaluation.tables import score_tables
    from colonformer_trt.report.outputs import check_output

    for path, suffix in ((json, ".json"), (csv, ".csv"), (report, ".html")):
        check_output(path, [suffix])
    evaluation = evaluate(
        models or (), data, predictions=predictions or (), protocol=protocol, backend=backend
    )
    for model in evaluation.models:
        print_facts([("Model", f"{model.name}: {model.description}")])
    print_facts([("Protocol", evaluation.protocol)])
    for table in score_tables(evaluation):
        print_table(table.header, table.rows, f"\n{table.title}")
        if table.note:
            print(table.note)
    if json:
        evaluation.write_json(json)
    if csv:
        evaluation.write_csv(csv)
    if report:
        write_report(evaluation, report)
    for path in filter(None, (json, csv, report)):
        note(f"Wrote {path}")


def main() -> None:
    run(command)
