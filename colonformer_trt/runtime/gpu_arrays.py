"""Reading other libraries' GPU arrays and streams."""

import math
from typing import Any, NamedTuple

from colonformer_trt.core.errors import InputError


class DeviceImage(NamedTuple):
    """Rows of bytes in GPU memory, which may have padding between them."""

    owner: Any  # held, so that the memory outlives the work that is queued on it
    pointer: int
    shape: tuple[int, ...]
    row_bytes: int
    pitch: int
    stream: int | None  # the stream on which the owner says its contents are being written


def device_image(
    array: Any, what: str, *, writable: bool = False, uint16: bool = False
) -> DeviceImage:
    """With `uint16`, such an array is taken too, as bytes: its last axis is twice as long."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise InputError(f"{what} must be a GPU array, not {type(array).__name__}.")
    item = 2 if uint16 and interface["typestr"] == "<u2" else 1
    if item == 1 and interface["typestr"][1:] not in (("u1", "b1") if writable else ("u1",)):
        raise InputError(f"{what} must be uint8, not {interface['typestr']}.")
    pointer, read_only = interface["data"]
    if writable and read_only:
        raise InputError(f"{what} is read-only.")
    shape = tuple(interface["shape"])
    packed = [item * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = list(interface.get("strides") or packed)
    row_bytes, pitch = (packed[0], strides[0]) if len(shape) > 1 else [item * math.prod(shape)] * 2
    within_rows = list(zip(shape, strides, packed, strict=True))[len(shape) > 1 :]
    if pitch < row_bytes or any(n > 1 and step != dense for n, step, dense in within_rows):
        raise InputError(f"{what} must have contiguous rows. Make a contiguous copy of it.")
    shape = (*shape[:-1], item * shape[-1]) if shape else shape
    return DeviceImage(array, int(pointer), shape, row_bytes, pitch, interface.get("stream"))


def stream_handle(stream: Any) -> int:
    """The CUDA handle of a torch, CuPy, pycuda, cuda.core or cuda-bindings stream, or an int."""
    for attribute in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if not hasattr(stream, "__int__"):
        raise InputError(
            f"stream must be a CUDA stream or its handle, not {type(stream).__name__}."
        )
    return int(stream)
