"""What TensorRT-RTX compiles a bundle's graph to, beside a stock export of the same network.

    python benchmarks/count_kernels.py BUNDLE... [--target sm89] [--no-stock] [--kernels]

It reads the builder's log, so it needs no GPU. These are counts, not times.
"""

import math
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from colonformer_trt.bench.pytorch import export_stock
from colonformer_trt.cli.app import print_table, run
from colonformer_trt.core.bundle import GRAPH, Bundle
from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.progress import progress
from colonformer_trt.engine.builder import prepare_build
from colonformer_trt.engine.library import Library
from colonformer_trt.engine.targets import Target, parse_target
from colonformer_trt.model.checkpoint import untrained_checkpoint

_LAYER = re.compile(
    r"^Name: (?P<name>.*?), LayerType: (?P<kind>\w+), Inputs: \[(?P<inputs>.*?)\], "
    r"(?:Constants: \[.*?\], )?Outputs: \[(?P<outputs>.*?)\], TacticName: .*?"
    r"StreamId: (?P<stream>\d+)(?:, EventId: (?P<event>\d+))?",
    re.MULTILINE,
)
_TENSOR = re.compile(r"Name: (.*?), .*?Dimensions: \[([\d,]*)\].*?Datatype: (\w+)")
_BYTES = {"Bool": 1, "UInt8": 1, "Int8": 1, "Half": 2, "Float": 4, "Int32": 4, "Int64": 8}


class Kernel(NamedTuple):
    name: str
    chain: int  # the most kernels that must run one after another, up to and including this one
    bytes_moved: int  # of activations: every input and output that the log lists, whole


def read_kernels(log: str) -> list[Kernel]:
    """The log lists kernels in order of launch, with the events that join their streams."""
    streams: dict[str, int] = defaultdict(int)
    events: dict[str, int] = {}
    kernels = []
    for layer in _LAYER.finditer(log):
        stream = layer["stream"]
        if layer["kind"] == "signal":
            events[layer["event"]] = streams[stream]
        elif layer["kind"] == "wait":
            streams[stream] = max(streams[stream], events[layer["event"]])
        else:
            streams[stream] += 1
            moved = _total_bytes(layer["inputs"]) + _total_bytes(layer["outputs"])
            kernels.append(Kernel(layer["name"], streams[stream], moved))
    if not kernels:
        raise CtrtError("The build log lists no kernels. Its form may have changed.")
    return kernels


def _total_bytes(tensors: str) -> int:
    return sum(
        math.prod(map(int, re.findall(r"\d+", shape))) * _BYTES[dtype]
        for _, shape, dtype in _TENSOR.findall(tensors)
    )


class Compiler:
    """TensorRT keeps the first logger that it is given, so make one of these in a process."""

    def __init__(self, target: str) -> None:
        library = Library("tensorrt_rtx")
        self._target = Target(library, parse_target(target)[:1], None)
        self._log = log = list[str]()
        base: Any = library.api.ILogger

        class Logger(base):
            def log(self, severity: Any, message: str) -> None:
                log.append(message)

        library.logger = Logger()

    def kernels(self, graph: Path) -> list[Kernel]:
        self._log.clear()
        builder, network, config, _parser = prepare_build(graph, self._target)
        config.profiling_verbosity = self._target.library.api.ProfilingVerbosity.DETAILED
        if builder.build_serialized_network(network, config) is None:
            raise CtrtError(f"{graph} does not build: {self._log[-1]}")
        return read_kernels("\n".join(self._log))


def command(
    bundles: Annotated[list[Path], Argument(metavar="BUNDLE...")],
    target: Annotated[str, Option(metavar="smNN", help="The GPU to compile for.")] = "sm89",
    stock: Annotated[bool, Option(help="Add a stock FP16 export of each network.")] = True,
    kernels: Annotated[bool, Option("--kernels", help="List every kernel too.")] = False,
) -> None:
    """Count an engine's kernels, their longest chain, and the activations that they move."""
    compiler, found = Compiler(target), {}
    for path in bundles:
        manifest = Bundle.open(path, check_engine=False).manifest
        with progress(f"Compiling {path}"):
            found[str(path)] = compiler.kernels(path / GRAPH)
        architecture, contract = manifest.weights.architecture, manifest.contract
        name = f"{architecture} at {contract.network_size}, batch {contract.batch}: stock export"
        if stock and name not in found:
            with tempfile.TemporaryDirectory() as folder, progress(f"Compiling {name}"):
                graph = Path(folder, GRAPH)
                export_stock(untrained_checkpoint(architecture).network, contract, "fp16", graph)
                found[name] = compiler.kernels(graph)
    for name, listed in found.items() if kernels else ():
        rows = ([each.name[:90], each.chain, _megabytes([each])] for each in listed)
        print_table(["Kernel", "Chain", "MB"], rows, name)
    print_table(
        ["Graph", "Kernels", "Longest chain", "Activations (MB)"],
        (
            [name, len(listed), max(each.chain for each in listed), _megabytes(listed)]
            for name, listed in found.items()
        ),
        f"TensorRT-RTX, {target}",
    )


def _megabytes(kernels: list[Kernel]) -> str:
    return f"{sum(each.bytes_moved for each in kernels) / 1e6:.1f}"


if __name__ == "__main__":
    run(command)
