"""ctrt-train."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from colonformer_trt.cli.app import print_facts, print_tables, run
from colonformer_trt.cli.data import GroupsOption, PolypFreeOption
from colonformer_trt.core.errors import InputError


def command(
    data: Annotated[
        list[Path],
        Option(metavar="DIR", help="A data set, or a folder of them. It may be repeated."),
    ],
    polyp_free: PolypFreeOption = None,
    groups: GroupsOption = None,
    variant: Annotated[
        str | None, Option(help="D, XXS, XS, S, L (the default), XL or XXL.")
    ] = None,
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="The default is finetune with --checkpoint, video for D, distil with --teacher, "
            "video with --polyp-free, and otherwise paper.",
        ),
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="Learn from this checkpoint or bundle too.")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Frames for the teacher to label. It may be repeated."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The default is runs/<model>, or runs/experiments.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    encoder: Annotated[str | None, Option(help="mit (the default) or pvt.")] = None,
    encoder_weights: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Pretrained weights: a hub name or a file.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Start from this trained model: a file, D or XXS.")
    ] = None,
    scratch: Annotated[bool, Option("--scratch", help="Start from random weights.")] = False,
    epochs: int | None = None,
    batch: Annotated[int | None, Option(help="Images per step, in each process.")] = None,
    size: Annotated[str | None, Option(help="The network's size: 352, or 448x352.")] = None,
    learning_rate: float | None = None,
    validation: Annotated[
        float | None, Option(metavar="SHARE", help="Hold out this share, such as 0.1.")
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Validate on this set, or on 'set/pattern*'. It may be repeated."
        ),
    ] = None,
    seed: int | None = None,
    device: Annotated[str, Option(help="auto, cuda or cpu.")] = "auto",
    experiment: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE", help="Train and score all of this one's runs. It always resumes."
        ),
    ] = None,
    runs: Annotated[int | None, Option(help="An experiment's seeds per model and fold.")] = None,
    by_video: Annotated[
        bool, Option("--by-video", help="Keep each video within one fold of an experiment.")
    ] = False,
) -> None:
    """Train ColonFormer. Options override the recipe.

    For several GPUs: torchrun --nproc-per-node N --no-python ctrt-train ...
    """
    from colonformer_trt.core.options import read_toml
    from colonformer_trt.core.packaged import settings_file
    from colonformer_trt.runtime.loader import locate_model, require_torch
    from colonformer_trt.training.recipe import Recipe

    require_torch("ctrt-train")
    start = str(locate_model(checkpoint)) if checkpoint else None
    chosen = (
        Recipe.choose(
            recipe,
            checkpoint=bool(start),
            variant=variant,
            teacher=bool(teacher),
            polyp_free=bool(polyp_free),
        )
        .with_model(variant, encoder)
        .with_start(encoder_weights, start, scratch)
        .changed(epochs=epochs, batch=batch, size=size, seed=seed)
        .changed(learning_rate=learning_rate, validation=validation, hold_out=hold_out or None)
        .changed(teacher=teacher)
    )
    if experiment:
        from colonformer_trt.training.experiment import run_experiment
        from colonformer_trt.training.plan import Experiment

        if len(data) > 1 or polyp_free or unlabelled:
            raise InputError(
                "An experiment names its own sets. Give only the --data that holds them."
            )
        file = settings_file("experiment", experiment)
        plan = read_toml(file, Experiment).changed(variant, encoder, runs, by_video)
        results = run_experiment(
            plan, data[0], chosen, out, name=file.stem, groups=groups, device=device
        )
        if results:
            print_tables(results.tables)
            print()
            print_facts([("Report", results.page), ("Figures", results.json_file)])
    elif runs is not None or by_video:
        raise InputError("--runs and --by-video go with --experiment.")
    else:
        from colonformer_trt.training.run import train

        result = train(
            data,
            chosen,
            out,
            polyp_free=polyp_free or (),
            unlabelled=unlabelled or (),
            groups=groups,
            resume=resume,
            device=device,
        )
        if result.is_rank_zero:
            export = shlex.join(["ctrt-export", "--checkpoint", str(result.checkpoint), "--fp16"])
            print_facts([*result.facts, ("Checkpoint", result.checkpoint), ("Next", export)])


def main() -> None:
    run(command)
