"""The manual's links, commands and code, against the product."""

import ast
import importlib
import json
import re
import shlex
import subprocess
import sys

import cv2
import pytest
import typer

from colonformer_trt.core.frames import Size
from colonformer_trt.data.synthetic import synthetic_scene
from tests.support import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md")), ROOT / "colonformer_trt/weights/README.md"]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code for language, code in found if language in languages]


def commands(page):
    """Each `ctrt-` line, as its command's name and its arguments."""
    for code in blocks(page, "sh", ""):
        for name, rest in re.findall(r"\bctrt-(\w+)(.*)", code.replace("\\\n", " ")):
            yield name, shlex.split(rest, comments=True)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), anchor


@every_page
def test_commands_parse(page):
    for name, arguments in commands(page):
        app = typer.Typer()
        app.command()(importlib.import_module(f"colonformer_trt.cli.{name}").command)
        context = typer.main.get_command(app).make_context(name, arguments)  # raises if they do not
        assert not context.args


@every_page
def test_python_imports_exist(page):
    for code in blocks(page, "python"):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom):
                module = importlib.import_module(node.module)
                assert all(hasattr(module, alias.name) for alias in node.names)


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in README.read_text() for page in ROOT.glob("docs/*.md"))


def test_the_readmes_first_steps_run(ctrt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture, lump = synthetic_scene(Size(500, 400), 0)
    cv2.imwrite("photo.jpg", picture[..., ::-1])
    assert ("predict", ["photo.jpg"]) in commands(README)
    assert ctrt("predict", "photo.jpg").code == 0
    names = {}
    exec(blocks(README, "python")[0], names)
    result = names["result"]
    assert (
        result.area == json.loads((tmp_path / "predictions/regions/photo.json").read_text())["area"]
    )
    assert (result.mask & lump).sum() > 0.7 * (result.mask | lump).sum()


@pytest.mark.gpu
def test_the_pycuda_example_runs(ctrt, small_checkpoint, tmp_path):
    pytest.importorskip("pycuda")
    assert ctrt("export", "--checkpoint", small_checkpoint, "--out", tmp_path / "b").code == 0
    command = [sys.executable, ROOT / "examples" / "pycuda_frames.py", tmp_path / "b"]
    assert len(subprocess.check_output(command).splitlines()) == 10
