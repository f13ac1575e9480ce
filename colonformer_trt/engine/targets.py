"""Choosing the library and the GPUs to build an engine for."""

import re
from typing import NamedTuple

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.manifest import EngineInfo
from colonformer_trt.engine.cuda import Gpu, current_gpu
from colonformer_trt.engine.library import (
    Library,
    Unavailable,
    installed_libraries,
    load_library,
)

TURING = 75


class Target(NamedTuple):
    library: Library
    capabilities: tuple[int, ...]
    gpu: Gpu | None  # set when the engine is for the GPU at hand

    @classmethod
    def local(cls, library: Library) -> "Target":
        """For this machine's GPU, which must exist."""
        return _target_for(library, None, current_gpu())

    @property
    def info(self) -> EngineInfo:
        built_on = self.gpu.name if self.gpu else None
        return EngineInfo(self.library.name, self.library.version, self.capabilities, built_on)


def name_targets(capabilities: tuple[int, ...]) -> str:
    return ", ".join(f"sm{capability}" for capability in capabilities)


def parse_target(text: str) -> tuple[int, ...]:
    """Read "sm86", or several with commas."""
    matches = [re.fullmatch(r"sm_?(\d{2,3})", part.strip().lower()) for part in text.split(",")]
    if not all(matches):
        raise InputError(f"{text!r} is not a target. Write a compute capability, such as sm86.")
    return tuple(sorted({int(match[1]) for match in matches if match}))


def choose_target(text: str | None = None) -> Target:
    """With no target: the GPU at hand or, with none, every RTX GPU from Ampere on."""
    wanted = parse_target(text) if text is not None else None
    gpu = current_gpu()
    if gpu and wanted not in (None, (gpu.capability,)):
        gpu = None
    reasons = []
    for name in installed_libraries():
        try:
            return _target_for(load_library(name), wanted, gpu)
        except Unavailable as error:
            reasons.append(str(error))
    raise Unavailable("; ".join(reasons) or "TensorRT is not installed")


def _target_for(library: Library, wanted: tuple[int, ...] | None, gpu: Gpu | None) -> Target:
    if gpu:
        library.check_driver()
    if library.name == "tensorrt":
        if gpu is None:
            raise Unavailable(f"{library} builds only on the GPU that will run the engine")
        return Target(library, (gpu.capability,), gpu)
    names = library.api.ComputeCapability.__members__
    listed = (int(name[2:]) for name in names if re.fullmatch(r"SM\d+", name))
    # On Turing it has no FP32 matrix product, which every graph needs.
    known = tuple(sorted(each for each in listed if each > TURING))
    chosen = (gpu.capability,) if gpu else wanted or known
    # For a GPU at hand that it does not list, such as an H100, it builds what it then cannot load.
    if not set(chosen) <= set(known):
        raise Unavailable(
            f"{library} serves only {name_targets(known)}, so {gpu or name_targets(chosen)} needs "
            "standard TensorRT (pip install tensorrt)"
        )
    return Target(library, chosen, gpu)
