"""ONNX to engine. Precision is in the graph, so one route serves every TensorRT version."""

import signal
import threading
from pathlib import Path
from typing import Any

from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.interruption import interruption
from colonformer_trt.core.progress import Advance, progress
from colonformer_trt.engine.library import CacheFile
from colonformer_trt.engine.targets import Target, name_targets


def build_engine(graph: Path, engine: Path, target: Target) -> None:
    # Ctrl-C is raised at the end, since TensorRT swallows what its callbacks raise.
    would_raise = callable(signal.getsignal(signal.SIGINT))
    with interruption([signal.SIGINT] if would_raise else []) as interrupted:
        try:
            _build(graph, engine, target, interrupted)
        finally:
            if interrupted.is_set():
                raise KeyboardInterrupt from None


def prepare_build(graph: Path, target: Target) -> tuple[Any, Any, Any, Any]:
    """A builder, its network and settings, and the parser, which owns the network's weights."""
    library, trt = target.library, target.library.api
    builder = library.start(trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # what the graph keeps in FP32 must be FP32
    if library.name == "tensorrt_rtx":
        _set_capabilities(config, target)
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse(graph.read_bytes()):
        raise CtrtError(f"{library} cannot read the graph: {parser.get_error(0)}")
    return builder, network, config, parser


def _build(graph: Path, engine: Path, target: Target, interrupted: threading.Event) -> None:
    library = target.library
    builder, network, config, _parser = prepare_build(graph, target)
    # TensorRT-RTX times nothing while it builds, so it has nothing to cache.
    timings = None
    if library.name == "tensorrt":
        timings = CacheFile(f"timing-{library.version}-sm{target.capabilities[0]}")
        cache = config.create_timing_cache(timings.read())
        if not cache or not config.set_timing_cache(cache, ignore_mismatch=False):
            config.set_timing_cache(cache := config.create_timing_cache(b""), False)
            library.take_errors()

    with progress(f"Building the engine with {library}") as advance:
        config.progress_monitor = _monitor(library.api, advance, interrupted)
        plan = builder.build_serialized_network(network, config)
    if plan is None:
        gpus = target.gpu or name_targets(target.capabilities)
        raise CtrtError(f"{library} could not build the engine for {gpus}: {library.take_errors()}")
    engine.write_bytes(plan)
    if timings:
        timings.write(config.get_timing_cache().serialize())


def _set_capabilities(config: Any, target: Target) -> None:
    names = ["CURRENT"] if target.gpu else [f"SM{each}" for each in target.capabilities]
    config.num_compute_capabilities = len(names)
    for index, name in enumerate(names):
        if not config.set_compute_capability(
            getattr(target.library.api.ComputeCapability, name), index
        ):
            raise CtrtError(f"{target.library} refuses {name}: {target.library.take_errors()}")


def _monitor(trt: Any, advance: Advance, interrupted: threading.Event) -> Any:
    class Monitor(trt.IProgressMonitor):
        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            self.step_complete(name, 0)

        def step_complete(self, name: str, step: int) -> bool:
            advance(1, name)
            return not interrupted.is_set()

        def phase_finish(self, name: str) -> None:
            pass

    return Monitor()
