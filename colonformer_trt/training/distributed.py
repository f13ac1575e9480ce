"""Where this process trains, and its place among the processes that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
import torch.distributed as dist

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import choose

T = TypeVar("T")
DeviceKind = Literal["auto", "cuda", "cpu"]


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Only rank zero touches the run's folder, so machines need not share a disk."""
        return self.rank == 0

    def all_gather(self, value: T) -> list[T]:
        """Every process's `value`, in order of rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Rank zero's `value`."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values)
        return values[0]


@contextmanager
def process_group(device: str = "auto") -> Iterator[ProcessGroup]:
    chosen = choose_device(device)
    starts_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if starts_group:
        dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        joined = dist.is_available() and dist.is_initialized()
        yield (
            ProcessGroup(chosen, dist.get_rank(), dist.get_world_size())
            if joined
            else ProcessGroup(chosen)
        )
    finally:
        if starts_group:
            dist.destroy_process_group()


def choose_device(name: str) -> torch.device:
    kind = choose("device", name, DeviceKind)
    if kind == "cpu" or (kind == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, found = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= found:
        raise InputError(
            f"This needs {index + 1} CUDA devices, and PyTorch finds {found}. "
            "Start one process per GPU, or use --device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
