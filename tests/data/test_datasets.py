import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colonformer_trt.core.errors import InputError
from colonformer_trt.data.datasets import find_datasets, find_images
from colonformer_trt.data.pairing import pair_files, split_mixed
from tests.data.files import save, seeded, touch_images


def pairs(root):
    return {
        dataset.name: [
            tuple(path.relative_to(root).as_posix() for path in (sample.image, sample.mask))
            for sample in dataset.samples
        ]
        for dataset in find_datasets(root)
    }


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("images/{}.jpg", "masks/{}.png", ["annotated_images/{}.jpg"]),
        ("image/{}.png", "mask/{}.png", []),
        ("IMAGES/{}.JPG", "Masks/{}.PNG", ["IMAGES/._{}.png", "preview.png"]),
        ("Original/{}.tif", "Ground Truth/{}.tif", []),
        ("original/{}.png", "ground_truth/{}.png", []),
        ("{}.tiff", "p{}.tiff", ["cp{}.tiff"]),
        ("ETIS-LaribPolypDB/{}.tif", "Ground Truth/p{}.tif", ["logo.png"]),
        ("{}.tif", "Ground Truth/p{}.tif", ["Ground Truth/cp{}.tif"]),
        ("images/{}.jpg", "masks/{}_mask.png", []),
        ("images/{}.jpg", "masks/{}.jpg.png", []),
        ("images/img_{}.jpg", "masks/mask_{}.png", []),
        ("images/{}.jpg", "masks/roi-{}_final.png", []),
        ("train_images/{}.jpg", "train_masks/{}.png", []),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", ["SegmentationObject/{}.png"]),
        ("{}.jpg", "{}_Mask.png", []),
        ("{}_image.jpg", "{}_mask.png", []),
        ("images/pólipo {}.jpg", unicodedata.normalize("NFD", "masks/Pólipo {}.png"), []),
    ],
)
def test_layouts(tmp_path, image, mask, others):
    root, numbers = tmp_path / "set", (1, 2, 10)
    touch_images(root, *(name.format(n) for name in (image, mask, *others) for n in numbers))
    for folder in (root, (root / image).parent, (root / mask).parent):
        for litter in ("Thumbs.db", ".DS_Store", "README.md"):
            (folder / litter).write_text("x")
    assert pairs(root) == {"set": [(image.format(n), mask.format(n)) for n in numbers]}
    assert find_images(root) == [root / image.format(n) for n in numbers]


def test_a_folder_of_sets(tmp_path):
    touch_images(tmp_path, "A/images/1.png", "A/masks/1.png", "B/1.tif", "B/p1.tif", "figure.png")
    touch_images(tmp_path, "C/test/images/1.png", "C/test/masks/1.png", "__MACOSX/A/images/1.png")
    for boxes in (tmp_path / "A" / "labels", tmp_path / "annotations"):
        boxes.mkdir()
        (boxes / "1.txt").write_text("0 0.5 0.5 0.1 0.1")
    (tmp_path / "C" / "loop").symlink_to(tmp_path)
    assert list(pairs(tmp_path)) == ["A", "B", "C/test"]


def test_splits_inside_the_image_and_mask_folders(tmp_path):
    touch_images(tmp_path, *(f"{a}/{b}/1.png" for a in ("images", "masks") for b in ("fit", "val")))
    assert pairs(tmp_path) == {
        s: [(f"images/{s}/1.png", f"masks/{s}/1.png")] for s in ("fit", "val")
    }


def test_the_current_folder_has_a_name(tmp_path, monkeypatch):
    touch_images(tmp_path / "mine", "images/1.png", "masks/1.png")
    monkeypatch.chdir(tmp_path / "mine")
    assert find_datasets(".")[0].name == "mine"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["images/1.png", "images/2.png", "masks/1.png", "masks/3.png"], r"2\.png; no image for 3"),
        (["images/1.png", "masks/1.png", "masks/1_mask.png"], r"candidate among .*1_mask\.png"),
        (["images/1.png", "images/1.jpg", "masks/1.png"], r"candidate among 1\.jpg / 1\.png"),
        (["1.tif", "p1.tif", "2.tif"], r"no mask for 2\.tif"),
        (["images/1.png", "images/2.png", "masks/11.png", "masks/12.png"], r"no mask for 1\.png"),
        (["images/1.png"], r"no masks .*1\.png"),
        (["A/images/1.png", "A/masks/1.png", "B/images/7.png"], r"no masks .*7\.png"),
        (["masks/1.png"], r"no image for 1\.png"),
        (["images/1.png", "masks/1.png", "gt/1.png"], r"several mask folders \(gt, masks\)"),
        (["a/1.png", "b/1.png", "masks/1.png"], r"which folder .*\(a, b\)"),
        (["1.png", "overlays/1.jpg", "masks/1.png"], r"which folder .*overlays"),
        ([], "holds no images"),
    ],
)
def test_faults_name_the_files(tmp_path, files, message):
    touch_images(tmp_path, *files)
    with pytest.raises(InputError, match=message):
        find_datasets(tmp_path)


def test_sizes_must_agree(tmp_path):
    touch_images(tmp_path, "images/1.png")
    save(tmp_path / "masks" / "1.png", np.pad(np.full((4, 4), 255, np.uint8), ((2, 2), (1, 1))))
    with pytest.raises(InputError, match=r"1\.png is 8x6 but .*1\.png is 6x8"):
        find_datasets(tmp_path)


def test_unlabelled_pictures(tmp_path):
    pictures = ["p3.png", "polyp.png", "day 1/1.png", "day 1/deep/1.png", "set/images/1.png"]
    touch_images(tmp_path, *pictures, "set/masks/1.png", "lone_mask.png")
    assert find_images(tmp_path) == [tmp_path / name for name in pictures]
    with pytest.raises(InputError, match="does not exist"):
        find_images(tmp_path / "missing")


stems = st.lists(st.text("abp019 _-é息", min_size=1, max_size=5), min_size=1, unique=True)


@seeded
@given(stems, st.sampled_from(["{}.png", "{}_mask.tif", "{}-GT.bmp", "{}.jpg.png"]), st.data())
def test_pairs_follow_names_whatever_the_order_and_the_gaps(names, form, data):
    masked = data.draw(st.permutations(names))[data.draw(st.integers(0, len(names))) :]
    images = {name: Path(f"images/{name}.jpg") for name in names}
    masks = {name: Path("masks", form.format(name)) for name in masked}
    found = pair_files(list(images.values()), masks.values())
    assert found.pairs == [(images[name], masks[name]) for name in names if name in masks]
    assert found.lone_images == [images[name] for name in names if name not in masks]
    assert not found.lone_partners and not found.ambiguous


@seeded
@given(st.sets(st.integers(0, 400), min_size=1), st.randoms(use_true_random=False))
def test_one_folder_of_images_masks_and_contours(numbers, random):
    files = [Path(f"{prefix}{n}.tiff") for n in numbers for prefix in ("", "p", "cp")]
    random.shuffle(files)
    found = pair_files(*split_mixed(files))
    assert set(found.pairs) == {(Path(f"{n}.tiff"), Path(f"p{n}.tiff")) for n in numbers}
    assert not (found.lone_images or found.lone_partners or found.ambiguous)
