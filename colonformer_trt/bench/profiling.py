"""Where a network's time goes, from each runtime's own profiler."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from colonformer_trt.bench.results import Layer, total_by
from colonformer_trt.bench.runners import Frame, OwnRunner
from colonformer_trt.core.bundle import GRAPH
from colonformer_trt.data.pixels import fill_batch
from colonformer_trt.runtime.gpu_backend import GpuBackend
from colonformer_trt.runtime.tensorrt_backend import TensorRTBackend

RUNS = 5


def profile_layers(runner: OwnRunner, graph_inputs: list[Frame]) -> tuple[Layer, ...]:
    """Slowest first. Profiling slows small layers, so trust the shares more than the sum."""
    segmenter = runner.segmenter
    backend = segmenter.backend
    backend.submit(graph_inputs)()
    if isinstance(backend, TensorRTBackend):
        readings = [Layer(name, "", ms / RUNS, 1 / RUNS) for name, ms in backend.time_layers(RUNS)]
    elif segmenter.bundle:
        feed = {backend.contract.input.name: fill_batch(graph_inputs, backend.contract.batch)}
        readings = _onnxruntime(segmenter.bundle.path / GRAPH, feed)
    else:
        readings = _torch(lambda: backend.submit(graph_inputs)(), isinstance(backend, GpuBackend))
    return total_by(readings, lambda layer: (layer.name, layer.operator))


def _onnxruntime(graph: Path, feed: dict[str, Frame]) -> list[Layer]:
    from colonformer_trt.graph.session import cpu_session

    with tempfile.TemporaryDirectory() as folder:
        session = cpu_session(graph, profile_in=Path(folder))
        for _ in range(2 + RUNS):  # the first two plan and take memory
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_text(encoding="utf-8"))
    warm = [event["ts"] for event in events if event["name"] == "model_run"][2]
    return [
        Layer(name, event["args"]["op_name"], event["dur"] / 1000 / RUNS, 1 / RUNS)
        for event in events
        if (name := event["name"].removesuffix("_kernel_time")) != event["name"]
        and event["ts"] >= warm
    ]


def _torch(run: Callable[[], object], on_gpu: bool) -> list[Layer]:
    """Kernels and copies on a GPU; operators on the CPU."""
    from torch.autograd import DeviceType
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as trace:
        for _ in range(RUNS):
            run()
    return [
        Layer(event.key, "", microseconds / 1000 / RUNS, event.count / RUNS)
        for event in trace.key_averages()
        if event.device_type == (DeviceType.CUDA if on_gpu else DeviceType.CPU)
        if (microseconds := event.self_device_time_total if on_gpu else event.self_cpu_time_total)
    ]
