"""The epochs of a run. Each is seeded by its number, so a resumed run needs no random state."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.progress import Advance
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.model.network import ColonFormer
from colonformer_trt.training.augmentation import prepare
from colonformer_trt.training.batches import ImageStore
from colonformer_trt.training.cuda_graphs import graphed_on_one_gpu
from colonformer_trt.training.data import TrainingData
from colonformer_trt.training.distributed import ProcessGroup
from colonformer_trt.training.log import Epoch
from colonformer_trt.training.recipe import Recipe
from colonformer_trt.training.step import TrainingStep
from colonformer_trt.training.validation import Validation, validate

LONGEST_AVERAGE = 0.1  # as a share of the run
MOST_VALIDATIONS = 20
STATISTICS_IMAGES = 1024


class Loop:
    def __init__(
        self,
        network: ColonFormer,
        info: WeightsInfo,
        recipe: Recipe,
        data: TrainingData,
        store: ImageStore,
        group: ProcessGroup,
    ) -> None:
        self._info, self._recipe, self._store, self._group = info, recipe, store, group
        self._data, self.batches = data, data.batches(group.world_size)
        if recipe.loss is None:  # the paper's is not made for clear frames or soft targets
            plain = not (len(data.polyp_free) or recipe.teacher or info.architecture.variant == "D")
            recipe = replace(recipe, loss="paper" if plain else "video")
        # In a short run, the recipe's average would reach back to barely trained weights.
        slowest = max(0, 1 - 1 / (LONGEST_AVERAGE * recipe.epochs * self.batches))
        capped = replace(recipe, averaging=min(recipe.averaging, slowest))
        self.step = TrainingStep(network, info, capped, group.device)
        if group.world_size > 1:
            self.step.forward = DistributedDataParallel(self.step.network)
        self._take_step = graphed_on_one_gpu(self.step)

    def run_epoch(self, epoch: int, advance: Advance, detail: str = "") -> Epoch:
        """`epoch` counts from 0."""
        recipe, began = self._recipe, time.monotonic()
        sizes = recipe.sizes(self._info, epoch)
        self.step.loss_sum.zero_()
        for number, pixels in enumerate(self._shuffled(epoch), epoch * self.batches):
            rate = recipe.learning_rate_at(number, recipe.epochs * self.batches)
            self.step.learning_rate.fill_(rate)
            for size in sizes:
                self._take_step(pixels, size)
            advance(detail=detail)
        losses = self._group.all_gather(self.step.loss_sum.item())
        loss = sum(losses) / (len(losses) * self.batches * len(sizes))
        if not math.isfinite(loss):
            raise CheckFailed(
                f"Training diverged: the loss is {loss} in epoch {epoch + 1}. "
                "Start a new run with a lower learning rate, or with mixed_precision = false."
            )
        seconds = time.monotonic() - began
        return Epoch(epoch + 1, " ".join(map(str, sizes)), loss, rate, round(seconds, 3))

    def validates_after(self, epoch: int) -> bool:
        """`epoch` counts from 1. The last always does."""
        interval = math.ceil(self._recipe.epochs / MOST_VALIDATIONS)
        return len(self._data.validation) > 0 and (self._recipe.epochs - epoch) % interval == 0

    def result(self, final: bool) -> ColonFormer:
        """A copy of the weights so far, in eval mode."""
        with torch.device("meta"):
            network = ColonFormer(self._info.architecture)
        copies = {name: tensor.clone() for name, tensor in self.step.weights().items()}
        network.load_state_dict(copies, assign=True)
        if final and self._recipe.averaging and not self._recipe.keeps_statistics:
            self._measure_statistics(network)
        return network.eval()

    def validate(self, network: ColonFormer) -> Validation:
        batches = self._store.batches(self._data.validation, self._recipe.batch)
        return validate(
            lambda x: self.step.predict(network, x)[-1].float(), batches, self._info.size
        )

    def _shuffled(self, epoch: int) -> Iterator[Tensor]:
        """This process's share of the epoch."""
        group, random = self._group, np.random.default_rng([self._recipe.seed, epoch + 1])
        order = self._data.epoch(random, group.world_size)[:, group.rank].flatten()
        torch.manual_seed(int(random.integers(2**31)) + group.rank)
        return self._store.batches(order, self._recipe.batch)

    @torch.no_grad()
    def _measure_statistics(self, network: ColonFormer) -> None:
        """Averaged weights never ran, so measure their BatchNorm statistics, with dropout off."""
        network.eval()
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean over the batches
        wanted = math.ceil(STATISTICS_IMAGES / self._recipe.batch) if norms else 0
        for _, pixels in zip(range(wanted), self._shuffled(self._recipe.epochs), strict=False):
            images, _masks = prepare(pixels, self._info.size, self._recipe.augmentation)
            network(self.step.scale_input(images))
