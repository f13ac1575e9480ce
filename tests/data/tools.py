"""Three images as each annotation tool exports them: a polyp and a tool; a tool; nothing."""

import json

import numpy as np

from tests.data.files import paint, save, scene

CORNERS = {1: [[8, 10], [40, 10], [40, 30], [8, 30]], 0: [[48, 0], [64, 0], [64, 12], [48, 12]]}
CLASSES = [1, 0], [0], []  # in each image; 1 is the polyp
POLYP, TOOL = np.zeros((2, 48, 64), bool)
POLYP[10:30, 8:40] = TOOL[:12, 48:] = True


def write_images(folder):
    for number in range(3):
        save(folder / f"{number}.png", scene(number)[0])


def write_coco(folder, names, subset="default"):
    write_images(folder / "images" / subset)
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 64, "height": 48} for n in range(3)],
        "annotations": [
            {"image_id": n, "category_id": c, "segmentation": [np.ravel(CORNERS[c]).tolist()]}
            for n, own in enumerate(CLASSES)
            for c in own
        ],
        "categories": [{"id": c, "name": name} for c, name in enumerate(names)],
    }
    (folder / "annotations").mkdir(exist_ok=True)
    (file := folder / "annotations" / f"instances_{subset}.json").write_text(json.dumps(coco))
    return file


def write_yolo(folder, names):
    write_images(folder / "images/train")
    (folder / "labels/train").mkdir(parents=True)
    (folder / "data.yaml").write_text(f"train: images/train\nnames: {names}\n")
    for number, own in enumerate(CLASSES[:2]):
        rows = (" ".join(map(str, [c, *np.divide(CORNERS[c], (64, 48)).ravel()])) for c in own)
        (folder / f"labels/train/{number}.txt").write_text("\n".join(rows))


def write_labelme(folder, names):
    write_images(folder)
    for number, own in enumerate(CLASSES):
        shapes = [{"label": names[c], "points": CORNERS[c], "shape_type": "polygon"} for c in own]
        content = {
            "shapes": shapes,
            "imagePath": f"{number}.png",
            "imageWidth": 64,
            "imageHeight": 48,
        }
        (folder / f"{number}.json").write_text(json.dumps(content))


def write_voc(folder, names, colours=((250, 50, 83), (61, 245, 61))):
    write_images(folder / "JPEGImages")
    lines = [
        f"{name}:{','.join(map(str, rgb))}::" for name, rgb in zip(names, colours, strict=True)
    ]
    (folder / "labelmap.txt").write_text(
        "\n".join(["# label:color_rgb", "background:0,0,0::", *lines])
    )
    for number, own in enumerate(CLASSES):
        mask = sum((paint((TOOL, POLYP)[c], colours[c]) for c in own), paint(POLYP, (0, 0, 0)))
        for kind in ("SegmentationClass", "SegmentationObject"):
            save(folder / kind / f"{number}.png", mask)


def write_numbered(folder, names):
    """Roboflow's masks: class numbers, beside the images."""
    write_images(folder)
    (folder / "_classes.csv").write_text(
        f"Pixel Value, Class\n0, background\n1, {names[0]}\n2, {names[1]}"
    )
    for number, own in enumerate(CLASSES):
        mask = sum((paint((TOOL, POLYP)[c], c + 1) for c in own), paint(POLYP, 0))
        save(folder / f"{number}_mask.png", mask)


TOOLS = {
    "coco": write_coco,
    "yolo": write_yolo,
    "labelme": write_labelme,
    "voc": write_voc,
    "numbered": write_numbered,
}
