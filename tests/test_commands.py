"""What would be a traceback in any command is one line."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from colonformer_trt.core.bundle import MANIFEST
from colonformer_trt.core.frames import Size
from colonformer_trt.data.images import write_image
from colonformer_trt.data.synthetic import synthetic_scene
from tests.support import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's names and limits")
LATIN_1 = os.fsdecode(b"caf\xe9")


def assert_one_line(code, err, cause):
    assert code == 2 and "Traceback" not in err
    assert cause in err.splitlines()[-1]


def run_apart(name, *arguments, before=""):
    program = f"{before}\nfrom colonformer_trt.cli.{name} import main; main()"
    command = sys.executable, "-c", program, *map(str, arguments)
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    return done.returncode, done.stderr


def test_deeply_nested_files(ctrt, small_bundle, tmp_path):
    nested = "[" * 100_000 + "]" * 100_000
    (profile := tmp_path / "deep.toml").write_text(f"batch = {nested}")
    code, _, err = ctrt("export", "--profile", profile)
    assert_one_line(code, err, "not valid TOML")
    bundle = shutil.copytree(small_bundle, tmp_path / "bundle")
    (bundle / MANIFEST).write_text(f'{{"other": {nested}, "format_version": 1}}')
    code, _, err = ctrt("info", bundle)
    assert_one_line(code, err, "is damaged")


@on_linux
def test_data_with_latin_1_names_reach_the_json(small_bundle, small_checkpoint, tmp_path):
    data, out = tmp_path / LATIN_1, tmp_path / "out.json"
    for kind, pixels in zip(("images", "masks"), synthetic_scene(Size(96, 64), 0), strict=True):
        write_image(data / kind / f"{LATIN_1}.png", pixels)
    for arguments in (
        ("data", data),
        ("eval", small_bundle, "--data", data),
        ("verify", small_bundle, "--reference", small_checkpoint, "--data", data, "--no-record"),
    ):
        code, err = run_apart(*arguments, "--json", out)
        assert code == 0, err
        assert "caf?" in json.dumps(json.loads(out.read_bytes()))
        out.unlink()


@on_linux
def test_a_model_at_a_latin_1_path_is_refused_for_that(
    ctrt, small_bundle, small_checkpoint, tmp_path
):
    write_image(image := tmp_path / "frame.png", synthetic_scene(Size(96, 64), 0)[0])
    bundle = shutil.copytree(small_bundle, tmp_path / LATIN_1)
    assert ctrt("info", bundle, "--json", tmp_path / "out.json").code == 0
    for model in (bundle, shutil.copy(small_checkpoint, tmp_path / f"{LATIN_1}.safetensors")):
        code, _, err = ctrt("predict", image, "--model", model, "--out", tmp_path / "out")
        assert_one_line(code, err, "its path is not UTF-8")


def test_ctrl_c_during_an_import():
    interrupt = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, about: (
    event == "import" and about[0] == {!r} and signal.raise_signal(signal.SIGINT)
))
"""
    for module in ("typer", "numpy"):  # before the command has started, and within it
        code, err = run_apart("info", "XXS", before=interrupt.format(module))
        assert (code in (130, -2), err.strip()) == (True, "Stopped.")


@on_linux
@pytest.mark.slow
def test_running_out_of_memory(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (8_192_000_000,) * 2)"
    options = "--variant", "XXS", "--batch", 64, "--frame", "1920x1080", "--out", tmp_path / "out"
    assert_one_line(*run_apart("export", *options, before=limit), "not enough memory")
    assert not list(tmp_path.iterdir())


def test_onnx_runtime_is_told_not_to_report_before_it_is_imported():
    program = "import os, colonformer_trt; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables).strip() == b"1"


def test_a_reader_that_has_left_costs_no_file(tmp_path):
    picture, lump = synthetic_scene(Size(64, 64), 0)
    write_image(tmp_path / "images/a.png", picture)
    write_image(tmp_path / "masks/a.png", lump)
    options = "--data", tmp_path, "--predictions", tmp_path / "masks", "--table", tmp_path / "a.md"
    program = "from colonformer_trt.cli.eval import main; main()"
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-c", program, *options], stdout=writing, cwd=ROOT)
    os.close(writing)
    assert done.returncode == 0 and "1.000" in (tmp_path / "a.md").read_text(encoding="utf-8")
