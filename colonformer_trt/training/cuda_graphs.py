"""A training step replayed from CUDA graphs. Its thousands of small kernels cost one launch."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from colonformer_trt.core.frames import Size
from colonformer_trt.training.step import TrainingStep

WARM_UP_STEPS = 2


class GraphedStep:
    """Called like the step it wraps, with batches of one shape. Each size has its own graph."""

    def __init__(self, step: TrainingStep) -> None:
        self._step = step
        self._graphs: dict[Size, torch.cuda.CUDAGraph] = {}
        self._pixels: Tensor | None = None
        self._stream = torch.cuda.Stream(step.device)
        # One pool serves all sizes, in any order: no graph leaves a result in it.
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, pixels: Tensor, size: Size) -> None:
        if self._pixels is None:
            self._pixels = torch.empty_like(pixels)
        self._pixels.copy_(pixels)
        if size not in self._graphs:
            with torch.random.fork_rng([self._step.device]):
                self._warm_up(self._pixels, size)
                self._graphs[size] = self._capture(self._pixels, size)
        self._graphs[size].replay()

    def _warm_up(self, pixels: Tensor, size: Size) -> None:
        """Let the libraries choose kernels and take workspaces, then undo the steps taken."""
        before = {name: tensor.clone() for name, tensor in self._step.state().items()}
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_STEPS):
                self._step(pixels, size)
        torch.cuda.synchronize()
        self._step.restore(before)

    def _capture(self, pixels: Tensor, size: Size) -> torch.cuda.CUDAGraph:
        """Record a step, which does not run it."""
        gc.collect()  # an older graph collected in mid-capture would break it
        graph = torch.cuda.CUDAGraph()
        self._set_capturable(True)
        with torch.cuda.graph(graph, self._pool, self._stream):
            self._step(pixels, size)
        self._set_capturable(False)
        return graph

    def _set_capturable(self, value: bool) -> None:
        # Fused AdamW computes the same either way, but refuses capture without this flag and
        # warns outside capture with it.
        for group in self._step.optimizer.param_groups:
            group["capturable"] = value


def graphed_on_one_gpu(step: TrainingStep) -> Callable[[Tensor, Size], None]:
    """`step` in graphs on a single GPU; otherwise as it is."""
    alone = step.forward is step.network
    return GraphedStep(step) if alone and step.device.type == "cuda" else step
