"""What a GPU backend asks of the driver, and when. A recorder stands in for the driver."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from colonformer_trt.core.manifest import Tensor
from colonformer_trt.engine import cuda
from colonformer_trt.runtime.gpu_arrays import DeviceImage
from colonformer_trt.runtime.gpu_backend import GpuBackend
from tests.support import ROOT

bindings = pytest.importorskip("cuda.bindings.driver")

FRAME = np.zeros((2, 2, 3), np.uint8)
CONTRACT = SimpleNamespace(
    input=Tensor("frame", "uint8", (1, *FRAME.shape)),
    outputs=[Tensor(name, "float32", (1,)) for name in ("mask", "logits", "score", "area")],
)


class Recorder:
    def __init__(self):
        self.calls, self._memory = [], ctypes.create_string_buffer(64)

    def __getattr__(self, name):
        real = getattr(bindings, name)

        def call(*_):
            self.calls.append(name)
            return 0, ctypes.addressof(self._memory)

        return call if name.startswith("cu") else real


class Backend(GpuBackend):
    def _capture(self):
        self._drop_on_close("engine")
        return 1, self._new_device_buffer(CONTRACT.input), [1, 2, 3, 4]


def open_backend(patch):
    driver = Recorder()
    patch.setattr(cuda, "driver", lambda: driver)
    patch.setattr(cuda, "current_gpu", lambda: "a recorder")
    return Backend(CONTRACT), driver.calls


def test_a_dropped_backend_finishes_its_work_and_frees_everything(monkeypatch):
    backend, calls = open_backend(monkeypatch)
    wait = backend.submit([FRAME])
    del backend
    assert calls.index("cuEventSynchronize") < calls.index("cuMemFreeHost")
    for made, freed in (
        ("cuMemAlloc", "cuMemFree"),
        ("cuMemAllocHost", "cuMemFreeHost"),
        ("cuEventCreate", "cuEventDestroy"),
        ("cuStreamCreate", "cuStreamDestroy"),
        ("cuCtxPushCurrent", "cuCtxPopCurrent"),
    ):
        assert calls.count(made) == calls.count(freed) > 0
    calls.clear()
    assert wait().logits.shape == (1,)
    assert not calls


def test_an_unclosed_backend_is_freed_before_its_callers_context():
    program = """
import atexit, pytest, weakref
weakref.finalize(pytest, int)  # as any library may have done by now
atexit.register(lambda: print(calls.count("cuMemFree")))  # where pycuda destroys its context
from tests.runtime.test_gpu_lifetimes import open_backend
backend, calls = open_backend(pytest.MonkeyPatch())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT).strip() == b"3"


@pytest.mark.parametrize(("masks_stream", "waits"), [(None, True), (8, False)])
def test_a_mask_that_names_no_stream_is_waited_for(monkeypatch, masks_stream, waits):
    backend, calls = open_backend(monkeypatch)
    frame, mask = (DeviceImage(None, 64, (2, 2), 2, 2, 2, stream) for stream in (7, masks_stream))
    backend.submit_on_device(frame, mask, None)
    backend.close()
    assert ("cuCtxSynchronize" in calls) == waits
