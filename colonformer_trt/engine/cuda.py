"""The CUDA driver, through cuda-bindings. It needs no toolkit, only the driver's own library."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from colonformer_trt.core.errors import CtrtError


class Gpu(NamedTuple):
    name: str
    capability: int  # 86 for compute capability 8.6

    def __str__(self) -> str:
        return f"{self.name} (sm{self.capability})"


def checked(result: tuple[Any, ...]) -> Any:
    """Unwrap a driver call's `(status, value)`."""
    status, *values = result
    if status:
        raise CtrtError(f"CUDA failed with {status.name}. Check the GPU with nvidia-smi.")
    return values[0] if values else None


@cache
def driver() -> Any:
    """The initialised driver module, or None if there is no driver or no device."""
    try:
        from cuda.bindings import driver as cu

        (status,) = cu.cuInit(0)
    except (ImportError, RuntimeError):
        return None
    if status in (cu.CUresult.CUDA_ERROR_NO_DEVICE, cu.CUresult.CUDA_ERROR_STUB_LIBRARY):
        return None
    checked((status,))  # a broken driver is not the same as having none
    return cu


def current_gpu() -> Gpu | None:
    """The device of this thread's CUDA context, or else the first device."""
    if not (cu := driver()):
        return None
    has_context = int(checked(cu.cuCtxGetCurrent()))
    device = checked(cu.cuCtxGetDevice() if has_context else cu.cuDeviceGet(0))
    major, minor = (
        checked(cu.cuDeviceGetAttribute(attribute, device))
        for attribute in (
            cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    name = checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
    return Gpu(name, 10 * major + minor)


@cache
def _primary_context() -> Any:
    """Kept until the process ends, as the CUDA runtime keeps it."""
    cu = driver()
    return checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(0))))


def callers_context() -> Any:
    """This thread's context if it has one (pycuda makes its own), or else the primary one."""
    context = checked(driver().cuCtxGetCurrent())
    return context if int(context) else _primary_context()


@contextmanager
def entered(context: Any) -> Iterator[None]:
    checked(driver().cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver().cuCtxPopCurrent()
