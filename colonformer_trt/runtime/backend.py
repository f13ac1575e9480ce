"""What every backend offers, and the known-answer test that each must pass."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.bundle import KNOWN_FRAME, KNOWN_LOGITS, Bundle
from colonformer_trt.core.manifest import Contract

BackendName = Literal["auto", "tensorrt", "onnxruntime", "torch"]


class Outputs(NamedTuple):
    """A batch's results. The arrays are the caller's: no later call writes to them."""

    mask: NDArray[np.uint8] | None  # None where it was left on the GPU
    logits: NDArray[np.float32]
    score: NDArray[np.float32]
    area: NDArray[np.int32]


class Backend(Protocol):
    name: str
    hardware: str
    description: str
    contract: Contract

    def submit(self, frames: list[NDArray[np.uint8]]) -> Callable[[], Outputs]:
        """Start on up to a batch of frames. The function returned waits for their results."""

    def close(self) -> None: ...


def known_answer_error(backend: Backend, bundle: Bundle) -> float:
    """The largest error in any logit, with a different frame in every batch slot.

    Masks would not do: a dead engine and a healthy one may both give an empty mask.
    """
    contract = bundle.manifest.contract
    frames = np.fromfile(bundle.path / KNOWN_FRAME, np.uint8).reshape(contract.input.shape)
    expected = np.fromfile(bundle.path / KNOWN_LOGITS, "<f4")
    return float(np.abs(backend.submit(list(frames))().logits.ravel() - expected).max())
