import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from colonformer_trt.data.duplicates import find_duplicates, fingerprint
from colonformer_trt.data.survey import survey_data
from colonformer_trt.report.drawing import model_colour
from tests.data.files import disc, paint, save, scene, write_set
from tests.support import SHARED_DATA, needs_shared

EMPTY = np.zeros((48, 64), bool)


def test_counts_sizes_and_areas(tmp_path, ctrt):
    half, speck = EMPTY.copy(), np.zeros((50, 40), bool)
    half[:24], speck[:2, :5] = True, True
    folder = write_set(tmp_path / "息肉", {"half": half, "none": EMPTY, "speck é": speck})
    done = ctrt("data", folder, "--json", tmp_path / "a.json", "--sheet", tmp_path / "a.png")
    assert done.code == 0 and "Faults: none" in done.out
    assert json.loads((tmp_path / "a.json").read_bytes())["sets"]["息肉"] == {
        "images": 3,
        "polyp_free_images": 1,
        "sizes": {"64x48": 2, "40x50": 1},
        "polyp_area": {"min": 0.005, "median": pytest.approx(0.2525), "max": 0.5},
        "polyps_by_size": {"under 1%": 1, "1–5%": 0, "5–15%": 0, "15% and over": 1},
        "faults": [],
    }
    sheet = np.asarray(Image.open(tmp_path / "a.png")).astype(int)
    outlined = np.abs(sheet - model_colour(0)).max(axis=2) < 60
    assert [tile.any() for tile in np.hsplit(outlined, 8)[:4]] == [False, True, True, False]


def test_every_fault_is_listed(tmp_path, ctrt):
    names = ["good", "cut", "lone", "orphan", "twice", "small", "classes"]
    write_set(tmp_path, dict.fromkeys(names, disc()))
    images, masks = tmp_path / "images", tmp_path / "masks"
    (images / "cut.png").write_bytes((images / "cut.png").read_bytes()[:500])
    (masks / "lone.png").unlink()
    (images / "orphan.png").unlink()
    save(masks / "twice_mask.png", paint(disc()))
    save(masks / "small.png", paint(disc()[:10]))
    save(masks / "classes.png", paint(disc(), 1) + paint(disc(radius=6), 1))
    survey = survey_data(tmp_path)
    assert [sample.name for sample in survey.sets[0].samples] == ["good"]
    assert {Path(fault.file).stem: fault.kind for fault in survey.faults} == {
        "cut": "unreadable",
        "lone": "unpaired",
        "orphan": "unpaired",
        "twice": "ambiguous",
        "small": "size",
        "classes": "unreadable",
    }
    done = ctrt("data", tmp_path)
    assert done.code == 1 and all(f"{name}.png" in done.out for name in names[1:])


def test_duplicates_survive_resizing_and_compression(tmp_path):
    for name, seed in (("A/1", 1), ("A/2", 2), ("A/3", 1), ("B/1", 3)):
        save(tmp_path / f"{name}.png", scene(seed, 384, 288)[0])
    resized = Image.open(tmp_path / "A/2.png").resize((352, 352), Image.Resampling.BILINEAR)
    save(tmp_path / "B/2.jpg", resized, quality=80)
    found = [(d.sets, [Path(f).name for f in d.files]) for d in survey_data(tmp_path).duplicates]
    assert found == [(("A",), ["1.png", "3.png"]), (("A", "B"), ["2.png", "2.jpg"])]


def test_a_small_lesion_makes_a_different_picture():
    picture = scene(0, 384, 288)[0]
    changed = picture.copy()
    changed[100:116, 100:116] //= 2
    assert find_duplicates(b"".join(map(fingerprint, (picture, changed, picture)))) == [[0, 2]]


def test_the_sheet_never_lands_among_the_data(tmp_path, ctrt):
    image = write_set(tmp_path, {"1": disc()}) / "images" / "1.png"
    before = image.read_bytes()
    done = ctrt("data", tmp_path, "--sheet", image)
    assert done.code == 2 and "among the data" in done.err and image.read_bytes() == before


@needs_shared
def test_the_same_frame_is_found_in_colondb_and_cvc_300(tmp_path):
    (tmp_path / "ColonDB").symlink_to(SHARED_DATA / "as-published" / "CVC-ColonDB")
    (tmp_path / "CVC-300").symlink_to(SHARED_DATA / "TestDataset" / "CVC-300")
    across = [d.files for d in survey_data(tmp_path).duplicates if len(d.sets) > 1]
    assert [[Path(file).name for file in files] for files in across] == [["150.tiff", "150.jpg"]]
