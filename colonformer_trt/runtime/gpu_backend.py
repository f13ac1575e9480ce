"""Feeding a captured CUDA graph: the copies, events and buffers that both GPU backends share."""

import atexit
import ctypes
import gc
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.manifest import Contract, Tensor
from colonformer_trt.engine import cuda
from colonformer_trt.engine.cuda import checked
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.gpu_arrays import DeviceImage


@dataclass
class _Slot:
    """The buffers of one batch in flight."""

    host_input: NDArray[np.uint8]
    device_input: int
    host_outputs: list[NDArray[Any]]
    uploaded: Any
    done: Any
    collect: Callable[[], Outputs] | None = None


def _release(lock: Any, context: Any, cleanup: ExitStack, slots: list[_Slot]) -> None:
    with lock, cuda.entered(context), cleanup:
        while slots:
            if collect := slots.pop().collect:
                collect()


class GpuBackend:
    """Two slots take turns, so that one batch is uploaded while the other is computed.

    A subclass's `_capture` gives the graph and the fixed addresses of its input and outputs.
    Everything is allocated here, once, in the CUDA context of the thread that creates it.
    Neither `_cleanup` nor a result may refer to the backend, or dropping it would free nothing.
    """

    name: str
    description: str

    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.hardware = str(cuda.current_gpu())
        self._cu = cuda.driver()
        self._context = cuda.callers_context()
        self._lock = threading.RLock()
        self._cleanup = ExitStack()
        self._slots: list[_Slot] = []
        self._release = weakref.finalize(
            self, _release, self._lock, self._context, self._cleanup, self._slots
        )
        atexit.register(self._release)  # so that it runs before pycuda destroys its context
        gc.collect()  # GPU memory that is collected in mid-capture would break the capture
        try:
            with cuda.entered(self._context):
                self._stream, self._upload_stream = self._new_stream(), self._new_stream()
                self._graph, self.input_address, self.output_addresses = self._capture()
                self._slots += [self._new_slot(), self._new_slot()]
        except BaseException:
            self.close()
            raise

    def _capture(self) -> tuple[Any, int, list[int]]:
        raise NotImplementedError

    def submit(self, frames: list[NDArray[np.uint8]]) -> Callable[[], Outputs]:
        cu = self._cu
        with self._lock, cuda.entered(self._context):
            slot = self._next_slot(self._stream)
            for staged, frame in zip(slot.host_input, frames, strict=False):
                np.copyto(staged, frame)
            size, source = slot.host_input[: len(frames)].nbytes, slot.host_input.ctypes.data
            checked(cu.cuMemcpyHtoDAsync(slot.device_input, source, size, self._upload_stream))
            checked(cu.cuEventRecord(slot.uploaded, self._upload_stream))
            checked(cu.cuStreamWaitEvent(self._stream, slot.uploaded, 0))
            checked(cu.cuMemcpyDtoDAsync(self.input_address, slot.device_input, size, self._stream))
            self.launch(self._stream)
            return self._download(slot, self._stream, with_mask=True)

    def submit_on_device(
        self, frame: DeviceImage, mask: DeviceImage | None, stream: int | None
    ) -> Callable[[], Outputs]:
        """Queue one frame on `stream`. With none known, wait for the GPU before and after."""
        cu = self._cu
        images = [frame] if mask is None else [frame, mask]
        handle = frame.stream if stream is None else stream
        queue = self._stream if handle is None else cu.CUstream(handle)
        with self._lock, cuda.entered(self._context):
            slot = self._next_slot(queue)
            for image in images:
                self._check_pointer(image)
                if image.stream not in (None, handle):
                    checked(cu.cuEventRecord(slot.uploaded, cu.CUstream(image.stream)))
                    checked(cu.cuStreamWaitEvent(queue, slot.uploaded, 0))
            if stream is None and any(image.stream is None for image in images):
                checked(cu.cuCtxSynchronize())
            self._copy_rows(
                frame, (frame.pointer, frame.pitch), (self.input_address, frame.row_bytes), queue
            )
            self.launch(queue)
            if mask is not None:
                packed = self.output_addresses[0], mask.row_bytes
                self._copy_rows(mask, packed, (mask.pointer, mask.pitch), queue)
            collect = self._download(slot, queue, with_mask=False, holding=images)
            if stream is None:
                collect()
            return collect

    def launch(self, stream: Any) -> None:
        """Queue the graph alone, on the input that it last had."""
        checked(self._cu.cuGraphLaunch(self._graph, stream))

    def close(self) -> None:
        self._release()

    def _next_slot(self, stream: Any) -> _Slot:
        self._slots.reverse()
        slot, other = self._slots
        if slot.collect:
            slot.collect()  # its results are saved before its buffers are reused
        # The graph has one set of buffers, and its last launch may be on another stream.
        checked(self._cu.cuStreamWaitEvent(stream, other.done, 0))
        return slot

    def _download(
        self, slot: _Slot, stream: Any, *, with_mask: bool, holding: object = None
    ) -> Callable[[], Outputs]:
        cu, lock, context = self._cu, self._lock, self._context
        pairs = list(zip(slot.host_outputs, self.output_addresses, strict=True))
        for host, device in pairs if with_mask else pairs[1:]:
            checked(cu.cuMemcpyDtoHAsync(host.ctypes.data, device, host.nbytes, stream))
        checked(cu.cuEventRecord(slot.done, stream))
        outputs, backend = None, weakref.ref(self)

        def collect() -> Outputs:
            nonlocal outputs, holding
            _alive = backend()  # so that no garbage collection frees the buffers in mid-copy
            with lock:
                if outputs is None:
                    with cuda.entered(context):
                        checked(cu.cuEventSynchronize(slot.done))
                    mask, logits, score, area = slot.host_outputs
                    # Most frames hold no polyp, and then the mask need not be copied.
                    kept = mask.copy() if with_mask and area.any() else None
                    outputs, holding = Outputs(kept, logits.copy(), score.copy(), area.copy()), None
                return outputs

        slot.collect = collect
        return collect

    def _check_pointer(self, image: DeviceImage) -> None:
        cu = self._cu
        ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, device = cu.cuPointerGetAttribute(ordinal, image.pointer)
        if status or device != int(checked(cu.cuCtxGetDevice())):
            raise InputError(
                f"The array is not in the memory of this model's GPU, {self.hardware}."
            )

    def _copy_rows(
        self, image: DeviceImage, source: tuple[int, int], target: tuple[int, int], stream: Any
    ) -> None:
        """`source` and `target` are each an address and a row pitch."""
        cu = self._cu
        if image.pitch == image.row_bytes:
            checked(cu.cuMemcpyAsync(target[0], source[0], image.rows * image.row_bytes, stream))
            return
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        (copy.srcDevice, copy.srcPitch), (copy.dstDevice, copy.dstPitch) = source, target
        copy.WidthInBytes, copy.Height = image.row_bytes, image.rows
        checked(cu.cuMemcpy2DAsync(copy, stream))

    def _own(self, created: tuple[Any, ...], destroy: Callable[[Any], object]) -> Any:
        resource = checked(created)
        self._cleanup.callback(destroy, resource)
        return resource

    def _drop_on_close(self, *attributes: str) -> None:
        """Last named, first dropped, and while the CUDA context is current."""
        for name in attributes:
            self._cleanup.callback(vars(self).pop, name, None)

    def _new_stream(self) -> Any:
        flags = self._cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self._own(self._cu.cuStreamCreate(flags), self._cu.cuStreamDestroy)

    def _new_device_buffer(self, tensor: Tensor) -> int:
        address = int(self._own(self._cu.cuMemAlloc(tensor.nbytes), self._cu.cuMemFree))
        checked(self._cu.cuMemsetD8Async(address, 0, tensor.nbytes, self._stream))
        checked(self._cu.cuStreamSynchronize(self._stream))
        return address

    def new_pinned_array(self, tensor: Tensor) -> NDArray[Any]:
        """Page-locked memory that lasts until `close`. The backend's context must be current."""
        address = int(self._own(self._cu.cuMemAllocHost(tensor.nbytes), self._cu.cuMemFreeHost))
        memory = (ctypes.c_ubyte * tensor.nbytes).from_address(address)
        return np.frombuffer(memoryview(memory), tensor.dtype).reshape(tensor.shape)

    def _new_slot(self) -> _Slot:
        cu, contract = self._cu, self.contract
        flags = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return _Slot(
            self.new_pinned_array(contract.input),
            self._new_device_buffer(contract.input),
            [self.new_pinned_array(output) for output in contract.outputs],
            uploaded=self._own(cu.cuEventCreate(flags), cu.cuEventDestroy),
            done=self._own(cu.cuEventCreate(flags), cu.cuEventDestroy),
        )
