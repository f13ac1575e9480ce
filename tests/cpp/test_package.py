"""The installed package, as another project sees it."""

import json
import re
import shlex

import pytest

from colonformer_trt import __version__
from colonformer_trt.core.frames import Box, FrameFormat, Size
from tests.bundles import write_toy_bundle
from tests.cpp.programs import run, succeed
from tests.support import ROOT, STORED

CONSUMER = ROOT / "cpp/tests/consumer"
STRICT_C = "-std=c99 -Wall -Wextra -Wpedantic -Werror"


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Moved after it is installed, as when it is copied to a device."""
    folder = tmp_path_factory.mktemp("package")
    succeed("cmake", "--install", build.folder, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture
def check_consumer(cpu_build, tmp_path):
    frame = FrameFormat(Size(40, 30), "uyvy", "bt709-limited", Box(2, 4, 20, 10))
    bundle = write_toy_bundle(tmp_path / "bundle", frame, batch=3, threshold=0.25)

    def check(program, **variables):
        assert json.loads(succeed(program, bundle, **variables)) == {
            "version": __version__,
            "size": [40, 30],
            "format": "uyvy",
            "color": "bt709-limited",
            "input": [3, 30, 80],
            "crop": [2, 4, 20, 10],
            "logits": [4, 4],
            "threshold": 0.25,
            "area": 20 * 10,
        }

    return check


def library(prefix):
    return next(prefix.rglob("libcolonformer.so"))


def test_a_c_project_with_find_package(prefix, check_consumer, tmp_path):
    options = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={STRICT_C}"
    succeed("cmake", "-S", CONSUMER, "-B", tmp_path / "build", *options)
    succeed("cmake", "--build", tmp_path / "build")
    check_consumer(tmp_path / "build/consumer")


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_program_with_pkg_config(prefix, check_consumer, tmp_path, language):
    folder, program = library(prefix).parent, tmp_path / "program"
    query = "pkg-config", "--cflags", "--libs", f"colonformer = {__version__}"
    flags = shlex.split(succeed(*query, PKG_CONFIG_PATH=folder / "pkgconfig"))
    if language == "c":
        succeed("cc", *STRICT_C.split(), CONSUMER / "consumer.c", *flags, "-o", program)
        check_consumer(program)
    else:
        succeed("c++", "-std=c++17", ROOT / "cpp/example/segment.cpp", *flags, "-o", program)
        assert __version__ in succeed(program, "--version")


def test_a_program_built_with_the_0_1_0_header_runs(prefix, check_consumer, tmp_path):
    folder, program = library(prefix).parent, tmp_path / "program"
    query = "pkg-config", "--libs", "colonformer"
    flags = shlex.split(succeed(*query, PKG_CONFIG_PATH=folder / "pkgconfig"))
    include = f"-I{STORED}/headers-0.1.0"
    succeed("cc", *STRICT_C.split(), include, CONSUMER / "consumer.c", *flags, "-o", program)
    check_consumer(program)


def test_the_installed_element_finds_its_library(build, prefix, tmp_path):
    if not build.pipeline.exists():
        pytest.skip("the element's tests need GStreamer (docs/deployment.md)")
    plugins = library(prefix).parent / "gstreamer-1.0"
    variables = {"GST_PLUGIN_PATH": plugins, "GST_REGISTRY": tmp_path / "registry"}
    done = run(build.pipeline, "fakesrc ! colonformer ! fakesink", **variables)
    assert b"bundle=DIR" in done.stdout, done.stderr


def test_the_installed_example_finds_its_library(prefix):
    assert __version__ in succeed(prefix / "bin/colonformer-segment", "--version")


def test_the_library_is_versioned_and_exports_only_the_c_api(prefix):
    header = (prefix / "include/colonformer/colonformer.h").read_text()
    declared = re.findall(r"^COLONFORMER_(?:API|CHECKED)[^(]*\b(colonformer_\w+)\(", header, re.M)
    symbols = succeed("nm", "--dynamic", "--defined-only", library(prefix))
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)
    soname = "libcolonformer.so." + __version__.rsplit(".", 1)[0]
    assert f"soname: [{soname}]" in succeed("readelf", "--dynamic", library(prefix), LC_ALL="C")


@pytest.mark.usefixtures("build")
@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY", "No backend was found"),
        ("-DTensorRT_ROOT=.", "Could NOT find TensorRT"),
        ("-DONNXRuntime_ROOT=.", "Could NOT find ONNXRuntime"),
    ],
)
def test_configuring_stops_without_its_backend(tmp_path, option, cause):
    command = "cmake", "-S", ROOT, "-B", tmp_path, f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", option
    done = run(*command, TensorRT_ROOT="", ONNXRuntime_ROOT="")
    assert done.returncode
    assert cause in done.stderr


@pytest.mark.usefixtures("build")
@pytest.mark.parametrize(
    ("major", "minor", "cause"),
    [
        ("NV_TENSORRT_MAJOR 10", "NV_TENSORRT_MINOR 2", "TensorRT 10.2 is not supported"),
        ("NV_TENSORRT_MAJOR 10", "NV_TENSORRT_MINOR 3", "libnvinfer.so.10 or libnvinfer_lean"),
        ("TRT_MAJOR_ENTERPRISE 11", "TRT_MINOR_ENTERPRISE 1", "need libnvinfer.so.11"),
        ("TRT_MAJOR_RTX 1", "TRT_MINOR_RTX 6", "need libtensorrt_rtx.so.1"),
    ],
)
def test_configuring_names_what_a_tensorrt_folder_lacks(tmp_path, major, minor, cause):
    headers = tmp_path / "include"
    headers.mkdir()
    (headers / "NvInferRuntime.h").touch()
    (headers / "NvInferVersion.h").write_text(f"#define {major}\n#define {minor}\n")
    done = run("cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DTensorRT_ROOT={tmp_path}")
    assert done.returncode
    assert cause in " ".join(done.stderr.split())
