"""Ten bits and single fields, through the C library and its example."""

import numpy as np
import pytest

from colonformer_trt.export.build import build as build_engine
from tests.bundles import SDI_FORMATS, noise, write_toy_bundle
from tests.cpp.programs import run
from tests.cpp.samples import write_results


@pytest.mark.parametrize("frame", SDI_FORMATS, ids=str)
def test_every_byte_that_the_graph_reads_reaches_it(build, backend, tmp_path, frame):
    bundle = write_toy_bundle(tmp_path / "bundle", frame)
    if backend == "tensorrt":
        build_engine(bundle)
    sample = write_results(tmp_path, noise(frame), backend)
    for suite in ("frames", "device") if backend == "tensorrt" else ("frames",):
        build.check_suite(suite, sample, backend, cases="any stride*")
    done = run(build.example, bundle, sample / "frames.bin", "-", "--backend", backend)
    assert done.stdout == (sample / "masks.bin").read_bytes(), done.stderr
    assert ("interlaced" in done.stderr) == frame.interlaced


def test_v210_without_its_standard_padding_is_refused(cpu_build, tmp_path):
    bundle = write_toy_bundle(tmp_path / "bundle", SDI_FORMATS[0])
    np.ones((34, 144), np.uint8).tofile(tmp_path / "frames")
    for options, cause in (((), "frames of 8704 bytes"), (("--stride", 144), "a row's 256 bytes")):
        done = run(cpu_build.example, bundle, tmp_path / "frames", *options)
        assert done.returncode == 2 and cause in done.stderr
