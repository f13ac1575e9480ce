"""ctrt-build"""

from pathlib import Path
from typing import Annotated

import typer

from colonformer_trt.cli.app import print_facts, run

TargetOption = Annotated[
    str | None,
    typer.Option(
        metavar="smNN",
        help="The GPU to build for, such as sm86. [default: this machine's, or with none, "
        "every RTX GPU from Ampere on]",
    ),
]


def command(
    bundle: Annotated[Path, typer.Argument(help="A folder made by ctrt-export.")],
    target: TargetOption = None,
) -> None:
    """Build a bundle's TensorRT engine. Run it on the device: it needs no PyTorch."""
    from colonformer_trt.export.build import build
    from colonformer_trt.export.info import bundle_facts, next_steps

    built = build(bundle, target)
    print_facts([*bundle_facts(built), *next_steps(built)])


def main() -> None:
    run(command)
