import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from colonformer_trt import Segmenter
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.iteration import MAX_THREADS
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.runtime.predict import images, run
from colonformer_trt.runtime.predict.folder import LOCK
from tests.video.doubles import (
    POISON,
    POLYP,
    SIZE,
    SPOT,
    blue_finder,
    near,
    picture,
    use_blue_finder,
)

OUT = Path("predictions")
VIEW = Box(40, 10, 100, 100)


def save(name, pixels=None):
    write_image(Path(name), picture() if pixels is None else pixels)
    return name


def mask(name):
    return np.asarray(Image.open(OUT / "masks" / f"{name}.png"))


def regions(name):
    return json.loads((OUT / "regions" / f"{name}.json").read_text())


def contents(folder):
    return {
        path: path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.name != LOCK
    }


def test_a_folder_gives_masks_overlays_and_regions(predict):
    save("in/polyp é 1.png")
    save("in/clear.jpg", picture(None, Size(33, 71)))
    for litter in ("Thumbs.db", ".DS_Store", "._x.png", "README.md"):
        Path("in", litter).write_text("not a picture")
    done = predict("in")
    assert done.code == 0
    assert "2, with a polyp found in 1" in done.out
    assert (mask("clear").shape, mask("clear").max()) == ((71, 33), 0)
    assert regions("clear")["regions"] == []
    found, record = mask("polyp é 1"), regions("polyp é 1")
    assert set(np.unique(found)) == {0, 255}
    assert ((found > 0) == (picture() == POLYP).all(2)).mean() > 0.99
    (region,) = record["regions"]
    assert near(region["box"], SPOT)
    assert region["area"] == record["area"] == np.count_nonzero(found)
    assert record["share"] == pytest.approx(record["area"] / found.size, abs=1e-6)


def test_the_overlay_outlines_the_lesion_and_leaves_it_visible(predict):
    predict(save("a.png"))
    change = np.abs(read_image(OUT / "overlays/a.jpg").astype(int) - picture()).max(2)
    row = change[SPOT.y + SPOT.height // 2]
    assert row[SPOT.x - 2 : SPOT.x + 3].max() > 60
    assert change[SPOT.slices][6:-6, 6:-6].max() < 12


def test_a_bundle_gives_the_segmenters_masks_without_torch(small_bundle, tmp_path):
    scene = synthetic_scene(Size(301, 203), 0)[0]
    save(tmp_path / "a.png", scene)
    program = "import sys; sys.modules['torch'] = None; "
    program += "from colonformer_trt.cli.predict import main; main()"
    command = [sys.executable, "-c", program, "a.png", "--model", small_bundle]
    subprocess.run(command, cwd=tmp_path, check=True)
    with Segmenter(small_bundle) as segment:
        expected = segment(scene).mask
    assert 0.1 < expected.mean() < 0.9
    assert np.array_equal(np.asarray(Image.open(tmp_path / OUT / "masks/a.png")) > 0, expected)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_bad_file_or_frame_is_named_and_the_rest_are_finished(predict, monkeypatch, batch):
    use_blue_finder(monkeypatch, batch=batch)
    spots = {name: Box(8 * name, 5, 30, 30) for name in range(1, 10)}
    for name, spot in spots.items():
        save(f"in/{name}.jpg", picture(spot))
    Path("in/2.jpg").write_bytes(Path("in/2.jpg").read_bytes()[:-300])
    save("in/5.jpg", picture(None, colour=POISON))
    done = predict("in")
    assert done.code != 0
    assert "2.jpg" in done.err
    assert "5.jpg: The model gave NaN" in done.err
    del spots[2], spots[5]
    assert {path.stem for path in (OUT / "masks").iterdir()} == set(map(str, spots))
    for name, spot in spots.items():
        assert near(regions(name)["regions"][0]["box"], spot)


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a/x.png", "a/x.jpg"], ["x.png", "x.jpg"]),
        (["a/images/x.png", "b/images/x.png"], ["a/x", "b/x"]),
        (["a/x.png", "a/x.jpg", "a/x.png.bmp"], ["x.png", "x.jpg", "x.png.bmp"]),
    ],
)
def test_sources_with_one_stem_each_keep_their_result(predict, files, names):
    for number, file in enumerate(files):
        save(file, picture(None, Size(40 + number, 30)))
    assert predict(*files, files[0]).code == 0
    records = [json.loads(path.read_text()) for path in (OUT / "regions").rglob("*.json")]
    assert sorted(record["source"] for record in records) == sorted(files)
    assert [mask(name).shape[1] for name in names[:2]] == [40, 41]


