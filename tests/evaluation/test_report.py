import base64
import csv
import re
from html import unescape

import numpy as np
import pytest

from colonformer_trt.core.variants import Architecture
from colonformer_trt.evaluation.evaluate import evaluate
from colonformer_trt.evaluation.paper import paper_method_name, paper_set_name, paper_table
from colonformer_trt.evaluation.tables import paper_comparison
from colonformer_trt.report.drawing import draw_outline, shrink
from tests.data.files import disc, paint, save, write_set
from tests.support import SHARED_DATA, needs_shared


@pytest.mark.parametrize("protocol", ["native", "colonformer", "pranet"])
def test_names_stay_text(tmp_path, ctrt, protocol):
    names = ["<b>x", "=1+1", '"><i>', "@a,b", "息肉"]
    data = write_set(tmp_path / "+<u>set", dict.fromkeys(names, disc()))
    maps = tmp_path / "_<s>$\\x$ [bold]"
    for name in names:
        save(maps / f"{name}.png", paint(disc(x=33)))
    outputs = "--csv", tmp_path / "a.csv", "--report", tmp_path / "a.html"
    done = ctrt("eval", "--predictions", maps, "--data", data, "--protocol", protocol, *outputs)
    assert done.code == 0 and maps.name in done.out
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert not re.search("<[bius]>", page) and "&lt;b&gt;x" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 14 + (protocol == "native") and all(
        source.startswith("data:image/") for source in sources
    )
    assert maps.name in unescape(base64.b64decode(sources[0].partition(",")[2]).decode())
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text(encoding="utf-8").splitlines()))
    assert {row["image"] for row in rows} == {"<b>x", "'=1+1", '"><i>', "'@a,b", "息肉"}
    assert rows[0]["set"] == "'+<u>set"


def test_the_paper_beside_the_users_numbers(tmp_path):
    data = write_set(tmp_path / "CVC-300", {"1": disc()})
    evaluation = evaluate(data=data, predictions=data / "masks")
    evaluation.models[0].architecture = Architecture("XS")
    table = paper_comparison(evaluation)
    assert table.rows[0] == ["masks", "1.000 / 1.000"]
    assert ["ColonFormer-L (paper, Table 1)", "0.906 / 0.842"] in table.rows
    assert table.rows[-1] == ["ColonFormer-XS (paper, Table 6)", "0.879 / 0.808"]
    assert "(1, not 60)" in table.note and "--protocol colonformer" in table.note


def test_looking_up_the_papers_figures():
    assert paper_table(2).figures("ColonFormer-S", "Kvasir-SEG")["dice_sd"] == 0.008
    cross = paper_table(3)
    assert cross.figures("PraNet", "ClinicDB", ["ETIS-LaribPolypDB", "ColonDB"])["dice"] == 0.779
    assert cross.figures("PraNet", "ClinicDB", ["CVC-ColonDB"])["dice"] == 0.738
    assert paper_table(4).figures("ColonFormer-L") == {"million_parameters": 52.94, "gflops": 22.94}
    ablation = paper_method_name(Architecture("L", refinement="a-ra"))
    assert paper_table(5).figures(ablation, "ETIS")["iou"] == 0.704
    assert paper_table(1).figures("ColonFormer-L", "my hospital") == {}
    assert paper_set_name("TestDataset/Kvasir") == "Kvasir"
    assert paper_set_name("kvasir-instrument") is None


@needs_shared
@pytest.mark.parametrize("number", range(1, 7))
def test_packaged_figures_are_the_papers(number):
    text = (SHARED_DATA.parent / "reference" / "paper.txt").read_text(encoding="utf-8")
    printed = text[text.index(f"\nTable {number}:") :].split("\n\n")[1]
    groups = paper_table(number).groups
    if number in (1, 5, 6):  # printed with the sets side by side
        rows = [group.methods[method] for method in groups[0].methods for group in groups]
    else:
        rows = [row for group in groups for row in group.methods.values()]
    packaged = [value for row in rows for value in row.values()]
    assert packaged == [float(value) for value in re.findall(r"\d+\.\d+", printed)]


def test_an_outline_leaves_the_lesion_visible():
    image = np.zeros((1080, 1920, 3), np.uint8)
    draw_outline(image, disc(900, 500, 200, width=1920, height=1080), (0, 255, 0))
    crossing = image[500, :900, 1] > 127
    assert 4 <= crossing.sum() <= 6 and crossing[700] and not image[500, 720:1080].any()


def test_a_speck_survives_shrinking():
    mask = np.zeros((1080, 1920), bool)
    mask[501, 903] = True
    assert shrink(mask, 192).shape == (108, 192) and shrink(mask, 192).any()
