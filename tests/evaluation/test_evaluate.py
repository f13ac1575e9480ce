import csv
import json
import re
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from colonformer_trt.core.errors import InputError
from colonformer_trt.data.datasets import find_datasets
from colonformer_trt.data.samples import DataSet
from colonformer_trt.evaluation.evaluate import evaluate
from colonformer_trt.evaluation.maps import MapSaver
from colonformer_trt.evaluation.protocols import Prediction
from tests.data.files import disc, paint, save, write_set
from tests.support import SHARED_DATA, needs_shared


def rows(count):
    mask = np.zeros((40, 50), bool)
    mask[:count] = True
    return mask


TRUTH = {"exact": rows(20), "half": rows(4), "missed": rows(1), "quiet": rows(0), "alarm": rows(0)}
MARKED = {"exact": rows(20), "half": rows(2), "missed": rows(0), "quiet": rows(0), "alarm": rows(1)}
DICE = (1 + 2 / 3 + 0) / 3


def write_maps(folder, masks=MARKED, form=paint, name="{}.png"):
    for stem, mask in masks.items():
        save(folder / name.format(stem), form(mask))
    return folder


@pytest.fixture
def data(tmp_path):
    return write_set(tmp_path / "mine", TRUTH)


@pytest.fixture
def maps(tmp_path):
    return write_maps(tmp_path / "maps")


@needs_shared
@pytest.mark.parametrize(
    ("protocol", "published"),
    [
        ("pranet", {"dice": 0.8709, "iou": 0.7966, "mae": 0.0099}),
        ("native", {"dice": 0.8767, "iou": 0.8039, "precision": 0.8468, "recall": 0.9426}),
    ],
)
def test_pranets_maps_give_the_known_figures(protocol, published):
    data, maps = SHARED_DATA / "TestDataset" / "CVC-300", SHARED_DATA / "pranet-maps"
    means = evaluate(data=data, predictions=maps, protocol=protocol).sets["CVC-300"].means
    assert {name: means[name] for name in published} == pytest.approx(published, abs=0.00005)


def test_results_worked_out_by_hand(tmp_path, ctrt, data, maps):
    outputs = "--json", tmp_path / "a.json", "--csv", tmp_path / "a.csv"
    done = ctrt("eval", "--predictions", maps, "--data", data, "--protocol", "Native", *outputs)
    assert done.code == 0 and f"{DICE:.4f}" in done.out and "50.0%" in done.out
    found = json.loads((tmp_path / "a.json").read_bytes())["sets"]["mine"]
    right = {"images": 5, "polyp_images": 3, "dice": DICE, "iou": 0.5, "precision": 2 / 3}
    right |= {"recall": 0.5, "mae": 0.025, "polyp_free_images": 2, "false_alarm_rate": 0.5}
    assert {name: found[name] for name in right} == pytest.approx(right)
    assert [band["dice"] for band in found["dice_by_size"].values()] == [None, 0, 2 / 3, 1]
    assert found["intervals"]["dice"][0] < DICE < found["intervals"]["dice"][1]
    table = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert {row["image"]: (row["dice"], row["false_alarm"]) for row in table} == {
        "alarm": ("", "1"),
        "exact": ("1.0", ""),
        "half": ("0.666667", ""),
        "missed": ("0.0", ""),
        "quiet": ("", "0"),
    }


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (lambda mask: paint(mask, 1), "{}.png"),
        (lambda mask: paint(mask, 38), "{}.png"),
        (lambda mask: mask, "{}.png"),
        (lambda mask: paint(mask, (128, 0, 0)), "{}.png"),
        (lambda mask: np.dstack([paint(mask | True, (255,) * 3), paint(mask)]), "{}.png"),
        (lambda mask: mask * np.uint16(255), "{}.png"),
        (lambda mask: mask * np.uint16(20000) + np.uint16(20000), "{}.png"),
        (lambda mask: mask * np.float32(0.5) + np.float32(0.2), "{}.tif"),
        (lambda mask: paint(mask, 1) + np.uint8(127), "{}.bmp"),
        (paint, "{}_pred.png"),
        (paint, "masks/{}.png"),
        (paint, "MINE/{}.png"),
    ],
)
def test_maps_as_tools_save_them(tmp_path, data, form, name):
    maps = write_maps(tmp_path / "maps", form=form, name=name)
    scores = evaluate(data=data, predictions=maps).sets["mine"]
    assert (scores.dice, scores.false_alarms) == (pytest.approx(DICE), 1)


def test_a_faint_map_is_not_taken_for_a_mask(data, maps):
    save(maps / "exact.png", paint(rows(20)) | paint(rows(21), 1))
    save(maps / "alarm.png", paint(rows(9), 1))
    assert evaluate(data=data, predictions=maps).sets["mine"].false_alarms == 0
    stretched = evaluate(data=data, predictions=maps, protocol="pranet")
    assert stretched.sets["mine"].false_alarms == 1


@pytest.mark.parametrize("name", ["exact", "missed"])
@pytest.mark.parametrize("level", [np.uint8(1), np.uint16(65535)])
def test_masks_on_two_scales_are_refused(data, maps, name, level):
    save(maps / f"{name}.png", rows(2) * level)
    with pytest.raises(InputError, match="Save them all alike"):
        evaluate(data=data, predictions=maps)


def test_faint_maps_of_a_polyp_free_set_raise_no_alarm(tmp_path):
    folder = write_set(tmp_path / "free", {"a": rows(0)})
    (folder / "dataset.toml").write_text('polyp_free = ["."]')
    (free,) = find_datasets(folder)
    faint = Prediction(rows(9) * np.float32(1 / 255))
    list(MapSaver(tmp_path / "saved").saving(free, iter([faint])))
    assert evaluate(data=free, predictions=tmp_path / "saved").sets["free"].false_alarms == 0


