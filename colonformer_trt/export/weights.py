"""Finding the weights to export."""

from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.core.variants import RUN_CHECKPOINT, Architecture, chosen_parts
from colonformer_trt.model.checkpoint import Checkpoint, load_checkpoint, untrained_checkpoint
from colonformer_trt.runtime.loader import Model, locate_model, model_name


class Weights(NamedTuple):
    checkpoint: Checkpoint
    path: Path | None
    found_as: str


def find_weights(checkpoint: Model | None, **parts: str | None) -> Weights:
    """The checkpoint given; else a finished run's; else packaged weights; else untrained ones.

    `parts` are fields of Architecture. The weights must agree with those that are given.
    """
    wanted = chosen_parts(**parts)
    if checkpoint is not None:
        source = locate_model(checkpoint)
        found_as = model_name(source)
    else:
        architecture = Architecture().changed(**parts)
        wanted = {key: getattr(architecture, key) for key in ("variant", *wanted)}
        run = Path("runs", str(architecture), RUN_CHECKPOINT)
        if run.is_file():
            source, found_as = run, f"{run} (a finished run)"
        elif packaged := packaged_weights(str(architecture)):
            source, found_as = packaged, "the packaged model (for research only)"
        else:
            reason = f"UNTRAINED, for timing only (no --checkpoint, and no finished {run.parent})"
            return Weights(untrained_checkpoint(architecture), None, reason)
    loaded = load_checkpoint(source)
    for key, value in wanted.items():
        if (held := getattr(loaded.info.architecture, key)) != value:
            raise InputError(
                f"{model_name(source)} holds {key} {held}, not {value}. Use --{key} {held}."
            )
    return Weights(loaded, source if isinstance(source, Path) else None, found_as)
