"""Feeding a network on a GPU: the copies, events and buffers that both GPU backends share."""

import atexit
import ctypes
import gc
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box
from colonformer_trt.core.manifest import Contract, Tensor
from colonformer_trt.engine import cuda
from colonformer_trt.engine.cuda import checked
from colonformer_trt.runtime.backend import Outputs, never_free_after_fork
from colonformer_trt.runtime.gpu_arrays import DeviceImage


class _Rows(NamedTuple):
    """Bytes on the GPU, or in page-locked memory."""

    address: int
    pitch: int

    def only(self, rows: range) -> "_Rows":
        return _Rows(self.address + rows.start * self.pitch, rows.step * self.pitch)


@dataclass
class _Slot:
    """The buffers of one batch in flight."""

    host_input: NDArray[np.uint8]
    device_input: int
    host_outputs: list[NDArray[Any]]  # all but the mask
    uploaded: Any
    done: Any
    collect: Callable[[], Outputs] | None = None


def _release(pid: int, lock: Any, context: Any, cleanup: ExitStack, slots: list[_Slot]) -> None:
    if os.getpid() != pid:
        return
    with lock, cuda.entered(context), cleanup:
        while slots:
            if collect := slots.pop().collect:
                collect()


def _free_pinned(pid: int, context: Any, address: int) -> None:
    cu = cuda.driver()
    # If the caller has destroyed its context, the memory went with it.
    if os.getpid() == pid and not cu.cuCtxPushCurrent(context)[0]:
        cu.cuMemFreeHost(address)
        cu.cuCtxPopCurrent()


