"""The C and C++ in docs/c-api.md, built with its own CMake lines and run on a real bundle."""

import re
from string import Template

import numpy as np

from tests.cpp.programs import succeed
from tests.manual.pages import blocks
from tests.support import ROOT

PAGE = ROOT / "docs/c-api.md"
PROJECT = """cmake_minimum_required(VERSION 3.22)
project(app C CXX)
add_executable(app app.c app.cpp)
"""
# What the examples take from the reader's own program.
C_PROGRAM = """$includes
#include <stdio.h>
#define fail(cause) (fputs(cause, stderr), 1)
static unsigned char pixels[1920 * 1080 * 2], mask_bytes[1920 * 1080];
int area_in_cpp(colonformer_frame, colonformer_mask);
int main(void) {
  size_t size = fread(pixels, 1, sizeof pixels, stdin), stride = 1920 * 2;
  $on_host
  printf("%d %d", (int)result.area, area_in_cpp(frame, mask));
  return 0;
}
"""
CPP_PROGRAM = """$includes
extern "C" int area_in_cpp(colonformer_frame frame, colonformer_mask mask) {
  $on_host
  return area;
}
void draw_overlay(const colonformer_mask&, void*) {}
int only_compiled(colonformer::Segmenter& segmenter, colonformer_frame gpu_frame,
                  colonformer_mask gpu_mask, void* stream) {
  $on_gpu
  return area;
}
"""


def program(template, on_host, on_gpu=""):
    includes = "".join(re.findall(r"#include.*\n", on_host))
    on_host = on_host.replace(includes, "")
    return Template(template).substitute(includes=includes, on_host=on_host, on_gpu=on_gpu)


def test_the_examples_give_pythons_area(build, backend, full_hd, tmp_path):
    files = {
        "CMakeLists.txt": PROJECT + "".join(blocks(PAGE, "cmake")),
        "app.c": program(C_PROGRAM, *blocks(PAGE, "c")),
        "app.cpp": program(CPP_PROGRAM, *blocks(PAGE, "cpp")),
    }
    for name, text in files.items():
        here = text.replace("bundles/scope", str(full_hd / "bundle"))
        (tmp_path / name).write_text(here.replace("_TENSORRT", f"_{backend.upper()}"))
    succeed("cmake", "--install", build.folder, "--prefix", tmp_path / "prefix")
    succeed("cmake", "-S", tmp_path, "-B", tmp_path / "b", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    succeed("cmake", "--build", tmp_path / "b")
    areas = succeed(tmp_path / "b/app", stdin=(full_hd / "frames.bin").read_bytes()).split()
    expected = np.fromfile(full_hd / "areas.bin", np.int32)[0]
    # ONNX Runtime's releases can round a pixel on the threshold differently.
    np.testing.assert_allclose(np.int32(areas), [expected, expected], rtol=1e-4)
