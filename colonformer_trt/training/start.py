"""The network that a run starts from, and what its weights will say about themselves."""

import torch
from msgspec.structs import replace

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import DATA_LICENCE, Architecture, WeightsInfo
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.model.network import ColonFormer
from colonformer_trt.model.pretrained import load_encoder
from colonformer_trt.runtime.loader import open_checkpoint
from colonformer_trt.training.recipe import Recipe


def architecture_of(recipe: Recipe, live: Checkpoint | None = None) -> Architecture:
    if recipe.start == "checkpoint":
        return _checkpoint(recipe, live).info.architecture
    return recipe.model or Architecture()


def starting_point(
    recipe: Recipe, live: Checkpoint | None = None
) -> tuple[ColonFormer, WeightsInfo]:
    """`origin` names the start only. A checkpoint keeps the input scaling it was trained with.

    `live` is the caller's network, where that takes the place of the recipe's checkpoint file.
    """
    licence = recipe.licence or DATA_LICENCE
    if recipe.size:  # before any download
        architecture_of(recipe, live).check_size(Size.parse(recipe.size))
    if recipe.start == "checkpoint":
        start = _checkpoint(recipe, live)
        if start.info.trained and not start.info.licence.startswith(licence):
            licence += f"; starting weights: {start.info.licence}"
        elif start.info.trained:
            licence = start.info.licence
        origin = f"the checkpoint {str(start.sha256)[:12]}; before that: {start.shared_origin}"
        info = replace(start.info, origin=origin, licence=licence, trained=True)
        network = start.network
    else:
        torch.manual_seed(recipe.seed)
        network, origin = ColonFormer(architecture_of(recipe)), "scratch"
        if recipe.start == "imagenet":
            source = load_encoder(network, recipe.weights)
            origin, licence = source.name, f"{licence}; encoder: {source.licence}"
        architecture = network.architecture
        size = architecture.default_size
        info = WeightsInfo(architecture, origin, licence, size, recipe.mean, recipe.std)
    return network, replace(info, size=Size.parse(recipe.size)) if recipe.size else info


def _checkpoint(recipe: Recipe, live: Checkpoint | None) -> Checkpoint:
    if not recipe.weights:
        raise InputError("This recipe fine-tunes a trained model. Name one with --checkpoint.")
    start = live or open_checkpoint(recipe.weights)
    if recipe.model and recipe.model != start.info.architecture:
        raise InputError(
            f"{recipe.weights} holds {start.info.architecture}, not {recipe.model}. "
            "Leave out the model's options: a checkpoint brings its own."
        )
    return start
