"""The manual's links, commands and code, against the product."""

import importlib
import json
import re
import shlex

import cv2
import pytest
import typer

from colonformer_trt.core.frames import Size
from colonformer_trt.data.synthetic import synthetic_scene
from tests.manual.pages import PAGES, README, blocks, page_name
from tests.support import ROOT

every_page = pytest.mark.parametrize("page", PAGES, ids=page_name)


def commands(page):
    """Each `ctrt-` line, as its command's name and its arguments."""
    for code in blocks(page, "sh", ""):
        for name, rest in re.findall(r"\bctrt-(\w+)([^&\n]*)", code.replace("\\\n", " ")):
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
def test_only_the_packages_own_names_are_shown(page):
    assert not re.findall(r"colonformer_trt\.\w+[\w.]*", page.read_text())


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in README.read_text() for page in ROOT.glob("docs/*.md"))


def test_the_readmes_first_steps_run(ctrt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture, lump = synthetic_scene(Size(500, 400), 0)
    cv2.imwrite("photo.jpg", picture[..., ::-1])
    assert ("predict", ["photo.jpg", "--model", "bundles/D-fp16"]) in commands(README)
    assert ctrt("predict", "photo.jpg").code == 0
    names = {}
    exec(blocks(README, "python")[0], names)
    result = names["result"]
    assert (
        result.area == json.loads((tmp_path / "predictions/regions/photo.json").read_text())["area"]
    )
    assert (result.mask & lump).sum() > 0.7 * (result.mask | lump).sum()
