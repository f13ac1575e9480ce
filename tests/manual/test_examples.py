"""Runs the manual's commands and Python as a reader would, page by page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from colonformer_trt.bench.cases import Suite
from colonformer_trt.core.options import read_toml
from colonformer_trt.data.declaration import Declaration
from colonformer_trt.export.profile import Profile
from colonformer_trt.training.plan import Experiment
from tests.manual.pages import PAGES, blocks, fenced, page_name
from tests.manual.workspace import furnish
from tests.support import ROOT, needs_real_gpu, needs_tensorrt

# Examples run as written, but for these changes: no hours of work, download or camera.
STAND_INS = {
    r"(ctrt-export --variant) L": r"\1 XXS",
    r"ctrt-bench": "ctrt-bench --seconds 0.1 --no-compile",
    r"ctrt-train(?! --checkpoint)": "ctrt-train --scratch",
    r"ctrt-train": "ctrt-train --size 32 --epochs 1",
    r"(split/train) --out runs": r"\1 --size 280 --batch 4 --out runs",
    r"(ctrt-train .*--variant D)": r"\1 --size 28",
    r"(--teacher) runs/L/model.safetensors": r"\1 XXS",
    r"ctrt-eval D XXS .* --polyp-free PolypFree.*": "true",
    r"--experiment": "--runs 1 --experiment",
    r"--nproc-per-node 4": "--standalone --local-addr 127.0.0.1 --nproc-per-node 2",
    r"/dev/video0 (.*) --show": r"case.mp4 --live --out live \1",
    r"Recipe\(\)\.changed\(epochs=40": "Recipe(start='scratch', size=32).changed(epochs=1",
}
# What the Python takes from the reader's own program.
GIVEN = {
    "python.md": "import numpy, torch; frame = numpy.full((1080, 1920, 2), 128, numpy.uint8)\n"
    "loader = [(torch.rand(2, 3, 64, 64), torch.rand(2, 1, 64, 64) > 0.5)]",
    "predict.md": "import cv2; from colonformer_trt import Segmenter; segment = Segmenter('XXS')\n"
    "capture = [(0, cv2.imread('photo.jpg'))]",
}
ON_THE_GPU = "stream=stream"  # tests/runtime makes this call where there is one
COMMAND = re.compile(r"^(?:\$ )?((?:ctrt-|torchrun ).*)", re.MULTILINE)
SCHEMAS = {
    "data.md": Declaration,
    "benchmarks.md": Suite,
    "training.md": Experiment,
    "verify.md": Profile,
}


def examples(page):
    """Each block that can be run: its language, its code, and the output that it shows."""
    for language, text in fenced(page):
        if language == "python" and ON_THE_GPU not in text:
            yield language, text, ""
        elif language in ("sh", "") and (lines := COMMAND.findall(text)):
            yield "sh", "\n".join(lines), text.partition("\n")[2] if text[0] == "$" else ""


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    return furnish(tmp_path_factory.mktemp("manual"))


@pytest.fixture
def workspace(furnished, tmp_path):
    yield shutil.copytree(furnished, tmp_path / "work")
    shutil.rmtree(tmp_path / "work")  # training leaves gigabytes


@pytest.mark.slow
@needs_tensorrt
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=page_name)
def test_examples_run(page, workspace):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code, shown in examples(page):
        if page.name == "training.md":  # each starts a run, and none may replace another's
            shutil.rmtree(workspace / "runs", ignore_errors=True)
        for pattern, replacement in STAND_INS.items():
            code = re.sub(pattern, replacement, code)
        command = {
            "sh": ["bash", "-exc", code],
            "python": [sys.executable, "-c", f"{GIVEN.get(page.name, '')}\n{code}"],
        }[language]
        done = subprocess.run(
            command, cwd=workspace, env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
        assert shown in done.stdout


def test_every_stand_in_is_needed():
    code = "\n".join(code for page in PAGES for _, code, _ in examples(page))
    assert [pattern for pattern in STAND_INS if not re.search(pattern, code)] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")], ids=page_name)
def test_settings_load(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "example.toml").write_text(text)
        assert read_toml(tmp_path / "example.toml", SCHEMAS[page.name])


@pytest.mark.gpu
@needs_real_gpu
def test_the_pycuda_example_runs(ctrt, small_checkpoint, tmp_path):
    pytest.importorskip("pycuda")
    assert ctrt("export", "--checkpoint", small_checkpoint, "--out", tmp_path / "b").code == 0
    command = [sys.executable, ROOT / "examples" / "pycuda_frames.py", tmp_path / "b"]
    assert len(subprocess.check_output(command).splitlines()) == 10
