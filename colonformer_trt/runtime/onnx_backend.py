"""A bundle's ONNX graph on the CPU."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from colonformer_trt.core.environment import cpu_name
from colonformer_trt.core.errors import CtrtError, is_out_of_memory
from colonformer_trt.core.manifest import Contract
from colonformer_trt.data.pixels import fill_batch
from colonformer_trt.graph.session import cpu_session
from colonformer_trt.runtime.backend import Outputs, never_free_after_fork


class OnnxBackend:
    name = "onnxruntime"

    def __init__(self, graph: Path | bytes, contract: Contract) -> None:
        self.contract = contract
        self.hardware = cpu_name()
        self.description = f"ONNX Runtime {onnxruntime.__version__} on the CPU"
        try:
            self._session = cpu_session(graph)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            if isinstance(error, CtrtError) or is_out_of_memory(error):
                raise
            raise CtrtError(f"{self.description} could not load the graph: {error}") from None
        never_free_after_fork(self._session)

    def submit(
        self, frames: list[NDArray[np.uint8]], *, mask: bool = False
    ) -> Callable[[], Outputs]:
        feed = {self.contract.input.name: fill_batch(frames, self.contract.batch)}
        outputs = Outputs(*self._session.run(None, feed))
        return lambda: outputs

    def close(self) -> None:
        del self._session
