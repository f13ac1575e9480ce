"""Real images, through a converter that is not ours, against the RGB route."""

from typing import get_args

import cv2
import numpy as np
import pytest

from colonformer_trt import Segmenter
from colonformer_trt.core.bundle import ENGINE
from colonformer_trt.core.frames import Box, PixelFormat, Size
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.data.images import list_images, read_image
from colonformer_trt.export.pipeline import export
from tests.support import SHARED_DATA, needs_shared

pytestmark = [needs_shared, pytest.mark.slow]

FRAME, CROP = Size(1920, 1080), Box(541, 27, 1281, 1025)


def convert(rgb, layout):
    """OpenCV's YUV is BT.601, limited range."""
    if layout == "rgb":
        return rgb
    if layout == "nv12":
        planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        chroma = planar[FRAME.height :].reshape(2, -1).T  # U and V planes, interleaved
        return np.vstack([planar[: FRAME.height], chroma.reshape(-1, FRAME.width)])
    name = layout.upper() if "r" in layout else f"YUV_{layout.upper()}"
    return cv2.cvtColor(rgb, getattr(cv2, f"COLOR_RGB2{name}"))


@pytest.fixture(scope="module")
def rgb_route():
    """1080p frames with a black border, and the masks that the checkpoint gives for them."""
    frames = []
    for path in list_images(SHARED_DATA / "TestDataset/Kvasir/images")[::5]:
        frames.append(np.zeros((FRAME.height, FRAME.width, 3), np.uint8))
        frames[-1][CROP.slices] = cv2.resize(read_image(path), (CROP.width, CROP.height))
    with Segmenter("XXS") as segment:
        return [(frame, segment(frame, crop=CROP).mask) for frame in frames]


@pytest.mark.parametrize("layout", get_args(PixelFormat))
def test_every_pixel_format_gives_the_rgb_masks_and_an_engine(layout, rgb_route, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    bundle = export(
        packaged_weights("XXS"),
        frame=str(FRAME),
        crop=str(CROP),
        pixel_format=layout,
        color=None if "r" in layout else "bt601-limited",
        target="sm86",
        out=tmp_path / "bundle",
    ).bundle
    assert bundle.manifest.engine.targets == (86,)
    assert (bundle.path / ENGINE).stat().st_size > 100_000
    dice = []
    with Segmenter(bundle.path, "onnxruntime") as segment:
        for frame, expected in rgb_route:
            found = segment(convert(frame, layout)).mask
            if marked := found.sum() + expected.sum():
                dice.append(2 * (found & expected).sum() / marked)
    print(f"{layout}: mean Dice {np.mean(dice):.4f}, least {min(dice):.4f}, {len(dice)} frames")
    assert len(dice) >= len(rgb_route) / 2  # two empty masks would prove nothing
    assert np.mean(dice) >= 0.99
