"""A checkpoint in its rewritten form: FP32 on the CPU, or FP16 in a CUDA graph."""

import os
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from colonformer_trt.core.environment import cpu_name
from colonformer_trt.core.errors import InputError, warn
from colonformer_trt.core.manifest import Contract, logit_tolerance
from colonformer_trt.data.pixels import encode_batches, fill_batch
from colonformer_trt.data.synthetic import probe_images
from colonformer_trt.engine.cuda import checked, current_gpu, why_no_gpu
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.model.deploy.network import Deployed
from colonformer_trt.runtime.backend import Backend, Outputs
from colonformer_trt.runtime.gpu_backend import GpuBackend


@cache
def _one_thread_after_fork() -> None:
    """OpenMP would wait for ever for the threads that stayed in the parent."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class TorchBackend:
    """Eager FP32 on the CPU."""

    name = "torch"

    def __init__(self, checkpoint: Checkpoint, contract: Contract, *, rewrite: bool = True) -> None:
        self.contract = contract
        self.hardware = cpu_name()
        self.description = f"PyTorch {torch.__version__} on the CPU"
        self._model = Deployed(checkpoint, contract, rewrite)
        _one_thread_after_fork()

    def submit(
        self, frames: list[NDArray[np.uint8]], *, mask: bool = False
    ) -> Callable[[], Outputs]:
        with torch.inference_mode():
            tensors = self._model(torch.tensor(fill_batch(frames, self.contract.batch)))
        outputs = Outputs(*(tensor.numpy() for tensor in tensors))
        return lambda: outputs

    def close(self) -> None:
        del self._model


class TorchGraphBackend(GpuBackend):
    """FP16 if it agrees with FP32 on the probe frames, and otherwise FP32."""

    name = "torch"

    def __init__(self, model: Deployed, contract: Contract, *, compile: bool = False) -> None:
        self._model, self._compile = model, compile
        super().__init__(contract)
        how = ", compiled" if self._compile else ""
        self.description = f"PyTorch {torch.__version__}, {self.precision}{how}, on {self.hardware}"

    @torch.no_grad()
    def _start(self) -> tuple[int, list[int]]:
        full = self._model.cuda().to(memory_format=torch.channels_last)
        half = deepcopy(full)
        half.network.half()
        if self._compile:  # PyTorch caches the kernels, so only the first start takes minutes
            half.compile(dynamic=False, options={"freezing": True})
        agrees = True
        for batch in encode_batches(probe_images(self.contract.network_size), self.contract):
            frames = torch.tensor(batch, device="cuda")
            expected, found = full(frames)[1], half(frames)[1]
            tolerance = logit_tolerance("fp16", float(expected.abs().max()))
            agrees &= float((found - expected).abs().max()) <= tolerance
        self._model, self.precision = (half, "FP16") if agrees else (full, "FP32")
        self._compile &= agrees

        graph = torch.cuda.CUDAGraph()
        # Graphs captured on one stream share cuBLAS's workspace, and closing one frees it for all.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            outputs = [output.contiguous() for output in self._model(frames)]
        self._captured = graph, frames, outputs
        self._drop_on_close("_model", "_captured")
        self._graph = self._cu.CUgraphExec(graph.raw_cuda_graph_exec())
        return frames.data_ptr(), [output.data_ptr() for output in outputs]

    def launch(self, stream: Any) -> None:
        checked(self._cu.cuGraphLaunch(self._graph, stream))


def torch_backend(checkpoint: Checkpoint, contract: Contract, *, compile: bool = False) -> Backend:
    gpu, torch_has_gpu = current_gpu(), torch.cuda.is_available()
    if gpu and torch_has_gpu:
        return TorchGraphBackend(Deployed(checkpoint, contract), contract, compile=compile)
    if compile:
        raise InputError(
            "The backend compile needs a GPU that PyTorch can use. On a CPU, use a bundle."
        )
    if gpu or torch_has_gpu:
        cause = "this PyTorch cannot use it" if gpu else why_no_gpu()
        warn(f"There is a GPU, but {cause}: the checkpoint runs on the CPU.")
    return TorchBackend(checkpoint, contract)