class GpuBackend:
    """Two slots take turns, so that one batch is uploaded while the other is computed.

    A subclass's `_start` gives the fixed addresses of the input and outputs, and `launch` runs
    on them. Everything is allocated here, once, in the CUDA context of the thread that creates it.
    Neither `_cleanup` nor a result may refer to the backend, or dropping it would free nothing.
    """

    name: str
    description: str

    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.hardware = str(cuda.current_gpu())
        self._cu = cuda.driver()
        self._context = cuda.callers_context()
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._cleanup = ExitStack()
        self._slots: list[_Slot] = []
        self._windows = contract.frame.windows
        self._release = weakref.finalize(
            self, _release, self._pid, self._lock, self._context, self._cleanup, self._slots
        )
        atexit.register(self._release)  # so that it runs before pycuda destroys its context
        never_free_after_fork(self)
        gc.collect()  # GPU memory that is collected in mid-capture would break the capture
        try:
            with cuda.entered(self._context):
                self._stream, self._upload_stream = self._new_stream(), self._new_stream()
                self.input_address, self.output_addresses = self._start()
                self._slots += [self._new_slot(), self._new_slot()]
        except BaseException:
            self.close()
            raise

    def _start(self) -> tuple[int, list[int]]:
        raise NotImplementedError

    def launch(self, stream: Any) -> None:
        """Queue the network alone, on the input that it last had."""
        raise NotImplementedError

    def submit(
        self, frames: list[NDArray[np.uint8]], *, mask: bool = False
    ) -> Callable[[], Outputs]:
        cu = self._cu
        self._check_process()
        with self._lock, cuda.entered(self._context):
            slot = self._next_slot(self._stream)
            borrowed = False
            for index, frame in enumerate(frames):
                source = self._page_locked(frame)
                borrowed |= source is not None
                source = source or self._stage(frame, slot.host_input[index])
                self._upload(source, self._packed(slot.device_input, index))
            checked(cu.cuEventRecord(slot.uploaded, self._upload_stream))
            checked(cu.cuStreamWaitEvent(self._stream, slot.uploaded, 0))
            for index in range(len(frames)):
                uploaded = self._packed(slot.device_input, index)
                self._fill_input(uploaded, index, self._stream)
            self.launch(self._stream)
            collect = self._download(slot, self._stream)
            if borrowed:  # the caller may capture its next frame into the same memory
                checked(cu.cuEventSynchronize(slot.uploaded))
            if not mask:
                return collect
            masks = self._read(self.contract.outputs[0], self.output_addresses[0])
            return lambda: collect()._replace(mask=masks)

    def submit_on_device(
        self, frame: DeviceImage, mask: DeviceImage | None, stream: int | None
    ) -> Callable[[], Outputs]:
        """Queue one frame on `stream`. With none known, wait for the GPU before and after."""
        cu = self._cu
        images = [frame] if mask is None else [frame, mask]
        handle = frame.stream if stream is None else stream
        queue = self._stream if handle is None else cu.CUstream(handle)
        self._check_process()
        with self._lock, cuda.entered(self._context):
            slot = self._next_slot(queue)
            for image in images:
                self._check_pointer(image)
                if image.stream not in (None, handle):
                    checked(cu.cuEventRecord(slot.uploaded, cu.CUstream(image.stream)))
                    checked(cu.cuStreamWaitEvent(queue, slot.uploaded, 0))
            if stream is None and any(image.stream is None for image in images):
                checked(cu.cuCtxSynchronize())
            padded = len(frame.shape) > 1
            rows = _Rows(frame.pointer, frame.pitch) if padded else self._packed(frame.pointer, 0)
            self._fill_input(rows, 0, queue)
            self.launch(queue)
            if mask is not None:
                computed = _Rows(self.output_addresses[0], mask.row_bytes)
                whole = self.contract.frame.size.whole
                self._copy(whole, computed, _Rows(mask.pointer, mask.pitch), queue)
            collect = self._download(slot, queue, holding=images)
            if stream is None:
                collect()
            return collect

    def pinned_array(self, tensor: Tensor) -> NDArray[Any]:
        """Zeros in page-locked memory, which lasts as long as the array or any view of it."""
        self._check_process()
        with cuda.entered(self._context):
            address = int(checked(self._cu.cuMemAllocHost(tensor.nbytes)))
        array = _array_at(address, tensor)
        array.fill(0)
        free = weakref.finalize(array.base, _free_pinned, self._pid, self._context, address)
        free.atexit = False  # a capture thread may still be writing then
        return array

    def close(self) -> None:
        self._release()

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise InputError(
                "CUDA does not survive a fork. Start the process with multiprocessing's spawn "
                "method, and open the model there."
            )

    def _next_slot(self, stream: Any) -> _Slot:
        self._slots.reverse()
        slot, other = self._slots
        if slot.collect:
            slot.collect()  # its results are saved before its buffers are reused
        # The network has one set of buffers, and its last launch may be on another stream.
        checked(self._cu.cuStreamWaitEvent(stream, other.done, 0))
        return slot

    def _page_locked(self, frame: NDArray[np.uint8]) -> _Rows | None:
        """A host frame's own rows, if the GPU can read them where they lie."""
        cu, rows = self._cu, _Rows(frame.ctypes.data, frame.strides[0])
        if not frame[0].flags.c_contiguous or rows.pitch < frame[0].nbytes:
            return None
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        status, kind = cu.cuPointerGetAttribute(attribute, rows.address)
        return rows if not status and kind == cu.CUmemorytype.CU_MEMORYTYPE_HOST else None

    def _stage(self, frame: NDArray[np.uint8], staged: NDArray[np.uint8]) -> _Rows:
        for window in self._windows:
            np.copyto(staged[window.slices], frame[window.slices])
        return self._packed(staged.ctypes.data, 0)

    def _packed(self, batch_address: int, index: int) -> _Rows:
        rows, columns, depth = self.contract.frame.shape
        return _Rows(batch_address + index * rows * columns * depth, columns * depth)

    def _upload(self, source: _Rows, target: _Rows) -> None:
        """Only what the network reads of a frame."""
        depth = self.contract.frame.shape[2]
        for rows, columns in self._windows:
            part = Box(columns.start * depth, 0, len(columns) * depth, len(rows))
            self._copy(part, source.only(rows), target.only(rows), self._upload_stream)

    def _fill_input(self, source: _Rows, index: int, stream: Any) -> None:
        """Whole rows: within a GPU a plain copy is cheap, and a pitched one may be refused."""
        target = self._packed(self.input_address, index)
        for rows, _ in self._windows:
            part = Box(0, rows.start, target.pitch, rows.stop - rows.start)
            self._copy(part, source, target, stream)

    def _copy(self, part: Box, source: _Rows, target: _Rows, stream: Any) -> None:
        """`part` is in bytes and rows."""
        cu = self._cu
        start, end = (side.address + part.y * side.pitch + part.x for side in (source, target))
        if source.pitch == target.pitch == part.width:
            checked(cu.cuMemcpyAsync(end, start, part.width * part.height, stream))
            return
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        copy.srcDevice, copy.srcPitch = start, source.pitch
        copy.dstDevice, copy.dstPitch = end, target.pitch
        copy.WidthInBytes, copy.Height = part.width, part.height
        checked(cu.cuMemcpy2DAsync(copy, stream))

    def _read(self, tensor: Tensor, address: int) -> NDArray[Any]:
        """Wait for the backend's own stream, and fetch a whole tensor. It is for checks."""
        array = np.empty(tensor.shape, tensor.dtype)
        checked(self._cu.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self._stream))
        checked(self._cu.cuStreamSynchronize(self._stream))
        return array

    def _download(self, slot: _Slot, stream: Any, holding: object = None) -> Callable[[], Outputs]:
        cu, lock, context = self._cu, self._lock, self._context
        for host, device in zip(slot.host_outputs, self.output_addresses[1:], strict=True):
            checked(cu.cuMemcpyDtoHAsync(host.ctypes.data, device, host.nbytes, stream))
        checked(cu.cuEventRecord(slot.done, stream))
        outputs, backend, hosts, done = None, weakref.ref(self), slot.host_outputs, slot.done

        def collect() -> Outputs:
            nonlocal outputs, holding
            _alive = backend()  # so that no garbage collection frees the buffers in mid-copy
            with lock:
                if outputs is None:
                    with cuda.entered(context):
                        checked(cu.cuEventSynchronize(done))
                    outputs, holding = Outputs(None, *(host.copy() for host in hosts)), None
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

    def _new_host_buffer(self, tensor: Tensor) -> NDArray[Any]:
        address = self._own(self._cu.cuMemAllocHost(tensor.nbytes), self._cu.cuMemFreeHost)
        return _array_at(int(address), tensor)

    def _new_slot(self) -> _Slot:
        cu, contract = self._cu, self.contract
        flags = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return _Slot(
            self._new_host_buffer(contract.input),
            self._new_device_buffer(contract.input),
            [self._new_host_buffer(output) for output in contract.outputs[1:]],
            uploaded=self._own(cu.cuEventCreate(flags), cu.cuEventDestroy),
            done=self._own(cu.cuEventCreate(flags), cu.cuEventDestroy),
        )


def _array_at(address: int, tensor: Tensor) -> NDArray[Any]:
    memory: Any = (ctypes.c_ubyte * tensor.nbytes).from_address(address)
    return np.ndarray(tensor.shape, tensor.dtype, memory)
