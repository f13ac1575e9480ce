"""Building the C++ programs and running them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT

# What CMake says when a dependency is absent. Any other failure is a fault, not a reason to skip.
ABSENT = {
    "a C++ compiler": "No CMAKE_CXX_COMPILER could be found",
    "make": "unable to find a build program",
    "a backend: set ONNXRuntime_ROOT or TensorRT_ROOT": "No backend was found",
    "libssl-dev": "Could NOT find OpenSSL",
    "nlohmann-json3-dev": 'provided by\\s+"nlohmann_json"',
    "doctest-dev": 'provided by\\s+"doctest"',
}


def _only_tensorrt(*marks):
    backend = pytest.param("tensorrt", marks=[pytest.mark.gpu, *marks])
    return pytest.mark.parametrize("backend", [backend], indirect=True)


on_tensorrt, on_stand_in = _only_tensorrt(), _only_tensorrt(pytest.mark.stand_in)


def run(*command, stdin=b"", **variables):
    done = subprocess.run(
        list(map(str, command)),
        input=stdin,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        check=False,
    )
    done.stderr = done.stderr.decode(errors="replace")
    return done


def succeed(*command, **options):
    done = run(*command, **options)
    output = done.stdout.decode(errors="replace")
    assert done.returncode == 0, output + done.stderr
    return output


class Build:
    """A CMake build folder, configured with COLONFORMER_TESTS."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.example = self.folder / "cpp/colonformer-segment"
        self.tests = self.folder / "cpp/tests/colonformer-tests"
        self.overhead = self.folder / "cpp/tests/colonformer-overhead"
        self.follow = self.folder / "cpp/tests/colonformer-follow"
        self.pipeline = self.folder / "cpp/tests/colonformer-pipeline"
        self.plugins = self.folder / "cpp/gstreamer"
        self.backends = succeed(self.example, "--version").split(" with ")[1].split()

    @classmethod
    def make(cls, folder):
        if not shutil.which("cmake"):
            pytest.skip("the C++ library needs cmake (docs/c-api.md)")
        options = "-DCOLONFORMER_TESTS=ON", "-DCMAKE_BUILD_TYPE=Debug"
        configured = run("cmake", "-S", ROOT, "-B", folder, *options)
        for needed, complaint in ABSENT.items():
            if configured.returncode and re.search(complaint, configured.stderr):
                pytest.skip(f"the C++ library needs {needed} (docs/c-api.md)")
        assert configured.returncode == 0, configured.stderr
        succeed("cmake", "--build", folder)
        return cls(folder)

    def check_suite(self, suite, sample="", backend="auto", cases="*", **variables):
        output = succeed(
            self.tests,
            f"--test-suite={suite}",
            f"--test-case={cases}",
            COLONFORMER_SAMPLE=sample,
            COLONFORMER_BACKEND=backend,
            **variables,
        )
        assert re.search(r"test cases: +[1-9]", output), f"no test of {suite} ran"