def test_overwriting_replaces_its_own_results_only(predict):
    predict(save("a.png"), save("b.png"))
    (OUT / "notes.txt").write_text("mine")
    assert predict("a.png", "--crop", "0,0,60,60", "--no-overlays", "--overwrite").code == 0
    assert not mask("a").any()
    assert not (OUT / "overlays/a.jpg").exists()  # it would show the old mask
    assert mask("b").any()
    assert (OUT / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "arguments", "reason"),
    [
        (lambda: None, ["a.png", "--no-overlays"], "--overwrite"),
        (lambda: save("a.png", picture(None)), ["a.png"], "another file"),
        (lambda: save("other/a.png"), ["other"], "another file"),
        (lambda: None, [OUT / "masks", "--overwrite"], "holds inputs"),
        (
            lambda: save("set/masks/a.png"),
            ["a.png", "--out", "set", "--overwrite"],
            "did not write",
        ),
        (lambda: save("set/masks/a.jpg"), ["a.png", "--out", "set", "--overwrite"], "masks/a.jpg"),
        (
            lambda: save("set/overlays/a.jpg"),
            ["set/overlays", "--out", "set", "--overwrite"],
            "did not write",
        ),
        (lambda: None, ["a.png", "--out", "a.png"], "not a folder"),
    ],
)
def test_nothing_else_is_overwritten(predict, change, arguments, reason):
    predict(save("a.png"))
    change()
    before = contents(".")
    done = predict(*arguments)
    assert (done.code, contents(".")) == (2, before)
    assert reason in done.err


def test_another_model_replaces_nothing(predict, monkeypatch):
    predict(save("a.png"))
    before = contents(OUT)
    use_blue_finder(monkeypatch, sha256="1" * 64)
    assert (predict("a.png").code, contents(OUT)) == (2, before)


def test_an_identical_run_adds_what_is_missing_and_keeps_a_corrected_mask(predict):
    predict(save("a.png"), save("b.png"))
    save(OUT / "masks/a.png", np.zeros((120, 160), bool))
    (OUT / "masks/b.png").unlink()
    assert predict("a.png", "b.png").code == 0
    assert not mask("a").any() and mask("b").any()


def test_only_a_wide_border_is_cropped(predict):
    predict(
        save("wide.png", picture(view=VIEW)), save("narrow.png", picture(view=Box(8, 0, 150, 120)))
    )
    assert [Box(*regions(name)["view"]) for name in ("wide", "narrow")] == [VIEW, SIZE.whole]


def test_a_blank_image_is_not_called_polyp_free(predict):
    done = predict(save("a.png", np.zeros((90, 90, 3), np.uint8)))
    assert "no picture in 1" in done.out and regions("a")["has_picture"] is False


def test_the_input_folder_can_be_the_output_folder(predict):
    save("in/a.png")
    before = contents("in")
    assert [predict("in", "--out", "in").code for _ in range(2)] == [0, 0]
    assert before.items() < contents("in").items()


