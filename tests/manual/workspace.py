"""A working folder with every file that the manual's examples name. XXS stands in for L and S."""

import json
import shutil

import cv2
import numpy as np

from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.export.pipeline import export
from colonformer_trt.runtime.predict.run import predict
from tests.support import ROOT
from tests.video.doubles import save_video

STILL, VIEW = Size(400, 320), Box(540, 20, 1300, 1040)
CHECKPOINTS = "runs/L/model.safetensors", "runs/S/model.safetensors", "ColonFormer-L.pth"
SMALL_SUITE = 'device = "cpu"\n[[models]]\nvariants = ["XXS"]\nsize = 64\n'


def furnish(folder):
    shutil.copytree(ROOT / "export", folder / "export")
    _write(folder / "benchmarks/cpu.toml", SMALL_SUITE.encode())
    for name in (*CHECKPOINTS, "L.safetensors"):
        _write(folder / name, packaged_weights("XXS").read_bytes())
    _stills(folder)
    _videos(folder)
    for name in ("L-fp32", "L-fp16", "L-int8"):
        calib = folder / "TrainDataset" if "int8" in name else None
        export("XXS", precision=name[2:], calib=calib, engine=False, out=folder / "bundles" / name)
    shutil.copytree(folder / "bundles/L-fp16", folder / "bundles/XXS-fp16")
    scope = {"frame": "1920x1080", "pixel_format": "uyvy", "engine": False}
    export("XXS", **scope, out=folder / "bundles/scope")
    predict(folder / "videos", folder / "bundles/L-fp32", folder / "predictions")
    return folder


def _stills(folder):
    sets = {"TrainDataset": range(18), "TestDataset/Kvasir": range(20, 24)}
    sets["TestDataset/CVC-300"] = range(30, 34)
    for name, seeds in sets.items():
        for seed in seeds:
            picture, lump = synthetic_scene(STILL, seed)
            _write_image(folder / name / f"images/{seed}.jpg", picture[..., ::-1])
            _write_image(folder / name / f"masks/{seed}.png", lump * np.uint8(255))
        if name.startswith("TestDataset"):
            shutil.copytree(folder / name / "masks", folder / name.replace("TestDataset", "PraNet"))
        shutil.copytree(folder / name, folder / "datasets" / name)
    shutil.copytree(folder / "TestDataset/Kvasir/images", folder / "frames")
    shutil.copytree(folder / "TestDataset/CVC-300", folder / "Centre2")
    shutil.copytree(folder / "TrainDataset", folder / "MyFrames")
    _coco(folder)
    for name in ("seq1_1", "seq1_2", "seq2_1"):
        _write_image(folder / f"normal/{name}.png", np.full((64, 64, 3), (60, 60, 150), np.uint8))
    for name in ("photo.jpg", "frame.png"):
        _write_image(folder / name, synthetic_scene(STILL, 0)[0][..., ::-1])


def _coco(folder):
    images, annotations, rows = [], [], ["image,patient", "normal,P0"]
    for seed in range(40, 58):
        picture, lump = synthetic_scene(STILL, seed)
        _write_image(folder / f"MyExport/{seed}.jpg", picture[..., ::-1])
        (outline,), _ = cv2.findContours(
            lump.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
        )
        size = {"width": STILL.width, "height": STILL.height}
        images.append({"id": seed, "file_name": f"{seed}.jpg", **size})
        annotations.append(
            {"image_id": seed, "category_id": 1, "segmentation": [outline.ravel().tolist()]}
        )
        rows.append(f"{seed}.jpg,P{seed % 6}")
    coco = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": "polyp"}],
    }
    _write(folder / "MyExport/annotations.json", json.dumps(coco).encode())
    _write(folder / "patients.csv", "\n".join(rows).encode())


def _videos(folder):
    frames = [np.zeros((1080, 1920, 3), np.uint8) for _ in range(12)]
    for seed, frame in enumerate(frames):
        frame[VIEW.slices] = cv2.resize(synthetic_scene(STILL, seed)[0], (VIEW.width, VIEW.height))
    video = save_video(folder / "case.mp4", frames).read_bytes()
    for name in ("colonoscopy.mp4", "videos/case1.mp4"):
        _write(folder / name, video)
    _write(folder / "labels.csv", b"video,start_frame,end_frame\ncase1,0,11\n")


def _write_image(path, pixels):
    _write(path, cv2.imencode(path.suffix, pixels)[1].tobytes())


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
