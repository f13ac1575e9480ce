import csv
import json
import math

import numpy as np
import pytest

from colonformer_trt import ColonFormer, CtrtWarning, InputError, Segmenter, evaluate, train
from colonformer_trt.evaluation import measures
from colonformer_trt.evaluation.metrics import paired_p_value
from colonformer_trt.evaluation.protocols import Prediction, score
from tests.data.files import disc, paint, save, write_set
from tests.support import SHARED_DATA, needs_shared
from tests.training import polyps
from tests.video.doubles import picture, use_blue_finder


def squares(*places):
    mask = np.zeros((60, 80), bool)
    for x, y, side in places:
        mask[y : y + side, x : x + side] = True
    return mask


@needs_shared
def test_pranets_maps_give_its_published_structure_measures():
    data, maps = SHARED_DATA / "TestDataset" / "CVC-300", SHARED_DATA / "pranet-maps"
    found = evaluate(data=data, predictions=maps, protocol="pranet").sets["CVC-300"].costly
    published = {"s_measure": 0.9253, "weighted_f": 0.8433, "e_measure_max": 0.9716}
    assert {name: found[name] for name in published} == pytest.approx(published, abs=0.001)


@pytest.mark.parametrize("polyp", [squares((9, 9, 20)), squares((0, 0, 80)), squares((79, 59, 1))])
def test_a_perfect_map_is_perfect_and_an_empty_one_is_not(polyp):
    def measured(mask):
        probability = mask.astype(np.float32)
        histogram = score("native", Prediction(probability), paint(polyp)).histogram
        best = measures.e_measures(histogram)[1:].max()
        return measures.s_measure(probability, polyp), measures.weighted_f(probability, polyp), best

    assert measured(polyp) == pytest.approx((1, 1, 1))
    assert measured(squares())[2] <= 0.25


def test_the_e_measure_equals_its_definition_over_pixels():
    levels, polyp = (
        np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8),
        squares((9, 9, 20)),
    )
    a, b = (each - each.mean() for each in (levels >= 200, polyp))
    expected = ((1 + 2 * a * b / (a * a + b * b)) ** 2 / 4).mean()
    histogram = score("native", Prediction(levels), paint(polyp)).histogram
    assert measures.e_measures(histogram)[200] == pytest.approx(expected)


def test_a_false_mark_weighs_more_with_its_distance_up_to_double():
    polyp = np.zeros((50, 900), bool)
    polyp[20:30, 20:30] = True
    for distance in (5, 60, 120, 121, 800):
        probability = polyp.astype(np.float32)
        probability[25, 29 + distance] = 1
        expected = 200 / (200 + 2 - 0.5 ** (distance / 5))
        assert measures.weighted_f(probability, polyp) == pytest.approx(expected)


def test_hd95_is_in_pixels_and_a_miss_is_the_worst():
    polyp = squares((10, 10, 30))
    assert measures.hd95(squares((14, 10, 30)), polyp) == 4
    assert measures.hd95(squares(), polyp) == math.hypot(60, 80)


def test_a_lesion_is_found_only_by_a_mark_of_about_its_size():
    polyp = squares((0, 0, 10), (30, 0, 10), (60, 0, 10), (5, 50, 2))
    assert measures.lesions(squares((0, 0, 8), (30, 0, 2), (40, 40, 5)), polyp) == (3, 1, 1)
    assert measures.lesions(squares((0, 0, 80)), polyp) == (3, 0, 0)
    assert measures.lesions(squares((0, 0, 5)), squares()) == (0, 0, 1)


def test_the_paired_test_counts_groups_not_images():
    gains = np.full(40, 0.1)
    assert paired_p_value(gains[:5]) == 2 / 32 and paired_p_value(gains) == 1e-4
    assert paired_p_value(gains, np.arange(40) % 3) == 2 / 8
    assert paired_p_value(gains * 0) == 1 and paired_p_value(gains * np.tile([1, -1], 20)) == 1