@pytest.mark.parametrize(
    "frame",
    [None, FrameFormat(SIZE, "bgr", crop=VIEW), FrameFormat(Size(96, 64), "rgba")],
    ids=str,
)
@pytest.mark.parametrize("crop", [None, "auto", "none", "70,20,60,70"])
def test_results_are_in_the_images_pixels_whatever_the_crop(predict, monkeypatch, frame, crop):
    use_blue_finder(monkeypatch, frame=frame)
    assert predict(save("a.png", picture(view=VIEW)), *["--crop", crop] * bool(crop)).code == 0
    view = {None: VIEW, "auto": VIEW, "none": None}.get(crop, Box(70, 20, 60, 70))
    assert Box(*regions("a")["view"]) == (view or Box(0, 0, 160, 120))
    assert near(regions("a")["regions"][0]["box"], SPOT)
    assert mask("a").shape == (120, 160)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "no file or folder"),
        (["set"], "Sub-folders are not searched"),
        (["model.pth"], "put --model before it"),
        (["set/images", "--crop", "1,2,3"], "X,Y,W,H"),
        (["set/images", "--crop", "100,0,100,100"], "a.png: The crop"),
        (["set/images", "--alarm", "on=2"], "on <= 1"),
        (["set/images", "--show"], "for videos and cameras"),
        (["set/images", "0"], "only source"),
    ],
)
def test_bad_usage_is_explained(predict, arguments, message):
    save("set/images/a.png")
    Path("model.pth").touch()
    done = predict(*arguments)
    assert done.code == 2
    assert message in done.err


def test_reading_and_writing_overlap_the_model_but_never_run_far_ahead(tmp_path, monkeypatch):
    first = save(tmp_path / "in/0.png")
    for number in range(1, 120):
        shutil.copy(first, first.with_stem(str(number)))
    read, held = [], []
    monkeypatch.setattr(images, "read_image", lambda path: read.append(path) or read_image(path))

    def count():
        held.append(len(read) - len(list(tmp_path.glob("out/masks/*.png"))))

    done = run.predict(tmp_path / "in", blue_finder(before_each=count), tmp_path / "out")
    assert (len(done.images), done.errors) == (120, [])
    assert 1 < max(held) <= 4 * MAX_THREADS + 4


def test_an_unreadable_image_does_not_stop_the_search_for_the_crop(predict):
    Path("empty.png").touch()
    done = predict("empty.png", save("a.png", picture(view=VIEW)), "--crop", "auto")
    assert done.code == 2 and "empty.png: the file is empty" in done.err
    assert Box(*regions("a")["view"]) == VIEW


def test_the_packaged_model_is_announced_when_it_is_the_default(predict):
    assert "packaged model" in predict(save("a.png")).err
    assert "packaged model" not in predict("a.png", "--model", "mine").err


def test_a_folder_of_data_sets_is_predicted_and_scored(predict, ctrt):
    truth = (picture() == POLYP).all(2)
    for image, labels in {"A/images/7": ["A/masks/7"], "B/8": ["B/p8", "B/cp8"]}.items():
        save(f"sets/{image}.png")
        for label in labels:
            save(f"sets/{label}.png", truth)
    assert predict("sets").code == 0
    masks = {path.relative_to(OUT).as_posix() for path in OUT.glob("masks/**/*.png")}
    assert masks == {"masks/A/7.png", "masks/B/8.png"}
    assert ctrt("eval", "--predictions", OUT, "--data", "sets").code == 0
    assert "by their names: sets/B/cp8.png, sets/B/p8.png" in predict("sets/B", "--out", "b").err
    assert [path.name for path in Path("b/masks").iterdir()] == ["8.png"]


def test_pictures_in_other_formats_are_named(predict):
    save("in/a.png")
    for name in ("b.HEIC", "README.txt"):
        Path("in", name).touch()
    done = predict("in")
    assert done.code == 0 and "another format: in/b.HEIC\n" in done.err


def test_results_are_never_taken_for_a_labelled_set(predict):
    predict(save("study/patient/a.png"), "--out", "study/predictions")
    done = predict("study")
    assert done.code == 2 and "name one (study/patient)" in done.err


def test_a_rerun_that_cannot_start_keeps_the_earlier_results(predict):
    predict(save("a.png"))
    before = contents(OUT)
    assert (predict("a.png", "--crop", "0,0,1600,120").code, contents(OUT)) == (2, before)
