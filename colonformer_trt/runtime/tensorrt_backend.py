"""A bundle's TensorRT engine, captured in a CUDA graph."""

from pathlib import Path
from typing import Any

from colonformer_trt.core.bundle import ENGINE, Bundle
from colonformer_trt.core.errors import CtrtError, InputError
from colonformer_trt.core.manifest import Contract
from colonformer_trt.engine.cuda import checked, current_gpu, entered
from colonformer_trt.engine.library import TITLES, Library, Unavailable, load_library
from colonformer_trt.engine.targets import name_targets
from colonformer_trt.runtime.gpu_backend import GpuBackend


def library_for(bundle: Bundle) -> Library:
    """The library that can load the engine here. TensorRT itself would not say what is wrong."""
    engine, gpu = bundle.manifest.engine, current_gpu()
    cure = f"Run on this machine: {bundle.build_command}"
    if gpu is None:
        raise InputError("TensorRT needs a CUDA device, and there is none. Use onnxruntime.")
    if engine is None:
        raise InputError(f"{bundle.path} has no engine yet. {cure}")
    if gpu.capability not in engine.targets:
        targets = name_targets(engine.targets)
        raise InputError(f"The engine is built for {targets}, and this GPU is {gpu}. {cure}")
    built_with = f"The engine is built with {TITLES[engine.library]} {engine.version}"
    try:
        library = load_library(engine.library)
    except Unavailable as error:
        raise InputError(f"{built_with}, but {error}. {cure}") from None
    if library.version != engine.version:
        raise InputError(f"{built_with}, and this machine has {library.version}. {cure}")
    return library


class EngineBackend(GpuBackend):
    """Any engine file with the contract's tensors. `cure` ends an error's message."""

    name = "tensorrt"

    def __init__(self, plan: Path, library: Library, contract: Contract, cure: str) -> None:
        self._plan, self._library, self._cure = plan, library, cure
        super().__init__(contract)
        self.description = f"{self._library} on {self.hardware}"

    def time_layers(self, runs: int) -> list[tuple[str, float]]:
        """Each layer's name and milliseconds in each run. A CUDA graph would hide them."""
        readings: list[tuple[str, float]] = []
        base: Any = self._library.api.IProfiler

        class Profiler(base):
            def report_layer_time(self, layer_name: str, ms: float) -> None:
                readings.append((layer_name, ms))

        self._execution.profiler = self._profiler = Profiler()  # it must outlive the runs
        with self._lock, entered(self._context):
            self._run()  # to warm up
            readings.clear()
            for _ in range(runs):
                self._run()
        return readings

    def _run(self) -> None:
        self._require(self._execution.execute_async_v3(int(self._stream)), "run")
        checked(self._cu.cuStreamSynchronize(self._stream))

    def _capture(self) -> tuple[Any, int, list[int]]:
        cu, library = self._cu, self._library
        library.take_errors()
        self._drop_on_close("_runtime", "_engine", "_execution")
        self._runtime = library.api.Runtime(library.logger)
        plan = self._plan.read_bytes()
        self._engine = self._require(self._runtime.deserialize_cuda_engine(plan), "load")
        self._execution = self._require(self._engine.create_execution_context(), "start")
        addresses = []
        for tensor in (self.contract.input, *self.contract.outputs):
            addresses.append(self._new_device_buffer(tensor))
            self._require(self._execution.set_tensor_address(tensor.name, addresses[-1]), "bind")

        self._run()  # the first launch sets things up in ways that cannot be captured
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        checked(cu.cuStreamBeginCapture(self._stream, mode))
        launched = self._execution.execute_async_v3(int(self._stream))
        graph = self._own(cu.cuStreamEndCapture(self._stream), cu.cuGraphDestroy)
        self._require(launched, "capture")
        executable = self._own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy)
        return executable, addresses[0], addresses[1:]

    def _require(self, outcome: Any, verb: str) -> Any:
        if outcome is None or outcome is False:
            raise CtrtError(
                f"{self._library} could not {verb} the engine: {self._library.take_errors()}\n"
                f"{self._cure}"
            )
        return outcome


class TensorRTBackend(EngineBackend):
    def __init__(self, bundle: Bundle) -> None:
        cure = f"Build it again on this machine: {bundle.build_command}"
        super().__init__(bundle.path / ENGINE, library_for(bundle), bundle.manifest.contract, cure)
