"""A bundle's TensorRT engine, captured in a CUDA graph if it can be."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from colonformer_trt.core.bundle import ENGINE, Bundle
from colonformer_trt.core.errors import CtrtError, InputError
from colonformer_trt.core.manifest import Contract, Tensor
from colonformer_trt.engine.cuda import checked, current_gpu, entered, why_no_gpu
from colonformer_trt.engine.library import TITLES, CacheFile, Library, Unavailable, load_library
from colonformer_trt.engine.targets import name_targets
from colonformer_trt.runtime.gpu_backend import GpuBackend


def library_for(bundle: Bundle) -> Library:
    """The library that can load the engine here. TensorRT itself would not say what is wrong."""
    engine, gpu = bundle.manifest.engine, current_gpu()
    cure = f"Run on this machine: {bundle.build_command}"
    if gpu is None:
        raise InputError(
            f"TensorRT needs a CUDA device, but {why_no_gpu()}. "
            "To run on the CPU, ask for the backend onnxruntime."
        )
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
    library.check_driver()
    return library


class EngineBackend(GpuBackend):
    """Any engine file with the contract's tensors and, as further outputs, `probes`.

    `cure` ends an error's message.
    """

    name = "tensorrt"

    def __init__(
        self,
        plan: Path,
        library: Library,
        contract: Contract,
        cure: str,
        probes: Sequence[Tensor] = (),
    ) -> None:
        self._plan, self._library, self._cure, self._probes = plan, library, cure, probes
        super().__init__(contract)
        self.description = f"{self._library} on {self.hardware}"
        if self._graph is None:
            self.description += ", without a CUDA graph"

    def launch(self, stream: Any) -> None:
        if self._graph is None:
            self._require(self._execution.execute_async_v3(int(stream)), "run")
        else:
            checked(self._cu.cuGraphLaunch(self._graph, stream))

    def read_probes(self) -> dict[str, NDArray[Any]]:
        """Their values for the last batch that was submitted."""
        with self._lock, entered(self._context):
            return {one.name: self._read(one, self._addresses[one.name]) for one in self._probes}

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

    def _start(self) -> tuple[int, list[int]]:
        library, contract = self._library, self.contract
        self._drop_on_close("_runtime", "_engine", "_kernels", "_config", "_execution")
        self._runtime = library.start(library.api.Runtime)
        plan = self._plan.read_bytes()
        self._engine = self._require(self._runtime.deserialize_cuda_engine(plan), "load")
        if library.name == "tensorrt_rtx":
            self._warm_up_with_cache()
        else:
            self._warm_up(self._engine.create_execution_context())
        self._graph = self._capture()
        outputs = [self._addresses[output.name] for output in contract.outputs]
        return self._addresses[contract.input.name], outputs

    def _warm_up(self, execution: Any) -> None:
        """The first launch sets things up in ways that cannot be captured."""
        self._execution = self._require(execution, "start")
        del execution  # a traceback must not keep it alive after its engine
        self._addresses: dict[str, int] = {}
        for tensor in (self.contract.input, *self.contract.outputs, *self._probes):
            self._addresses[tensor.name] = address = self._new_device_buffer(tensor)
            self._require(self._execution.set_tensor_address(tensor.name, address), "bind")
        self._run()

    def _warm_up_with_cache(self) -> None:
        """TensorRT-RTX compiles every kernel that its runtime cache lacks, which takes seconds."""
        gpu = current_gpu()
        assert gpu is not None
        file = CacheFile(f"runtime-{self._library.version}-sm{gpu.capability}")
        self._config = self._require(self._engine.create_runtime_config(), "start")
        self._kernels = self._require(self._config.create_runtime_cache(), "start")
        if (stored := file.read()) and not self._kernels.deserialize(stored):
            self._library.take_errors()  # it is damaged, or another driver's: start afresh
        self._require(self._config.set_runtime_cache(self._kernels), "start")
        self._warm_up(self._engine.create_execution_context(self._config))
        if (compiled := self._kernels.serialize()) is not None and bytes(compiled) != stored:
            file.write(bytes(compiled))

    def _capture(self) -> Any:
        """The engine as a CUDA graph, or None if it does something that cannot be captured."""
        cu = self._cu
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        checked(cu.cuStreamBeginCapture(self._stream, mode))
        launched = self._execution.execute_async_v3(int(self._stream))
        status, graph = cu.cuStreamEndCapture(self._stream)
        self._library.take_errors()
        if status:
            return None
        self._cleanup.callback(cu.cuGraphDestroy, graph)
        if not launched:
            return None
        return self._own(cu.cuGraphInstantiate(graph, 0), cu.cuGraphExecDestroy)

    def _require(self, outcome: Any, verb: str) -> Any:
        if outcome is None or outcome is False:
            raise CtrtError(
                f"{self._library} could not {verb} the engine: {self._library.take_errors()}\n"
                f"{self._cure}"
            )
        return outcome


class TensorRTBackend(EngineBackend):
    def __init__(self, bundle: Bundle, cure: str | None = None) -> None:
        cure = cure or f"Build it again on this machine: {bundle.build_command}"
        super().__init__(bundle.path / ENGINE, library_for(bundle), bundle.manifest.contract, cure)
