"""Our models and the baselines behind the same three methods, so that one loop times both.

`segment` and `regions` go from a frame in host memory to results there. `stage` makes a batch
ready, and returns a function that runs the network alone: on a GPU, on the default stream.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.bench.baselines import Processing, StockEngine, StockSession
from colonformer_trt.bench.cases import Case
from colonformer_trt.core.bundle import ENGINE, GRAPH
from colonformer_trt.core.frames import FrameFormat
from colonformer_trt.data.pixels import resize
from colonformer_trt.engine.cuda import driver
from colonformer_trt.engine.library import load_library
from colonformer_trt.runtime.gpu_backend import GpuBackend
from colonformer_trt.runtime.loader import Loaded
from colonformer_trt.runtime.result import Detection
from colonformer_trt.runtime.segmenter import Segmenter

if TYPE_CHECKING:
    from colonformer_trt.bench.pytorch import TorchNetwork

Frame = NDArray[np.uint8]
Answer = tuple[NDArray[np.bool_], NDArray[np.float32]]  # the mask and its logits


class OwnRunner:
    def __init__(self, case: Case) -> None:
        self.precision = case.precision
        if case.route == "bundle":
            backend = "tensorrt" if case.on_gpu else "onnxruntime"
            self.segmenter = Segmenter(case.folder, backend, timing_only=True)
        else:
            from colonformer_trt.runtime.torch_backend import TorchGraphBackend, torch_backend

            running = torch_backend(case.load_checkpoint(), case.contract, compile=case.compiled)
            self.segmenter = Segmenter(Loaded(running, case.info))
            if isinstance(running, TorchGraphBackend) and running.precision == "FP16":
                self.precision = "fp16"
        self.description = self.segmenter.backend.description

    def segment(self, frame: Frame) -> Answer:
        result = self.segmenter(frame)
        return result.mask, result.logits

    def regions(self, frame: Frame) -> list[Detection]:
        return self.segmenter(frame).detections

    def stage(self, frames: list[Frame]) -> Callable[[], object]:
        backend, contract = self.segmenter.backend, self.segmenter.contract
        if not contract.fixed_frame:
            frames = [resize(frame, contract.frame.size) for frame in frames]
        if not isinstance(backend, GpuBackend):
            return lambda: backend.submit(frames)()
        backend.submit(frames)()  # leaves them in the graph's input
        stream = driver().CUstream(0)
        return lambda: backend.launch(stream)


class BaselineRunner:
    def __init__(self, case: Case, frame: FrameFormat) -> None:
        contract = case.contract
        self._network = _open_network(case)
        self._processing = Processing(
            frame, contract.network_size, case.info, contract.logit_threshold
        )
        self.description, self.precision = self._network.description, case.precision

    def segment(self, frame: Frame) -> Answer:
        logits = self._logits(frame).copy()
        return self._processing.mask(logits), logits

    def regions(self, frame: Frame) -> list[Detection]:
        return self._processing.regions(self._logits(frame))

    def _logits(self, frame: Frame) -> NDArray[np.float32]:
        self.stage([frame])()
        return self._network.download()[0, 0]

    def stage(self, frames: list[Frame]) -> Callable[[], object]:
        for frame, image in zip(frames, self._network.input, strict=False):
            self._processing.scale_into(frame, image)
        self._network.upload()
        return self._network.launch


def open_runner(case: Case, frame: FrameFormat) -> OwnRunner | BaselineRunner:
    own = case.route in ("bundle", "checkpoint")
    return OwnRunner(case) if own else BaselineRunner(case, frame)


def _open_network(case: Case) -> "TorchNetwork | StockEngine | StockSession":
    """Each has a host buffer `input`, B×3×H×W, and `upload`, `launch` and `download`."""
    if not case.folder:
        from colonformer_trt.bench.pytorch import TorchNetwork

        return TorchNetwork(case)
    if case.on_gpu:
        assert case.library is not None
        return StockEngine(case.folder / ENGINE, load_library(case.library), case.contract)
    return StockSession(case.folder / GRAPH, case.contract)
