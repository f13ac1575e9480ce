"""ctrt-info"""

from pathlib import Path
from typing import Annotated

import typer

from colonformer_trt.cli.app import print_facts, run


def command(
    model: Annotated[str | None, typer.Argument(help="A bundle, a checkpoint, D or XXS.")] = None,
    json: Annotated[Path | None, typer.Option(help="Also write the facts to this file.")] = None,
) -> None:
    """Show a model's facts or, with no model, what this machine can do."""
    from colonformer_trt.core.files import check_output, write_json
    from colonformer_trt.export.info import describe

    check_output(json, [".json"])
    description = describe(model)
    print_facts(description.facts)
    if json:
        write_json(json, description.details)


def main() -> None:
    run(command)
