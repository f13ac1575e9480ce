import json
import statistics
from collections import Counter
from pathlib import Path

import pytest

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import read_toml
from colonformer_trt.data.samples import Sample
from colonformer_trt.training.plan import Experiment, Setting, assign_folds, splits
from tests.support import ROOT
from tests.training.polyps import write_set

EXPERIMENTS = ROOT / "train" / "experiments"
TOY_OPTIONS = "--scratch", "--size", 32, "--epochs", 1, "--batch", 4


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for name in ("TrainDataset", "TestDataset/Kvasir", "TestDataset/CVC-300", "CVC-ColonDB"):
        write_set(root / name, 4)
    for name in ("ETIS-LaribPolypDB", "Kvasir-SEG"):
        write_set(root / name, 5)
    for video in (1, 26, 51, 68, 79):
        write_set(root / "CVC-ClinicDB", 1, first=video)
    return root


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Shared, as by default, so that experiments reuse each other's runs."""
    return tmp_path_factory.mktemp("experiments")


@pytest.fixture
def experiment(ctrt, data, out, tmp_path):
    (tmp_path / "recipe.toml").write_text("scales = [1]")

    def run(name, *options):
        where = "--experiment", EXPERIMENTS / f"{name}.toml", "--data", data, "--out", out
        outcome = ctrt(
            "train", *where, "--recipe", tmp_path / "recipe.toml", *TOY_OPTIONS, *options
        )
        assert outcome.code == 0, outcome.err
        return outcome, json.loads((out / f"{name}-results.json").read_text())["settings"]

    return run


def row(outcome, method):
    return [line.split(method)[1].split() for line in outcome.out.splitlines() if method in line]


def test_the_benchmark_averages_its_seeds_and_resumes(experiment):
    first, [results] = experiment("benchmark", "--variant", "XXS", "--runs", 2)
    dice = [run["sets"]["Kvasir"]["dice"] for run in results["runs"]]
    assert len({run["sha256"] for run in results["runs"]}) == 2
    mean = results["sets"]["Kvasir"]["ColonFormer-XXS"]
    assert mean["dice"] == pytest.approx(statistics.mean(dice))
    assert mean["dice_sd"] == pytest.approx(statistics.stdev(dice))
    assert row(first, "ColonFormer-L (paper)") == [["0.906", "0.842", "0.924", "0.876"]]
    assert f"{mean['dice']:.3f}" in row(first, "ColonFormer-XXS (yours)")[0]
    assert "Kvasir has 4 images here and 100 in the paper" in first.out
    assert "differs from the paper's in: start, size, scales, epochs, batch" in first.out
    again, _ = experiment("benchmark", "--variant", "XXS", "--runs", 2)
    assert again.out == first.out and "Training" not in again.err


def test_the_component_ablation(experiment):
    outcome, [results] = experiment("ablation-components", "--variant", "XXS", "--runs", 1)
    assert [run["model"] for run in results["runs"]] == ["XXS-mlp", "XXS-uper", "XXS-a-ra", "XXS"]
    assert row(outcome, "SegFormer-B3-Uper-ARA (paper)")[0][-2:] == ["0.922", "0.872"]


def test_the_backbone_ablation(experiment):
    outcome, [results] = experiment("ablation-backbones", "--variant", "XXS", "--runs", 1)
    assert len(results["runs"]) == 1
    assert row(outcome, "ColonFormer-XL (paper)")[0][-2:] == ["0.920", "0.870"]


@pytest.mark.slow
def test_the_backbone_ablation_with_every_variant(experiment):
    outcome, _ = experiment("ablation-backbones", "--runs", 1)
    assert outcome.out.count("(yours)") == 5


def test_cross_dataset(experiment):
    outcome, results = experiment("cross-dataset", "--variant", "XXS", "--runs", 1)
    assert [each["runs"][0]["training_images"] for each in results] == [9, 4, 5]
    assert [cells[0] for cells in row(outcome, "Former-S (paper)")] == ["0.851", "0.816", "0.723"]


def test_cross_validation(experiment, out):
    outcome, results = experiment("cross-validation", "--variant", "XXS", "--by-video")
    assert [each["title"] for each in results] == [
        "CVC-ClinicDB, 5 folds by video",
        "Kvasir, 5 folds by image",
    ]
    assert [len(each["runs"]) for each in results] == [5, 5]
    assert row(outcome, "ColonFormer-S (paper)")[0][:2] == ["0.948", "±0.002"]
    page = (out / "cross-validation-results.html").read_text(encoding="utf-8")
    assert page.count("curves averaged") == 2


def test_clinicdb_folds_keep_its_29_videos_whole():
    setting = read_toml(EXPERIMENTS / "cross-validation.toml", Experiment).settings[0]
    videos = [setting.video_of(Sample(str(n), Path(), Path())) for n in range(1, 613)]
    assert len(set(videos)) == 29 and videos[24] != videos[25] == videos[49]
    folds = assign_folds(videos, 5)
    assert len(set(zip(videos, folds, strict=True))) == 29
    assert all(110 <= size <= 135 for size in Counter(folds).values())
    assert sorted(Counter(assign_folds(range(612), 5)).values()) == [122, 122, 122, 123, 123]


def test_folds_test_each_image_once_and_never_train_on_it(tmp_path):
    write_set(tmp_path / "Mine", 30, first=10)
    folds = splits(Setting(("Mine",), folds=3, video_pattern=r"^\d"), tmp_path, by_video=True)
    tested = [{sample.name for sample in fold.test[0].samples} for fold in folds]
    assert [len({name[0] for name in names}) for names in tested] == [1, 1, 1]
    for fold, names in zip(folds, tested, strict=True):
        assert {sample.name for sample in fold.train[0].samples} == set.union(*tested) - names
    assert len(set.union(*tested)) == 30


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (Setting(("TrainDataset",), ("Absent",)), "one folder named Absent"),
        (Setting(("TestDataset",), ("TestDataset/Kvasir",)), "both trains and tests"),
        (Setting(("Kvasir",), folds=5, video_starts=(1, 3)), "2 videos, too few"),
        (Setting(("Kvasir",), folds=2, video_pattern="case"), "does not tell its video"),
    ],
)
def test_bad_settings(data, setting, message):
    with pytest.raises(InputError, match=message):
        splits(setting, data, by_video=True)


def test_a_missing_encoder_stops_an_experiment_before_any_run(ctrt, data, tmp_path):
    where = "--experiment", EXPERIMENTS / "benchmark.toml", "--data", data, "--out", tmp_path
    outcome = ctrt("train", *where, "--batch", 4, "--encoder-weights", "mit_b{n}.pth")
    assert outcome.code == 2 and "no checkpoint file at mit_b" in outcome.err
    assert not list(tmp_path.iterdir())
