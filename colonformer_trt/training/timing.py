"""What one training step costs here, against a plain FP32 loop."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from colonformer_trt.core.frames import Size
from colonformer_trt.model.network import ColonFormer
from colonformer_trt.training.augmentation import prepare
from colonformer_trt.training.cuda_graphs import graphed_on_one_gpu
from colonformer_trt.training.distributed import choose_device
from colonformer_trt.training.loss import segmentation_loss
from colonformer_trt.training.recipe import Recipe
from colonformer_trt.training.start import starting_point
from colonformer_trt.training.step import TrainingStep

WARM_UP_ROUNDS = 3


def seconds_per_step(
    recipe: Recipe | None = None,
    *,
    plain: bool = False,
    sizes: Sequence[Size] = (),
    rounds: int = 10,
    device: str = "auto",
) -> float:
    """The mean time of an optimiser step over `sizes` (by default, the recipe's last).

    `plain` times what a user would otherwise write: eager FP32 with PyTorch's defaults, on the
    same network and loss. Weights and pixels are random, so nothing is downloaded or read.
    """
    recipe = (recipe or Recipe()).with_start(None, None, scratch=True)
    chosen = choose_device(device)
    network, info = starting_point(recipe)
    sizes = sizes or recipe.sizes(info, recipe.epochs - 1)
    shape = recipe.batch, info.size.height, info.size.width, 4
    pixels = torch.randint(256, shape, dtype=torch.uint8, device=chosen)
    if plain:
        step = _plain_step(network.to(chosen), recipe)
    else:
        step = graphed_on_one_gpu(TrainingStep(network, info, recipe, chosen))

    def timed(count: int) -> float:
        began = time.perf_counter()
        for size in list(sizes) * count:
            step(pixels, size)
        if chosen.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / (count * len(sizes))

    timed(WARM_UP_ROUNDS)
    return timed(rounds)


def _plain_step(network: ColonFormer, recipe: Recipe) -> Callable[[Tensor, Size], None]:
    optimizer = torch.optim.Adam(network.parameters(), recipe.learning_rate)

    def step(pixels: Tensor, size: Size) -> None:
        images, masks = prepare(pixels, size, recipe.augmentation)
        optimizer.zero_grad()
        segmentation_loss(network(images.contiguous()), masks, check_range=False).backward()
        if recipe.clip_value:
            torch.nn.utils.clip_grad_value_(network.parameters(), recipe.clip_value)
        optimizer.step()

    return step
