"""Frame handling in the graph, against OpenCV and against the standards' own numbers."""

from typing import get_args

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from colonformer_trt.core.frames import YUV_FORMATS, Box, Color, FrameFormat, PixelFormat, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.data.picture import thumbnail_of
from colonformer_trt.data.pixels import encode_frame, sample_view
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.model.deploy.frames import Postprocess, Preprocess, Thumbnail

INFO = WeightsInfo(Architecture("XXS"), "", "", Size(64, 32))
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def network_input(frame, frame_format):
    preprocess = Preprocess(make_contract(INFO, frame=frame_format), INFO)
    image = preprocess(torch.tensor(frame.reshape(frame_format.shape))[None])
    return 255 * image[0].permute(1, 2, 0).numpy()


@st.composite
def rgb_formats(draw):
    size = Size(draw(st.integers(1, 200)), draw(st.integers(1, 200)))
    x, y = draw(st.integers(0, size.width - 1)), draw(st.integers(0, size.height - 1))
    box = Box(x, y, draw(st.integers(1, size.width - x)), draw(st.integers(1, size.height - y)))
    layout = draw(st.sampled_from(["rgb", "bgr", "rgba", "bgra"]))
    return FrameFormat(size, layout, None, draw(st.sampled_from([box, None])))


@quick
@given(rgb_formats())
def test_any_crop_is_resized_as_opencv_resizes_it(frame_format):
    frame = np.random.default_rng(0).integers(0, 256, frame_format.shape, np.uint8)
    rgb = frame[..., [frame_format.pixel_format.index(channel) for channel in "rgb"]]
    expected = cv2.resize(rgb[frame_format.view.slices].astype(np.float32), (64, 32))
    np.testing.assert_allclose(network_input(frame, frame_format), expected, atol=0.02)


@quick
@given(rgb_formats(), st.sampled_from([0.3, 0.5, 0.9]))
def test_the_mask_comes_back_in_frame_coordinates(frame_format, threshold):
    logits = 3 * np.random.default_rng(1).standard_normal((4, 8), np.float32)
    postprocess = Postprocess(make_contract(INFO, frame=frame_format, threshold=threshold))
    mask, score, area = (each[0].numpy() for each in postprocess(torch.tensor(logits)[None, None]))
    view = frame_format.view
    probability = np.zeros(frame_format.shape[:2])
    probability[view.slices] = 1 / (1 + np.exp(-cv2.resize(logits, (view.width, view.height))))
    decided = np.abs(probability - threshold) > 1e-4
    np.testing.assert_array_equal(mask[decided], (probability >= threshold)[decided])
    assert area == mask.sum()
    assert score == pytest.approx(probability.max(), abs=1e-4)


@settings(quick, max_examples=150)
@given(rgb_formats(), st.sampled_from([None, *YUV_FORMATS]), st.booleans())
def test_the_network_reads_nothing_outside_a_formats_windows(drawn, layout, interlaced):
    even = Size(*(side + side % 2 for side in (drawn.size.width, drawn.size.height)))
    frame_format = FrameFormat(even, layout, "bt709-full", drawn.crop) if layout else drawn
    frame_format = replace(frame_format, interlaced=interlaced and drawn.view.height > 1)
    frame, other = np.random.default_rng(0).integers(0, 256, (2, *frame_format.shape), np.uint8)
    for window in frame_format.windows:
        other[window.slices] = frame[window.slices]
    for read in (network_input, sample_view):
        np.testing.assert_array_equal(read(frame, frame_format), read(other, frame_format))


def flat_frame(layout, y, u, v):
    """8×8 pixels, from 8-bit levels."""
    if layout in ("nv12", "p010"):
        samples = np.vstack([np.full((8, 8), y), np.tile([u, v], (4, 4))])
        return samples.astype("u1") if layout == "nv12" else (samples << 8).astype("<u2").view("u1")
    if layout == "v210":
        words = np.array([[u, y, v], [y, u, y], [v, y, u], [y, v, y]]) @ [1 << 2, 1 << 12, 1 << 22]
        return np.tile(words, (8, 8)).astype("<u4").view(np.uint8)
    return np.tile([{"y": y, "u": u, "v": v}[byte] for byte in layout], (8, 4)).astype(np.uint8)


