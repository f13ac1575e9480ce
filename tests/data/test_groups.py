"""No patient lies on both sides of a split, a fold or an interval's resampling."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco

from colonformer_trt import CtrtWarning, InputError, evaluate
from colonformer_trt.core.variants import Architecture
from colonformer_trt.data.datasets import find_datasets
from colonformer_trt.data.groups import draw_groups, with_groups
from colonformer_trt.data.samples import DataSet, Sample
from colonformer_trt.training.data import TrainingData
from colonformer_trt.training.experiment import run_experiment
from colonformer_trt.training.plan import Experiment, Setting
from tests.data.files import paint, save, seeded
from tests.training.polyps import TOY, write_frames, write_set

IMAGES = [Path("/d/set/images/a.jpg"), Path("/d/set/images/é 2.jpg"), Path("/d/other/c.jpg")]
SETS = [DataSet("set", [Sample(image.stem, image, image) for image in IMAGES])]


def groups_of(tmp_path, text, sets=SETS):
    (file := tmp_path / "groups.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return [sample.group for each in with_groups(sets, file) for sample in each.samples]


@pytest.mark.parametrize(
    "text",
    [
        "image,patient\na.jpg,p1\né 2.jpg,p1\nc.jpg,p2\nunused.jpg,p3\n",
        "\ufeffPatient ID;Age;File Name\r\nP1;50;A.JPG\r\n\r\n"
        " p1 ;50;e\u0301 2\r\nP2;61;other\\c.jpg\r\n;;",
        'Patients, 2026\nfolder\tvideo\tgroup\n"set"\tv1\tp1\nd/other\tv2\tp2',
    ],
)
def test_a_list_as_users_save_it(tmp_path, text):
    assert groups_of(tmp_path, text) == ["p1", "p1", "p2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,patient\na,1\nc,2", r"no row for .*é 2\.jpg"),
        ("image,patient\nset,1\nc,\n", "line 3, needs both"),
        ("image,patient\nset,1\nc,2\nc,3", "line 4, gives c a second group"),
        ("image,patient\nset,1\nc,Smith, J", "more cells"),
        ('image,patient\nset,"1\nc,2\n', "line 2: check its quotation marks"),
        ("image,patient,patient id\nset,1,1", "Keep one"),
        ("a.jpg,1\nc.jpg,2", "needs a header"),
        ("image,patient\nset,1\nc,2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_list_that_could_mislead_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        groups_of(tmp_path, text)


def test_a_name_that_two_images_share_needs_its_folder(tmp_path):
    sets = [*SETS, DataSet("normal", [Sample("a", Path("/d/normal/a.png"), None)])]
    with pytest.raises(InputError, match="Put its folder before it"):
        groups_of(tmp_path, "image,patient\na,1\nd,2", sets)
    with pytest.warns(CtrtWarning, match="patient of its own"):
        assert groups_of(tmp_path, "image,patient\nset,1\nother,2", sets) == ["1", "1", "2", None]


@seeded
@given(
    st.lists(st.integers(0, 7), min_size=2).filter(lambda x: len(set(x)) > 1),
    st.floats(0.01, 0.99),
    st.integers(0, 99),
)
def test_a_draw_takes_whole_groups_some_and_never_all(groups, share, seed):
    groups = np.array(groups)
    chosen = draw_groups(groups, [groups >= 0], share, seed)
    assert chosen.any() and not chosen.all() and not set(groups[chosen]) & set(groups[~chosen])
    assert abs(chosen.sum() - share * len(groups)) <= np.bincount(groups).max()


@pytest.fixture
def clinic(tmp_path, monkeypatch):
    """Six patients, each with three polyp images and one normal frame."""
    monkeypatch.chdir(tmp_path)
    write_set(tmp_path / "set", 18, first=0)
    write_frames(tmp_path / "normal", 6, first=100)
    rows = [f"{n}.png,P{n % 6}" for n in range(18)] + [f"{100 + n}.png,P{n}" for n in range(6)]
    Path("patients.csv").write_text("\n".join(["image,patient", *rows]))


def test_validation_holds_out_whole_patients(clinic):
    for changes, count in (({"validation": 0.3}, 8), ({"hold_out": ["set/0"]}, 4)):
        data = TrainingData("set", TOY.changed(**changes), "normal", groups="patients.csv")
        trained = {data.samples[n].group for n in (*data.others, *data.polyp_free)}
        assert len(data.validation) == count
        assert not trained & {data.samples[n].group for n in data.validation}


def test_intervals_resample_patients(clinic):
    for number in range(18):  # two patients' polyps are all missed
        mask = Path(f"set/masks/{number}.png")
        if number % 6 < 2:
            save(Path(f"maps/{number}.png"), paint(np.zeros((64, 64), bool)))
        else:
            Path("maps").mkdir(exist_ok=True)
            shutil.copy(mask, "maps")
    by_image, by_patient = (
        evaluate(data="set", predictions="maps", groups=each).sets["set"]
        for each in (None, "patients.csv")
    )
    assert by_image.dice == by_patient.dice == pytest.approx(2 / 3)
    assert by_patient.intervals["dice"] == pytest.approx((1 / 3, 1), abs=0.17)
    assert np.ptp(by_patient.intervals["dice"]) > 1.4 * np.ptp(by_image.intervals["dice"])
    assert (by_image.resampled, by_patient.resampled) == ("images", "6 groups")


def test_a_split_keeps_patients_whole_and_a_leak_is_reported(ctrt, clinic):
    options = "--polyp-free", "normal", "--groups", "patients.csv", "--split", 0.3, "--out", "split"
    assert ctrt("data", "set", *options).code == 0
    train, test = (
        {s.group for each in find_datasets(f"split/{side}") for s in each.samples}
        for side in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (4, 2, set())
    before = {s.name: s.read_truth() for s in find_datasets("set")[0].samples}
    normal, copied = find_datasets("split/test")
    assert normal.is_polyp_free and all(
        np.array_equal(s.read_truth(), before[s.name]) for s in copied.samples
    )
    assert "both sides of a split: none" in ctrt("data", "split").out
    assert "not an empty folder" in ctrt("data", "set", *options).err

    listed = Path("split/test/groups.csv")
    listed.write_text(listed.read_text().replace(test.pop(), leaked := train.pop()))
    assert f"{leaked}: test, train" in ctrt("data", "split", "--json", "data.json").out
    assert json.loads(Path("data.json").read_text())["shared_groups"] == {leaked: ["test", "train"]}


def test_folds_are_by_patient_and_written_with_false_alarms(clinic):
    for number in range(6):
        save(Path(f"set/masks/{number}.png"), paint(np.zeros((64, 64), bool)))
    plan = Experiment(
        (Architecture("XXS"),), (Setting(("set",), folds=2),), runs=1, protocol="native"
    )
    results = run_experiment(plan, ".", TOY, "runs", groups="patients.csv")
    (table,) = results.tables
    assert "2 folds by group" in table.title and table.header[-1] == "False alarms"
    with Path("runs/experiment-results-folds.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 18 and len({(row["group"], row["fold"]) for row in rows}) == 6


@pytest.mark.slow
def test_from_a_coco_export_to_a_gated_bundle_and_a_score_on_unseen_patients(ctrt, clinic):
    images, annotations = [], []
    for number, sample in enumerate(find_datasets("set")[0].samples):
        runs = coco.encode(np.asfortranarray(sample.read_truth() > 0, np.uint8))
        images.append({"id": number, "file_name": sample.image.name, "width": 64, "height": 64})
        runs["counts"] = runs["counts"].decode()
        annotations.append({"image_id": number, "category_id": 1, "segmentation": runs})
    shutil.rmtree("set/masks")
    content = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": "polyp"}],
    }
    Path("set/result.json").write_text(json.dumps(content))
    for line in (
        "data set --polyp-free normal --groups patients.csv --split 0.3 --out split",
        "train --checkpoint XXS --data split/train --size 64 --batch 4 --learning-rate 5e-4",
        "export --checkpoint runs/XXS/model.safetensors --no-engine --data split/train --out b",
        "eval b --data split/test --json scores.json",
    ):
        done = ctrt(*line.split())
        assert done.code == 0, done.err
    scores = json.loads(Path("scores.json").read_text())["sets"]
    assert scores["set"]["dice"] > 0.6 and scores["set"]["intervals_resample"] == "2 groups"
    assert scores["normal"]["polyp_free_images"] == 2
    assert json.loads(Path("runs/XXS/run.json").read_text())["validation_by_group"]


def test_a_declared_row_that_fits_an_image_in_each_set_is_refused(tmp_path):
    for patient in "12":
        for frame in "12":
            for kind in ("images", "masks"):
                save(tmp_path / patient / kind / f"{frame}.png", paint(np.eye(8, dtype=bool)))
    (tmp_path / "groups.csv").write_text("folder,patient\n1,P1\n2,P2\n")
    (tmp_path / "dataset.toml").write_text('groups = "groups.csv"')
    with pytest.raises(InputError, match="could be"):
        find_datasets(tmp_path)
