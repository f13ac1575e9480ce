"""The C and C++ in docs/c-api.md, built with its own CMake lines and run on a real bundle."""

import re
from string import Template

import numpy as np

from colonformer_trt import Alarm, Segmenter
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
static int frames_left = 5, boxes = 0;
static double clock_ms(void) { return 250 - 50 * frames_left; }
static int capture(colonformer_frame* frame, double* captured_ms) {
  (void)frame;
  --frames_left;
  *captured_ms = clock_ms();
  return frames_left >= 0;
}
static void draw_box(colonformer_box box) { boxes += box.width > 0; }
static void show_state(const char* state, int late) {
  if (!frames_left) printf(" %s %d", state, late);
}
static int follow(colonformer_frame frame) {
  colonformer_model* model;
  if (colonformer_open("bundles/scope", COLONFORMER_BACKEND_TENSORRT, &model)) return 1;
  $second
  colonformer_close(model);
  printf(" %d", boxes);
  return 0;
}
int main(void) {
  size_t size = fread(pixels, 1, sizeof pixels, stdin), stride = 1920 * 2;
  $on_host
  printf("%d %d", (int)result.area, area_in_cpp(frame, mask));
  return follow(frame);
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
  $second
  return area;
}
"""


def program(template, on_host, second):
    includes = "".join(re.findall(r"#include.*\n", on_host))
    on_host = on_host.replace(includes, "")
    return Template(template).substitute(includes=includes, on_host=on_host, second=second)


def test_the_examples_give_pythons_answers(build, backend, full_hd, tmp_path):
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
    frames = np.fromfile(full_hd / "frames.bin", np.uint8).reshape(-1, 1080, 1920, 2)
    *areas, state, late, boxes = succeed(tmp_path / "b/app", stdin=frames.tobytes()).split()
    alarm, marked = Alarm(), 0
    with Segmenter(full_hd / "bundle", backend) as segment:
        result = segment(frames[0])
        for time_ms in range(50, 300, 50):
            last = alarm.follow(time_ms, result)
            marked += sum(track.confirmed for track in alarm.tracks)
    assert (state, late, int(boxes)) == (last.value, "0", marked)
    expected = np.fromfile(full_hd / "areas.bin", np.int32)[0]
    # ONNX Runtime's releases can round a pixel on the threshold differently.
    np.testing.assert_allclose(np.int32(areas), [expected, expected], rtol=1e-4)