@pytest.mark.parametrize("layout", YUV_FORMATS)
@pytest.mark.parametrize(
    ("color", "yuv", "rgb"),
    [  # 75% colour bars, and JPEG's primaries
        ("bt601-limited", (65, 100, 212), (191, 0, 0)),
        ("bt601-limited", (131, 156, 44), (0, 191, 191)),
        ("bt709-limited", (51, 109, 212), (191, 0, 0)),
        ("bt709-limited", (168, 44, 136), (191, 191, 0)),
        ("bt709-limited", (255, 128, 128), (255, 255, 255)),
        ("bt601-full", (150, 44, 21), (0, 255, 0)),
        ("bt709-full", (182, 30, 12), (0, 255, 0)),
    ],
)
def test_colour_standards(layout, color, yuv, rgb):
    image = network_input(flat_frame(layout, *yuv), FrameFormat(Size(8, 8), layout, color))
    np.testing.assert_allclose(image, np.broadcast_to(rgb, image.shape), atol=1.5)


@pytest.mark.parametrize("crop", [None, Box(33, 17, 201, 151)])
@pytest.mark.parametrize("color", get_args(Color))
@pytest.mark.parametrize("layout", YUV_FORMATS)
def test_a_picture_survives_every_yuv_format(layout, color, crop):
    frame_format = FrameFormat(Size(320, 240), layout, color, crop)
    picture = synthetic_scene(Size(frame_format.view.width, frame_format.view.height), 0)[0]
    found = network_input(encode_frame(picture, frame_format), frame_format)
    assert np.abs(found - cv2.resize(picture, (64, 32))).mean() < 0.7


@pytest.mark.parametrize(("layout", "name"), [("uyvy", "UYVY"), ("yuyv", "YUY2"), ("nv12", "NV12")])
def test_yuv_bytes_mean_what_they_mean_to_opencv(layout, name):
    frame_format = FrameFormat(Size(320, 240), layout, "bt601-limited")
    frame = encode_frame(synthetic_scene(frame_format.size, 1)[0], frame_format)
    decoded = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2RGB_{name}"))
    assert np.abs(network_input(frame, frame_format) - cv2.resize(decoded, (64, 32))).mean() < 0.7


@pytest.mark.parametrize("layout", get_args(PixelFormat))
@pytest.mark.parametrize("top", [4, 5, 6, 7])
def test_a_field_is_read_where_it_lies_in_the_frame(layout, top):
    """On a ramp of 5 levels a row, a shift of half a row shows, in luma or in chroma."""
    color = "bt709-full" if layout in YUV_FORMATS else None
    taken = FrameFormat(Size(12, 50), layout, color, Box(2, top, 8, 39), interlaced=True)
    ramp = np.arange(50)[:, None, None] * [5, 0, -5] + [0, 128, 250]
    frame = encode_frame(ramp.repeat(12, 1).astype(np.uint8), replace(taken, crop=None))
    expected = cv2.resize(ramp[top : top + 39].astype(np.float32), (64, 32))
    # Beyond the field's first and last samples, their values are repeated.
    error = (network_input(frame, taken) - expected)[4:-4]
    assert np.abs(error).max() < 2 and np.abs(error.mean((0, 1))).max() < 0.5


@pytest.mark.parametrize("size", [Size(352, 224), Size(308, 154)], ids=str)
@pytest.mark.parametrize(
    ("mean", "std"), [((0, 0, 0), (1, 1, 1)), ((0.485, 0.456, 0.406), (0.229, 0.3, 0.15))]
)
def test_the_thumbnail_is_that_of_the_view(size, mean, std):
    variant = "XXS" if size.width % 32 == 0 else "D"
    info = replace(INFO, architecture=Architecture(variant), size=size, mean=mean, std=std)
    taken = FrameFormat(Size(400, 300), "bgr", crop=Box(31, 9, size.width, size.height))
    picture, contract = synthetic_scene(size, 0)[0], make_contract(info, frame=taken)
    image = Preprocess(contract, info)(torch.tensor(encode_frame(picture, taken))[None])
    np.testing.assert_allclose(
        Thumbnail(contract, info)(image)[0], thumbnail_of(picture), atol=0.01
    )
