"""Frames from converters that are not ours: OpenCV's for 8 bits, and FFmpeg's for SDI's formats."""

from fractions import Fraction
from itertools import islice
from typing import get_args

import av
import cv2
import numpy as np
import pytest
import torch
from msgspec.structs import replace

from colonformer_trt import Segmenter
from colonformer_trt.core.bundle import ENGINE
from colonformer_trt.core.frames import YUV_FORMATS, Box, FrameFormat, PixelFormat, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.data.images import list_images, read_image
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.export.pipeline import export
from colonformer_trt.model.deploy.frames import Preprocess, TenBitSamples
from tests.support import SHARED_DATA, needs_shared

FRAME, CROP = Size(1920, 1080), Box(541, 27, 1281, 1025)
INFO = WeightsInfo(Architecture("XXS"), "", "", Size(352, 352))
FFMPEG_NAMES = {"v210": "yuv422p10le", "p010": "p010le", "nv12": "nv12", "uyvy": "uyvy422"}


def filtered(frame, *filters):
    graph = av.filter.Graph()
    source = graph.add_buffer(None, frame.width, frame.height, frame.format, None, Fraction(1, 25))
    steps = (graph.add(*each.split("=", 1)) for each in filters)
    graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull()


def scale(side, taken):
    """FFmpeg's filter between RGB and a format, which is on its side "in" or "out"."""
    matrix, levels = taken.color.split("-")
    return (
        f"scale={side}_color_matrix={matrix}:{side}_range={levels}:{side}_chroma_loc=left:"
        f"interl={taken.interlaced:d}:flags=bilinear+accurate_rnd+full_chroma_int+full_chroma_inp"
    )


def v210_codec(mode, size):
    codec = av.CodecContext.create("v210", mode)
    codec.width, codec.height, codec.pix_fmt = size.width, size.height, "yuv422p10le"
    return codec


def plane_rows(frame):
    return [np.frombuffer(each, np.uint8).reshape(each.height, -1) for each in frame.planes]


def ffmpeg_bytes(rgb, taken):
    name = FFMPEG_NAMES[taken.pixel_format]
    frame = filtered(av.VideoFrame.from_ndarray(rgb), scale("out", taken), f"format={name}")
    if taken.pixel_format == "v210":
        return np.frombuffer(bytes(v210_codec("w", taken.size).encode(frame)[0]), np.uint8)
    row_bytes = taken.size.width * (1 if name == "nv12" else 2)
    return np.vstack([rows[:, :row_bytes] for rows in plane_rows(frame)])


def ffmpeg_picture(data, taken):
    """The whole frame, or its top field, in levels from 0 to 255."""
    if taken.pixel_format == "v210":
        (frame,) = v210_codec("r", taken.size).decode(av.Packet(data.tobytes()))
    else:
        frame = av.VideoFrame(taken.size.width, taken.size.height, FFMPEG_NAMES[taken.pixel_format])
        given = np.split(data.reshape(len(data), -1), [taken.size.height])
        for target, rows in zip(plane_rows(frame), given, strict=False):
            target[:, : rows.shape[1]] = rows
    field = ["field=top"] if taken.interlaced else []
    return filtered(frame, scale("in", taken), "format=rgb24", *field).to_ndarray().astype("f4")


def with_another_bottom_field(rgb):
    woven = rgb.copy()
    woven[1::2] = 255 - rgb[1::2, ::-1]
    return woven


def network_input(data, taken):
    preprocess = Preprocess(make_contract(INFO, frame=taken), INFO)
    return 255 * preprocess(torch.tensor(data).reshape(1, *taken.shape))[0].permute(1, 2, 0).numpy()


