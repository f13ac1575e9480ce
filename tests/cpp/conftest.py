import os

import pytest

from colonformer_trt.core.bundle import Bundle
from colonformer_trt.core.frames import Size
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.export.build import build as build_engine
from tests.bundles import NV12, noise, write_toy_bundle
from tests.cpp.programs import Build
from tests.cpp.samples import FRAMES, write_results
from tests.support import ROOT

PACKAGED = ROOT / "colonformer_trt/weights/XXS.safetensors"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """Skips that come from one place take one line of the summary."""
    try:
        return (yield)
    except pytest.skip.Exception as skipped:
        pytest.skip(skipped.msg)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """The folder that COLONFORMER_BUILD names, or else a new build. Skips if none can be made."""
    if folder := os.environ.get("COLONFORMER_BUILD"):
        return Build(folder)
    return Build.make(tmp_path_factory.mktemp("cpp-build"))


@pytest.fixture(
    scope="session", params=["onnxruntime", pytest.param("tensorrt", marks=pytest.mark.gpu)]
)
def backend(request, build):
    if request.param not in build.backends:
        pytest.skip(f"the C++ library is built without {request.param}")
    return request.param


@pytest.fixture
def cpu_build(build):
    if "onnxruntime" not in build.backends:
        pytest.skip("the C++ library is built without onnxruntime")
    return build


@pytest.fixture(scope="session")
def toy(backend, tmp_path_factory):
    """A sample's folder: see write_results."""
    folder = tmp_path_factory.mktemp("toy")
    write_toy_bundle(folder / "bundle")
    if backend == "tensorrt":
        build_engine(folder / "bundle")
    return write_results(folder, noise(NV12), backend)


@pytest.fixture(scope="session")
def full_hd(backend, small_checkpoint, tmp_path_factory):
    """A sample of the real network, on cropped 1080p UYVY frames."""
    from colonformer_trt.export.pipeline import export

    folder = tmp_path_factory.mktemp("full-hd")
    source = {"frame": "1920x1080", "pixel_format": "uyvy", "crop": "320,0,1280,1080"}
    export(small_checkpoint, engine=backend == "tensorrt", out=folder / "bundle", **source)
    frame = Bundle.open(folder / "bundle").manifest.contract.frame
    scenes = (synthetic_scene(Size(320, 270), seed)[0] for seed in range(10, 10 + FRAMES))
    return write_results(folder, [encode_frame(scene, frame) for scene in scenes], backend)


@pytest.fixture(scope="session")
def clip_bundle(build, tmp_path_factory):
    """The packaged XXS, for BGR frames of the shared clips' size."""
    from colonformer_trt.export.pipeline import export

    out = tmp_path_factory.mktemp("clip") / "bundle"
    export(PACKAGED, engine=False, out=out, frame="352x240", pixel_format="bgr")
    return out
