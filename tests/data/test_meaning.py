"""What a set's masks mean is decided once, or declared."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from colonformer_trt import InputError, evaluate, segmentation_loss, video_loss
from colonformer_trt.core.frames import Size
from colonformer_trt.data import masks as mask_files
from colonformer_trt.data.datasets import find_datasets
from colonformer_trt.data.images import upright
from colonformer_trt.training.augmentation import prepare
from tests.data.files import disc, paint, save, scene, touch_images

LEFT, RIGHT = disc(14, 16, 11), disc(46, 30, 11)
NOTHING = np.zeros_like(LEFT)
BROWN, PINK, RED, GREEN = (128, 64, 0), (250, 50, 83), (255, 0, 0), (0, 255, 0)


def write(folder, *masks, suffix="png", declared=None, places=("images", "masks")):
    for number, mask in enumerate(masks):
        save(folder / places[0] / f"{number}.png", scene(number)[0])
        save(folder / places[1] / f"{number}.{suffix}", mask)
    if declared:
        (folder / "dataset.toml").write_text(declared)
    return folder


def read(folder):
    return [s.read_truth() > 127 for each in find_datasets(folder) for s in each.samples]


UNCLEAR = {
    "ignored 255": (
        [paint(LEFT, 1), paint(RIGHT, 255)],
        r"\(1, 255\)",
        "polyp = 1\nignore = [255]",
        [LEFT, NOTHING],
    ),
    "brown background": (
        [paint(LEFT, PINK) + paint(~LEFT, BROWN), paint(~NOTHING, BROWN)],
        r"\[128, 64, 0\], \[250, 50, 83\]",
        "polyp = [[250, 50, 83]]",
        [LEFT, NOTHING],
    ),
    "black on white": (
        [paint(~LEFT), paint(~NOTHING)],
        "255 fills the corners",
        "polyp = [0]",
        [LEFT, NOTHING],
    ),
    "two polyp classes": (
        [paint(LEFT, RED), paint(RIGHT, GREEN)],
        r"\[0, 255, 0\]",
        "polyp = [[255, 0, 0], [0, 255, 0]]",
        [LEFT, RIGHT],
    ),
    "a class that is no polyp": (
        [paint(LEFT, 1) + paint(RIGHT, 2)],
        r"\([12], [12]\)",
        "polyp = 2",
        [RIGHT],
    ),
    "all empty": ([paint(NOTHING)] * 2, "values found are 0", 'polyp_free = "."', [NOTHING] * 2),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_an_unclear_set_is_refused_with_its_values_and_read_once_declared(tmp_path, case):
    masks, values, declared, expected = UNCLEAR[case]
    with pytest.raises(InputError, match=rf"(?s){values}.*dataset\.toml.*\n +polyp"):
        read(write(tmp_path, *masks))
    np.testing.assert_array_equal(read(write(tmp_path, declared=declared)), expected)


def test_one_odd_mask_is_named_and_spoils_no_other(tmp_path):
    write(tmp_path, paint(LEFT), paint(LEFT), paint(LEFT, 1) + paint(RIGHT, 2))
    good, _, odd = find_datasets(tmp_path)[0].samples
    assert np.array_equal(good.read_truth() > 0, LEFT)
    with pytest.raises(InputError, match=r"2\.png has"):
        odd.read_truth()


def test_a_faint_strip_is_no_class(tmp_path):
    mask = paint(LEFT)
    mask[-6:] = 11
    np.testing.assert_array_equal(read(write(tmp_path, mask, paint(RIGHT))), [LEFT, RIGHT])


def test_a_mask_outside_the_sample_is_held_to_the_sets_values(tmp_path, monkeypatch):
    monkeypatch.setattr(mask_files, "SAMPLED", 1)
    with pytest.raises(InputError, match=r"2\.png has, with the rest of its set, several"):
        read(write(tmp_path, paint(LEFT), paint(LEFT), paint(RIGHT, 1)))


def test_one_polyp_among_many_empty_masks_decides(tmp_path, monkeypatch):
    monkeypatch.setattr(mask_files, "SAMPLED", 1)
    assert read(write(tmp_path, paint(LEFT, 1), *[paint(NOTHING)] * 3))[0].sum() == LEFT.sum()


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("polyp = [255, 0, 0]", r"\[\[255, 0, 0\]\]"),
        ("polyp = 2", r"values found are 1"),
        ("polyp = 1\nignore = 1", "both"),
        ('polyp = "adenoma"', "no label map"),
        ("polip = 1", "Did you mean polyp"),
        ('polyp_free = ["normal"]', "does not exist"),
    ],
)
def test_a_declaration_that_cannot_be_right_is_refused(tmp_path, declared, cause):
    with pytest.raises(InputError, match=cause):
        read(write(tmp_path, paint(LEFT, 1), declared=declared))


def test_folders_can_be_declared(tmp_path):
    touch_images(tmp_path, "clear/day1/7.png")
    declared = 'images = "raw"\nmasks = "drawn"\npolyp_free = ["clear"]'
    found = find_datasets(write(tmp_path, paint(LEFT), declared=declared, places=("raw", "drawn")))
    assert [(each.name, each.is_polyp_free) for each in found] == [
        (tmp_path.name, False),
        ("clear/day1", True),
    ]


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_rotation_tag_is_followed_or_asked_about(tmp_path, tag):
    (exif := Image.Exif())[274] = tag
    save(tmp_path / "images/0.png", paint(LEFT), exif=exif)
    save(tmp_path / "masks/0.png", paint(LEFT))
    with Image.open(tmp_path / "images/0.png") as image:
        shown = np.asarray(ImageOps.exif_transpose(image)) > 0
    assert np.array_equal(upright(LEFT, tag), shown)
    if 1 < tag < 5:  # the sizes cannot tell
        with pytest.raises(InputError, match=rf"(?s)orientation {tag}.*drawn_on"):
            read(tmp_path)
        assert np.array_equal(read(write(tmp_path, declared='drawn_on = "shown"'))[0], LEFT)
        write(tmp_path, declared='drawn_on = "stored"')
    assert np.array_equal(read(tmp_path)[0], shown)


def test_bkais_colours_are_both_polyp(tmp_path):
    places = "train/train", "train_gt/train_gt"
    write(tmp_path, paint(LEFT, RED) + paint(RIGHT, GREEN), suffix="jpeg", places=places)
    touch_images(tmp_path, "test/test/9.jpeg")
    (found,) = read(tmp_path)
    assert np.count_nonzero(found ^ (LEFT | RIGHT)) < 0.08 * np.count_nonzero(LEFT | RIGHT)


def test_polypgen_as_it_is_shipped(tmp_path):
    for folder, tag in (("data_C3", "C3"), ("sequenceData/positive/seq2", "seq2")):
        names = "images_{}/a_.jpg", "masks_{}/a_mask.jpg", "bbox_image_{}/a_mask_bbox.jpg"
        touch_images(tmp_path / folder, *(name.format(tag) for name in names))
    write(
        tmp_path / "sequenceData/positive/seq1",
        paint(NOTHING),
        places=("images_seq1", "masks_seq1"),
    )
    touch_images(tmp_path, "imagesAll_positive/a_.jpg", "sequenceData/negativeOnly/seq1_neg/1.jpg")
    found = {
        each.name: [(s.image.name, bool(s.mask), s.group) for s in each.samples]
        for each in find_datasets(tmp_path)
    }
    assert found == {
        "data_C3": [("a_.jpg", True, "data_C3")],
        "sequenceData/negativeOnly/seq1_neg": [("1.jpg", False, "seq1_neg")],
        "sequenceData/positive/seq1": [("0.png", True, "seq1")],
        "sequenceData/positive/seq2": [("a_.jpg", True, "seq2")],
    }


def test_sun_seg_has_a_row_for_each_clip_and_each_split(tmp_path):
    for clip, count in (("case2_1", 1), ("case2_2", 1), ("case3", 2)):
        write(
            tmp_path / "data/Unseen", *[paint(LEFT)] * count, places=(f"Frame/{clip}", f"GT/{clip}")
        )
        for number in range(count):
            save(
                tmp_path / f"maps/Unseen/{clip}/{number}.png", paint(LEFT if count == 2 else RIGHT)
            )
    scores = evaluate(data=tmp_path / "data", predictions=tmp_path / "maps")
    assert [(name, each.dice) for name, each in scores.sets.items()] == [
        ("Unseen", 0.5), ("Unseen/case2_1", 0), ("Unseen/case2_2", 0), ("Unseen/case3", 1),
    ]  # fmt: skip
    assert scores.sets["Unseen"].resampled == "2 groups"
    scores.write_csv(tmp_path / "rows.csv")
    scores.write_report(tmp_path / "report.html")
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize("protocol", ["native", "colonformer", "pranet"])
def test_ignored_pixels_change_no_score(tmp_path, protocol):
    data = write(
        tmp_path / "set", paint(LEFT, 1) + paint(RIGHT, 255), declared="polyp = 1\nignore = 255"
    )
    for name, marks in (("without", disc(15, 16, 11)), ("with", disc(15, 16, 11) | RIGHT)):
        save(tmp_path / name / "0.png", paint(marks))
    maps = [tmp_path / "without", tmp_path / "with"]
    first, second = (
        each.sets["set"] for each in evaluate(data=data, predictions=maps, protocol=protocol).models
    )
    assert first.means == second.means and first.curves.roc_auc == second.curves.roc_auc
    if protocol == "native":
        assert first.means["mae"] == pytest.approx(
            (disc(15, 16, 11) != LEFT).sum() / (~RIGHT).sum()
        )


@pytest.mark.parametrize("loss", [segmentation_loss, video_loss])
@pytest.mark.parametrize("ignored", [RIGHT, ~NOTHING])
def test_ignored_pixels_have_no_gradient(loss, ignored):
    planes = np.dstack([scene()[0], paint(LEFT & ~ignored), paint(ignored)])
    _, masks = prepare(torch.tensor(planes)[None], Size(64, 48))
    logits = torch.tensor(ignored * 5.0, dtype=torch.float32)[None, None].requires_grad_()
    loss([logits], masks).backward()
    assert np.array_equal(logits.grad[0, 0] == 0, ignored)


@pytest.mark.parametrize(
    ("usual", "odd", "declared"), [(1, 255, "ignore = [128]"), (50, 100, None)]
)
def test_an_odd_level_outside_the_sample_is_refused(tmp_path, monkeypatch, usual, odd, declared):
    monkeypatch.setattr(mask_files, "SAMPLED", 1)
    write(tmp_path, paint(LEFT, usual), paint(LEFT, usual), paint(RIGHT, odd), declared=declared)
    with pytest.raises(InputError, match=r"2\.png has, with the rest of its set, several"):
        read(tmp_path)


def test_two_class_numbers_in_two_folders_are_two_classes(tmp_path):
    write(tmp_path / "A", paint(LEFT, 1))
    write(tmp_path / "B", paint(RIGHT, 255))
    np.testing.assert_array_equal(read(tmp_path), [LEFT, RIGHT])
    write(tmp_path / "B", paint(RIGHT, 2))
    with pytest.raises(InputError, match=r"several class colours \(1, 2\)"):
        read(tmp_path)


def test_a_16_bit_void_leaves_class_numbers_alone(tmp_path):
    mask = LEFT * np.uint16(1) + RIGHT * np.uint16(65535)
    write(tmp_path, mask, declared="polyp = 1\nignore = [255]")
    np.testing.assert_array_equal(read(tmp_path), [LEFT])