@pytest.fixture
def methods(tmp_path):
    data = write_set(tmp_path / "set", {name: disc() for name in "abc"} | {"n": disc() & False})
    for name in "abc":
        save(tmp_path / "good" / f"{name}.png", paint(disc()))
        save(tmp_path / "faint" / f"{name}.png", paint(disc(), 100) | paint(disc(radius=4), 255))
    save(tmp_path / "good/n.png", paint(disc() & False))
    save(tmp_path / "faint/n.png", paint(disc(radius=3), 160))
    return (
        "--data",
        data,
        "--predictions",
        f"A_1={tmp_path}/faint",
        "--predictions",
        f"B&|={tmp_path}/good",
    )


def test_a_papers_table_in_each_format(ctrt, methods, tmp_path):
    files = [tmp_path / f"table.{kind}" for kind in ("md", "tex", "csv")]
    outputs = [word for file in files for word in ("--table", file)]
    assert ctrt("eval", *methods, *outputs, "--all-measures", "--figures", tmp_path / "f").code == 0
    markdown, latex, plain = (file.read_text(encoding="utf-8") for file in files)
    assert r"| set | B\&\| | **1.000** | **1.000** |" in markdown and r"A\_1 | 0." in markdown
    assert r"set & B\&\textbar{} & \textbf{1.000} &" in latex
    faint, good = csv.DictReader(plain.splitlines())
    assert (good["HD95"], good["p against A_1"], faint["p against A_1"]) == ("0.0", "0.2500", "")
    assert (faint["False alarms"], faint["False marks/image"]) == ("1.000", "0.250")
    kinds = "dice", "1-set-curves", "1-set-thresholds", "1-set-frames"
    assert {file.stem for file in (tmp_path / "f").glob("*.pdf")} == set(kinds)


def test_the_curve_foretells_what_a_threshold_gives(ctrt, methods, tmp_path):
    def scores(*options):
        assert ctrt("eval", *methods, "--json", tmp_path / "a.json", *options).code == 0
        return json.loads((tmp_path / "a.json").read_bytes())["sets"]["set"]

    plain = scores()
    assert plain["s_measure"] is None and plain["dice"] < 0.9
    curve = {point["threshold"]: point for point in plain["by_threshold"]}
    for threshold, dice, alarms in ((0.3, 1, 1), (0.7, plain["dice"], 0)):
        for found in (scores("--threshold", threshold), curve[threshold]):
            assert (found["dice"], found["false_alarm_rate"]) == pytest.approx((dice, alarms))
    assert ctrt("eval", *methods, "--threshold", 0.3, "--protocol", "pranet").code == 2


def test_a_threshold_changes_a_models_mask_and_its_description(monkeypatch):
    use_blue_finder(monkeypatch)
    frame = np.ascontiguousarray(picture()[20:84, 70:134])  # the graph's own size
    usual, strict = Segmenter(), Segmenter(threshold=0.9999)
    assert usual(frame).area > 1000 and strict(frame).area == strict(frame).mask.sum() == 0
    assert "64x64, threshold 0.9999" in strict.description
    with pytest.raises(InputError, match="between 0 and 1"):
        Segmenter(threshold=50)


def test_scoring_on_training_images_is_warned_of_even_after_fine_tuning(tmp_path):
    for name, count in (("first", 8), ("second", 9)):
        polyps.write_set(tmp_path / name, count)
    start = train(tmp_path / "second", polyps.TOY.changed(epochs=1), tmp_path / "a").checkpoint
    tuned = train(tmp_path / "first", polyps.TOY, tmp_path / "b", checkpoint=start, epochs=1)
    live = ColonFormer.from_pretrained(tuned.checkpoint)
    live.save(copy := tmp_path / "copy.safetensors")
    for model in (tuned.checkpoint, live, copy):
        with pytest.warns(CtrtWarning, match="trained on 9 of the 9 images in second"):
            evaluate(model, tmp_path / "second")