def resized_view(picture, taken):
    """Row i of a field is row 2i of the frame."""
    view, centres = taken.view, (np.arange(352, dtype=np.float32) + 0.5) / 352
    x, y = view.x + centres * view.width - 0.5, view.y + centres * view.height - 0.5
    places = np.meshgrid(x, y / 2 if taken.interlaced else y)
    return cv2.remap(picture, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def synthetic_pictures():
    return [synthetic_scene(Size(400, 300), 0)[0]]


def real_pictures():
    pictures = []
    for clip in sorted((SHARED_DATA / "clips").glob("*.mpg")):
        with av.open(clip) as video:
            pictures.append(
                next(islice(video.decode(video=0), 20, None)).to_ndarray(format="rgb24")
            )
    return [*pictures, read_image(list_images(SHARED_DATA / "TestDataset/Kvasir/images")[0])]


@pytest.mark.parametrize(
    "pictures", [synthetic_pictures, pytest.param(real_pictures, marks=needs_shared)]
)
@pytest.mark.parametrize(
    "taken",
    [
        FrameFormat(FRAME, "v210", "bt709-limited", CROP),
        FrameFormat(FRAME, "v210", "bt709-limited", CROP, interlaced=True),
        FrameFormat(Size(1280, 720), "v210", "bt709-full"),
        FrameFormat(Size(722, 487), "v210", "bt601-limited", Box(11, 2, 711, 485)),
        FrameFormat(FRAME, "p010", "bt709-limited", CROP),
        FrameFormat(Size(722, 486), "p010", "bt601-full"),
        FrameFormat(Size(720, 576), "p010", "bt601-limited", Box(9, 3, 701, 570), interlaced=True),
        FrameFormat(Size(720, 480), "nv12", "bt601-limited", Box(9, 2, 701, 477), interlaced=True),
        FrameFormat(Size(720, 486), "uyvy", "bt601-limited", interlaced=True),
    ],
    ids=str,
)
def test_bytes_mean_what_they_mean_to_ffmpeg(taken, pictures):
    """Its bytes and ours both go through its reader and ours."""
    for picture in pictures():
        rgb = cv2.resize(picture, (taken.size.width, taken.size.height))
        sent = with_another_bottom_field(rgb) if taken.interlaced else rgb
        shown = resized_view(np.float32(rgb[::2] if taken.interlaced else rgb), taken)
        for data in (ffmpeg_bytes(sent, taken), encode_frame(sent, replace(taken, crop=None))):
            found, expected = network_input(data, taken), ffmpeg_picture(data, taken)
            error = np.abs(found - resized_view(expected, taken))
            assert error.mean() < 0.5 and np.percentile(error, 99) < 2
            assert np.abs(found - shown).mean() < 1


@pytest.mark.parametrize("width", [2, 44, 48, 52, 1280])
def test_every_bit_of_v210_is_read_as_ffmpeg_reads_it(width):
    taken = FrameFormat(Size(width, 8), "v210", "bt709-limited")
    data = np.random.default_rng(0).integers(0, 256, taken.shape, np.uint8)
    (frame,) = v210_codec("r", taken.size).decode(av.Packet(data.tobytes()))
    samples = TenBitSamples(taken, torch.arange(2 * width))(torch.tensor(data).flatten(1)[None] / 1)
    planes = samples[0, :, 1::2], samples[0, :, 0::4], samples[0, :, 2::4]
    for found, rows in zip(planes, plane_rows(frame), strict=True):
        np.testing.assert_array_equal(found, rows.view("<u2")[:, : found.shape[1]])


def convert(rgb, taken):
    """OpenCV's YUV is BT.601, limited range."""
    layout = taken.pixel_format
    if taken.bits == 10 or taken.interlaced:
        return ffmpeg_bytes(with_another_bottom_field(rgb) if taken.interlaced else rgb, taken)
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


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "interlaced"), [*((each, False) for each in get_args(PixelFormat)), ("v210", True)]
)
def test_every_pixel_format_gives_the_rgb_masks_and_an_engine(
    layout, interlaced, rgb_route, tmp_path
):
    pytest.importorskip("tensorrt_rtx")
    bundle = export(
        packaged_weights("XXS"),
        frame=str(FRAME),
        crop=str(CROP),
        pixel_format=layout,
        color="bt601-limited" if layout in YUV_FORMATS else None,
        interlaced=interlaced,
        target="sm86",
        out=tmp_path / "bundle",
    ).bundle
    assert bundle.manifest.engine.targets == (86,)
    assert (bundle.path / ENGINE).stat().st_size > 100_000
    dice = []
    with Segmenter(bundle.path, "onnxruntime") as segment:
        for frame, expected in rgb_route:
            found = segment(convert(frame, segment.contract.frame)).mask
            if marked := found.sum() + expected.sum():
                dice.append(2 * (found & expected).sum() / marked)
    print(f"{layout}: mean Dice {np.mean(dice):.4f}, least {min(dice):.4f}, {len(dice)} frames")
    assert len(dice) >= len(rgb_route) / 2  # two empty masks would prove nothing
    assert np.mean(dice) >= 0.99