def test_class_numbers_are_refused(data, tmp_path):
    maps = write_maps(tmp_path / "maps", form=lambda mask: paint(mask, 1) + paint(rows(1), 1))
    with pytest.raises(InputError, match="reach only 2 of 255"):
        evaluate(data=data, predictions=maps)


def test_saved_maps_score_as_their_model_does(ctrt, small_bundle, data, tmp_path):
    other, saved = write_set(tmp_path / "other", TRUTH), tmp_path / "saved"
    sets = "--data", data, "--data", other
    assert ctrt("eval", small_bundle, *sets, "--save-maps", saved).code == 0
    model, stored = evaluate(small_bundle, [data, other], predictions=saved).models
    assert list(stored.sets) == ["mine", "other"] and "prediction maps" in stored.description
    assert stored.sets["other"].means == pytest.approx(model.sets["other"].means, abs=2e-3)
    assert "not an empty folder" in ctrt("eval", small_bundle, *sets, "--save-maps", saved).err
    assert "before each folder" in ctrt("eval", small_bundle, "--data", data, other).err


def test_sets_and_methods_side_by_side(tmp_path):
    for name in ("A", "B"):
        write_set(tmp_path / "sets" / name, TRUTH)
        write_maps(tmp_path / "old" / "maps" / name)
        write_maps(tmp_path / "new" / "maps" / name, TRUTH)
    folders = [tmp_path / method / "maps" for method in ("old", "new")]
    result = evaluate(data=tmp_path / "sets", predictions=folders)
    assert {m.name: [s.dice for s in m.sets.values()] for m in result.models} == {
        "old/maps": pytest.approx([DICE, DICE]),
        "new/maps": [1, 1],
    }
    gain, (low, high), _ = result.models[1].sets["B"].dice_gain(result.sets["B"])
    assert low < gain == pytest.approx(1 - DICE) and gain < high
    samples = result.sets["A"].dataset.samples
    cases = result.cases["A"]
    firsts = [
        samples[kept[0].position].name for kept in (cases.best, cases.worst, cases.false_alarms)
    ]
    assert firsts == ["exact", "missed", "alarm"]


def test_a_fold_given_as_a_data_set(data, maps):
    fold = [sample for sample in find_datasets(data)[0].samples if sample.name == "half"]
    scores = evaluate(data=[DataSet("fold 1", fold)], predictions=maps).sets["fold 1"]
    assert scores.dice == pytest.approx(2 / 3) and scores.curves.recall[128] == 0.5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_only_polyp_free_frames(tmp_path, ctrt, maps):
    data = write_set(tmp_path / "clear", {"quiet": rows(0), "alarm": rows(0)})
    (data / "dataset.toml").write_text('polyp_free = ["."]')
    outputs = "--json", tmp_path / "a.json", "--report", tmp_path / "a.html"
    done = ctrt("eval", "--predictions", maps, "--data", data, *outputs)
    assert done.code == 0 and "Dice" not in done.out
    found = json.loads((tmp_path / "a.json").read_bytes())["sets"]["clear"]
    assert (found["dice"], found["false_alarm_rate"]) == (None, 0.5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda maps: (maps / "half.png").unlink(), r"no prediction for half\.png"),
        (lambda maps: save(maps / "half.bmp", paint(rows(1))), r"candidate among .*half\.bmp"),
        (lambda maps: save(maps / "half.png", paint(disc())), r"half\.png is 64x48 but"),
        (lambda maps: (maps / "half.png").write_bytes(b""), r"half\.png: the file is empty"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_faults_come_before_any_scoring(ctrt, data, maps, spoil, message):
    spoil(maps)
    done = ctrt("eval", "--predictions", maps, "--data", data)
    assert done.code == 2 and re.search(message, done.err) and "Scoring" not in done.err


def test_logits_are_refused(tmp_path, data):
    maps = write_maps(tmp_path / "maps", form=lambda mask: mask * np.float32(9) - 4, name="{}.tif")
    with pytest.raises(InputError, match="negative"):
        evaluate(data=data, predictions=maps)


def test_bad_usage(tmp_path, ctrt, data, maps):
    given = "--data", data, "--predictions", maps
    for arguments, message in [
        (given[:2], "Give a model"),
        ((*given, "--protocol", "best"), "native, colonformer, pranet"),
        ((*given, "--predictions", maps), "given twice"),
        ((*given, "--csv", maps / "half.png"), "must end with .csv"),
        ((*given, "--report", tmp_path), "is a folder"),
        ((*given, "--json", maps / "half.png" / "a.json"), "Cannot write"),
    ]:
        done = ctrt("eval", *arguments)
        assert done.code == 2 and message in done.err and "Scoring" not in done.err


def test_memory_does_not_grow_with_the_images(tmp_path):
    mask = disc(100, 100, 50, width=320, height=240)
    image, truth = save(tmp_path / "a.png", paint(mask)), save(tmp_path / "b.png", paint(mask))

    def peak(count):
        root = tmp_path / str(count)
        for folder, source in (("images", image), ("masks", truth)):
            (root / folder).mkdir(parents=True)
            for index in range(count):
                shutil.copy(source, root / folder / f"{index}.png")
        tracemalloc.start()
        evaluate(data=root, predictions=root / "images")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(40) + 360 * mask.size / 10 > peak(400)


def test_maps_need_neither_torch_nor_matplotlib(data, maps):
    code = (
        "import sys; from colonformer_trt.evaluation.evaluate import evaluate;"
        "evaluate(data=sys.argv[1], predictions=sys.argv[2]);"
        "assert not {'torch', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, data, maps], check=True)
