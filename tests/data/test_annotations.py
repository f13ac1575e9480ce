"""Annotation tools' exports give the masks that were drawn."""

import base64
import io
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_masks

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.annotations import Outlines, RunLengths
from colonformer_trt.data.datasets import find_datasets, find_images
from tests.data.files import disc, paint, save, scene, seeded
from tests.data.tools import POLYP, TOOL, TOOLS, write_coco, write_labelme, write_yolo

NOTHING = np.zeros_like(POLYP)


def masks(folder):
    return [s.read_truth() > 127 for each in find_datasets(folder) for s in each.samples]


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("tool", TOOLS)
def test_the_class_called_polyp_is_the_mask(tmp_path, tool):
    TOOLS[tool](tmp_path, ["instrument", "Polyp"])
    np.testing.assert_array_equal(masks(tmp_path), [POLYP, NOTHING, NOTHING])
    assert [image.name for image in find_images(tmp_path)] == ["0.png", "1.png", "2.png"]


@pytest.mark.parametrize("tool", TOOLS)
def test_other_classes_are_named_and_can_be_declared(tmp_path, tool):
    TOOLS[tool](tmp_path, ["snare", "adenoma"])
    with pytest.raises(
        InputError, match=r"(?s)classes (snare, adenoma|adenoma, snare).*dataset.toml"
    ):
        masks(tmp_path)
    (tmp_path / "dataset.toml").write_text('polyp = "adenoma"\nignore = ["snare"]')
    first, second, _ = (sample.read_labels() for sample in find_datasets(tmp_path)[0].samples)
    np.testing.assert_array_equal(
        [first.levels > 0, first.ignored, second.ignored], [POLYP, TOOL, TOOL]
    )


@seeded
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=70)))
def test_packed_run_lengths_are_read_as_pycocotools_writes_them(mask):
    counts = coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    size = Size.of(mask)
    assert np.array_equal(
        Outlines(size, [RunLengths(counts, size)], [], "").draw().levels > 0, mask
    )


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ({"size": [48, 64], "counts": [100, 20, 48 * 64 - 120]}, None),
        ({"size": [48, 64], "counts": [100, 20]}, "damaged mask"),
        ({"size": [64, 48], "counts": [100, 20, 48 * 64 - 120]}, "damaged mask"),
        ([], "with a box"),
        ([[1, 2, 3, 4, 5, 6, 7]], "an x and no y"),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
    ],
)
def test_coco_segmentations(tmp_path, segmentation, cause):
    file = write_coco(tmp_path, ["tool", "polyp"])
    edit(file, lambda coco: coco["annotations"][0].update(segmentation=segmentation))
    if cause:
        with pytest.raises(InputError, match=cause):
            masks(tmp_path)
    else:
        assert np.flatnonzero(masks(tmp_path)[0].T).tolist() == list(range(100, 120))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda coco: coco["images"].pop(), r"no mask for 2\.png"),
        (lambda coco: coco["images"][2].update(file_name="gone.png"), r"no image for gone\.png"),
        (lambda coco: coco["images"][2].update(id=0), "two images one id"),
        (lambda coco: coco["images"][0].update(width=128, height=96), "Sizes differ"),
        (lambda coco: coco["annotations"][0].update(category_id=9), "class 9"),
        (lambda coco: coco["annotations"].clear(), "No image of .* has a polyp"),
        (lambda coco: coco.pop("categories"), "categories"),
    ],
)
def test_a_coco_file_that_does_not_fit_its_images_is_refused(tmp_path, change, cause):
    edit(write_coco(tmp_path, ["tool", "polyp"]), change)
    with pytest.raises(InputError, match=cause):
        masks(tmp_path)


def test_coco_subsets_with_the_same_file_names_and_roboflows_parent_class(tmp_path):
    for subset in ("train", "val"):
        file = write_coco(tmp_path, ["project", "lesion"], subset)
        edit(file, lambda coco: coco["categories"][1].update(supercategory="project"))
        edit(file, lambda coco: coco.update(annotations=coco["annotations"][:1]))
    found = {
        each.name: {s.image.parent.name for s in each.samples} for each in find_datasets(tmp_path)
    }
    assert found == {"train": {"train"}, "val": {"val"}}


def test_many_annotations_hold_no_decoded_masks(tmp_path):
    file = write_coco(tmp_path, ["tool", "polyp"])
    edit(
        file,
        lambda coco: coco.update(
            annotations=coco["annotations"][1:2] * 3000 + coco["annotations"][:1]
        ),
    )
    edit(
        file,
        lambda coco: coco["annotations"].extend([coco["annotations"][-1] | {"image_id": 2}] * 3000),
    )
    find_datasets(tmp_path)  # for its imports
    tracemalloc.start()
    find_datasets(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * POLYP.size / 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 0.5 0.5 0.1 0.1", "with a box"),
        ("1 10 10 40 10 40 30", "from 0 to 1"),
        ("1 0,1 0,1 0,4 0,1 0,4 0,3", "line 1"),
        ("7 .1 .1 .4 .1 .4 .3", "class 7"),
    ],
)
def test_yolo_lines_that_are_no_outline_are_refused(tmp_path, line, cause):
    write_yolo(tmp_path, ["tool", "polyp"])
    (tmp_path / "labels/train/0.txt").write_text(line)
    with pytest.raises(InputError, match=cause):
        masks(tmp_path)


def test_a_yolo_split_with_no_labels_is_not_polyp_free(tmp_path):
    write_yolo(tmp_path, ["tool", "polyp"])
    save(tmp_path / "images/test/9.png", scene()[0])
    with pytest.raises(InputError, match=r"no masks .*9\.png"):
        masks(tmp_path)


def test_labelme_circles_masks_and_boxes(tmp_path):
    TOOLS["labelme"](tmp_path, ["tool", "polyp"])
    Image.fromarray(paint(POLYP[10:30, 8:40])).save(png := io.BytesIO(), "png")
    patch = {
        "shape_type": "mask",
        "points": [[8, 10], [39, 29]],
        "mask": base64.b64encode(png.getvalue()).decode(),
    }
    edit(tmp_path / "0.json", lambda file: file["shapes"][0].update(patch))
    assert np.array_equal(masks(tmp_path)[0], POLYP)
    circle = {"shape_type": "circle", "points": [[30.5, 22.5], [44.5, 22.5]]}
    edit(tmp_path / "0.json", lambda file: file["shapes"][0].update(circle))
    assert np.count_nonzero(masks(tmp_path)[0] != disc()) < 15
    edit(tmp_path / "0.json", lambda file: file["shapes"][0].update(shape_type="rectangle"))
    with pytest.raises(InputError, match="rectangle"):
        masks(tmp_path)


def test_a_patient_with_only_a_snare_has_no_polyp(tmp_path):
    write_labelme(tmp_path / "A", ["snare", "polyp"])
    write_labelme(tmp_path / "B", ["snare", "snare"])
    with pytest.raises(InputError, match="B has the classes snare, and none is called polyp"):
        masks(tmp_path)
    (tmp_path / "dataset.toml").write_text('polyp = "polyp"\npolyp_free = ["B"]')
    np.testing.assert_array_equal(masks(tmp_path), [POLYP] + [NOTHING] * 5)


def test_a_class_that_is_its_own_parent_is_still_a_class(tmp_path):
    file = write_coco(tmp_path, ["snare", "polyp"])
    edit(file, lambda coco: coco["categories"][1].update(supercategory="polyp"))
    edit(file, lambda coco: coco["annotations"].pop(0))
    with pytest.raises(InputError, match=r"No image of .* has a polyp"):
        masks(tmp_path)
