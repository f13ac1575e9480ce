"""What TensorRT-RTX's own builder makes of our graphs."""

import re
import runpy
import subprocess
import sys

import pytest

from colonformer_trt.core.bundle import GRAPH
from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import Architecture
from colonformer_trt.engine.builder import prepare_build
from colonformer_trt.engine.library import load_library
from colonformer_trt.engine.targets import Target
from colonformer_trt.export.pipeline import export
from tests.models import write_formula_checkpoint
from tests.support import ROOT

SCRIPT = ROOT / "benchmarks" / "count_kernels.py"


def logged(kind, stream, event=None, reads="", writes=""):
    return (
        f"Name: a {kind}, LayerType: {kind}, Inputs: [{reads}], Outputs: [{writes}], "
        f"TacticName: t, StreamId: {stream}{f', EventId: {event}' if event is not None else ''}"
    )


def test_the_chain_follows_streams_and_events():
    tensor = "{{ Name: x, Dimensions: [1,4,5], Format/Datatype: {} }}".format
    log = [
        logged("kgen", 0, reads=tensor("UInt8"), writes=f"{tensor('Half')}, {tensor('Float')}"),
        logged("signal", 0, 0),
        logged("wait", 1, 0),
        *[logged("gemm", 1)] * 2,
        logged("signal", 1, 1),
        logged("kgen", 0),
        logged("wait", 0, 1),
        logged("kgen", 0),
    ]
    kernels = runpy.run_path(str(SCRIPT))["read_kernels"]("\n".join(log))
    assert [each.chain for each in kernels] == [1, 2, 3, 2, 4]
    assert kernels[0].bytes_moved == 20 * (1 + 2 + 4)


def counted(*bundles):
    """Each one's kernels, longest chain and megabytes."""
    table = subprocess.check_output([sys.executable, SCRIPT, *bundles, "--no-stock"], text=True)
    return [list(map(float, row)) for row in re.findall(r"(\d+) +(\d+) +([\d.]+) *$", table, re.M)]


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx")
    folder, common = tmp_path_factory.mktemp("kernels"), {"precision": "fp16", "engine": False}
    video = {"frame": "1920x1080", "pixel_format": "uyvy", "crop": "310,20,1300,1040"}
    # Trained weights can keep a layer in FP32 for its range, which costs a kernel.
    weights = write_formula_checkpoint(folder / "weights", Architecture("XXS"), Size(352, 352))
    return [
        export(weights, out=folder / name, **common, **options).bundle.path
        for name, options in (("plain", {}), ("video", video))
    ]


@pytest.mark.slow
def test_a_1080p_frame_adds_under_12_mb_of_activations(bundles):
    plain, video = counted(*bundles)
    assert 0 < video[2] - plain[2] <= 12
    assert 100 < video[1] <= video[0] <= 249


@pytest.mark.slow
def test_d_compiles_to_at_most_110_kernels(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    weights = write_formula_checkpoint(tmp_path / "weights", Architecture("D"), Size(308, 308))
    bundle = export(weights, precision="fp16", engine=False, out=tmp_path / "bundle").bundle
    ((kernels, _, _),) = counted(bundle.path)
    assert 12 * 6 < kernels <= 110


@pytest.mark.slow
def test_the_builder_finds_nothing_that_would_stop_a_capture(bundles):
    library = load_library("tensorrt_rtx")
    builder, network, config, _parser = prepare_build(
        bundles[1] / GRAPH, Target(library, (89,), None)
    )
    config.set_flag(library.api.BuilderFlag.REQUIRE_USER_ALLOCATION)
    assert builder.build_serialized_network(network, config), library.take_errors()
