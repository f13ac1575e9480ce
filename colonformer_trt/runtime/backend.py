"""What every backend offers."""

import ctypes
import os
import weakref
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.manifest import Contract

BackendName = Literal["auto", "tensorrt", "onnxruntime", "torch", "compile"]


class Outputs(NamedTuple):
    """A batch's results. The arrays are the caller's: no later call writes to them."""

    mask: NDArray[np.uint8] | None  # None where it was left on the GPU
    logits: NDArray[np.float32]
    score: NDArray[np.float32]
    area: NDArray[np.int32]
    thumbnail: NDArray[np.float32] | None = None  # a version 1 bundle has none


class Backend(Protocol):
    name: str
    hardware: str
    description: str
    contract: Contract

    def submit(
        self, frames: list[NDArray[np.uint8]], *, mask: bool = False
    ) -> Callable[[], Outputs]:
        """Start on up to a batch of frames. The function returned waits for their results.

        The frames may be overwritten once this returns. A GPU sends its mask only if asked.
        """

    def close(self) -> None: ...


_never_freed: weakref.WeakSet[object] = weakref.WeakSet()


def never_free_after_fork(resource: object) -> None:
    """A forked child lacks its parent's threads and GPU, and freeing would wait for them."""
    _never_freed.add(resource)


def _leak_inherited() -> None:
    for resource in _never_freed:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))  # not freed even at exit


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited)
