import struct

import av
import numpy as np
import pydicom
import pytest

from colonformer_trt import InputError
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.images import write_image
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.data.video import VideoFile, clock_text, is_video, open_video
from tests.video.doubles import encode, picture, save_video, y4m

CONTAINERS = [("avi", "MJPG"), ("mkv", "MJPG"), ("mp4", "mp4v"), ("ts", "mp4v")]


def numbered(count):
    """Frame n is grey level n."""
    return [np.full((48, 64, 3), number, np.uint8) for number in range(count)]


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8))


def replace_box(path, name, body):
    """Rewrite a box in the `moov` that ends an MP4 file."""
    data = bytearray(path.read_bytes())
    start = data.rindex(name) - 4
    (length,) = struct.unpack_from(">I", data, start)
    new = body(bytes(data[start + 8 : start + length]))
    data[start + 8 : start + length] = new
    parents = {b"stts": (b"stbl", b"minf", b"mdia", b"trak", b"moov")}.get(name, ())
    for box in (name, *parents):
        place = data.rindex(box) - 4
        (size,) = struct.unpack_from(">I", data, place)
        struct.pack_into(">I", data, place, size + len(new) + 8 - length)
    path.write_bytes(data)


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_every_frame_comes_with_its_time(tmp_path, suffix, codec):
    video = VideoFile(save_video(tmp_path / f"é 12:30.{suffix}", [picture()] * 12, 25, codec))
    frames = list(video)
    assert [frame.number for frame in frames] == list(range(12))
    assert [frame.time_ms for frame in frames] == pytest.approx(range(0, 480, 40))
    assert np.abs(frames[5].rgb() - picture().astype(int)).mean() < 4
    assert (video.problem, video.remark) == (None, None)


def test_an_odd_size_and_a_fractional_rate(tmp_path):
    (tmp_path / "a.y4m").write_bytes(y4m([picture(None, Size(65, 49))] * 4, "30000:1001"))
    last = list(VideoFile(tmp_path / "a.y4m"))[-1]
    assert (last.rgb().shape, last.time_ms) == ((49, 65, 3), pytest.approx(100.1))


def test_a_variable_rate_keeps_each_frames_own_time(tmp_path):
    path = save_video(tmp_path / "a.mp4", noise(6))

    def uneven(body):
        tick = struct.unpack(">4I", body)[3]
        return struct.pack(">8I", 0, 3, 2, tick // 2, 1, 2 * tick, 3, tick)

    replace_box(path, b"stts", uneven)
    video = VideoFile(path)
    assert [frame.time_ms for frame in video] == pytest.approx([0, 50, 100, 300, 400, 500])
    assert video.problem is None


def test_a_rotation_tag_gives_the_upright_picture(tmp_path):
    path = save_video(tmp_path / "a.mp4", [picture()] * 2)
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    replace_box(path, b"tkhd", lambda body: body[:40] + clockwise + body[76:])
    video = VideoFile(path)
    assert video.size == Size(120, 160)
    assert np.abs(next(video.sample(1)) - np.rot90(picture(), -1).astype(int)).mean() < 4


@pytest.mark.parametrize("suffix", ["avi", "mkv"])
def test_a_cut_off_file_gives_its_frames_and_says_so(tmp_path, suffix):
    path = save_video(tmp_path / f"a.{suffix}", noise(40), codec="MJPG")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    video = VideoFile(path)
    assert 30 < len(list(video)) < 40
    assert "cut short" in video.problem
    assert len(list(video.sample(5))) == 5


def test_a_damaged_frame_is_passed_and_reported(tmp_path):
    path = save_video(tmp_path / "a.avi", noise(20), codec="MJPG")
    data = bytearray(path.read_bytes())
    start = data.index(b"\xff\xd8\xff", len(data) // 2)
    end = data.index(b"\xff\xd9", start)
    data[start:end] = bytes(end - start)
    path.write_bytes(data)
    video = VideoFile(path)
    assert [frame.number for frame in video][-2:] == [18, 19]
    assert "1 of its frames could not be decoded" in video.problem


def test_an_unreadable_file_is_named_with_the_cause(tmp_path):
    cut = save_video(tmp_path / "cut.mp4", noise(10))
    cut.write_bytes(cut.read_bytes()[:5000])
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F10:1 Cmono\nFRAME\n")
    causes = {
        "cut.mp4": "cut short",
        "text.mp4": "not a video",
        "absent.mp4": "No such file",
        "huge.y4m": "64 megapixels",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            VideoFile(tmp_path / name)


@pytest.mark.parametrize(
    ("frames", "count", "expected"), [(2, 5, [0, 1]), (40, 2, [10, 30]), (240, 2, [60, 180])]
)
def test_samples_are_spread_evenly(tmp_path, frames, count, expected):
    path = save_video(tmp_path / "a.avi", numbered(frames), codec="FFV1")
    assert [frame.mean() for frame in VideoFile(path).sample(count)] == expected


def test_clock_text():
    assert list(map(clock_text, (0, 59_960, 3_723_400))) == ["00:00.0", "01:00.0", "1:02:03.4"]


def tagged(rgb, color, matrix):
    """4:2:0 in `color`, with FFmpeg's number for a matrix as its tag."""
    size = Size.of(rgb)
    data = encode_frame(rgb, FrameFormat(size, "nv12", color))[..., 0]
    frame = av.VideoFrame.from_ndarray(data, "nv12").reformat(format="yuv420p")
    frame.colorspace = matrix
    return frame


@pytest.mark.parametrize(
    ("size", "color", "matrix"),
    [
        (Size(1280, 720), "bt709-limited", 2),
        (Size(640, 480), "bt601-limited", 2),
        (Size(1280, 720), "bt601-limited", 6),
        (Size(640, 480), "bt709-limited", 1),
    ],
    ids=str,
)
def test_colours_follow_the_tag_or_else_the_size(tmp_path, size, color, matrix):
    rgb = np.full((size.height, size.width, 3), (220, 60, 50), np.uint8)
    frames = [tagged(rgb, color, matrix)]
    (frame,) = VideoFile(encode(tmp_path / "a.mkv", frames, "ffv1", colorspace=matrix))
    for found in (frame.rgb(), frame.resized(Box(3, 5, 101, 77), Size(8, 8))):
        assert np.abs(found[4, 4] - rgb[0, 0].astype(int)).max() <= 3


def test_interlaced_video_gives_one_clean_picture_for_each_frame(tmp_path):
    fields = [picture(Box(4 * step, 30, 40, 50)) for step in range(16)]
    woven = [first.copy() for first in fields[::2]]
    for frame, second in zip(woven, fields[1::2], strict=True):
        frame[::2] = second[::2]
    options = {"x264-params": "bff=1", "crf": "8"}
    frames = list(VideoFile(encode(tmp_path / "a.mp4", woven, options=options, pix_fmt="yuv444p")))
    assert [(each.number, each.time_ms) for each in frames] == [(n, 40 * n) for n in range(8)]

    def comb(rgb):
        return np.abs(np.diff(rgb[36:74].astype(int), 2, axis=0)).mean()

    assert comb(frames[3].rgb()) < comb(woven[3]) / 5
    errors = [np.abs(frames[3].rgb() - field.astype(int)).mean() for field in fields]
    assert np.argmin(errors) == 6


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_transport_stream_cut_in_mid_frame_is_reported(tmp_path, codec):
    path = encode(tmp_path / "a.ts", noise(20), codec, options={"g": "8"}, bit_rate=10**6)
    video, whole = VideoFile(path), path.read_bytes()
    assert (len(list(video)), video.problem) == (20, None)
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size > 3 * 188]
    for length in (start + extra for start in starts[-6:] for extra in (2 * 188, 300)):
        path.write_bytes(whole[:length])
        video = VideoFile(path)
        assert list(video) and "cut short" in video.problem


def test_a_title_in_latin_1_does_no_harm(tmp_path):
    path = encode(tmp_path / "a.mp4", noise(2), title="Mxller")
    path.write_bytes(path.read_bytes().replace(b"Mxller", b"M\xfcller"))
    assert len(list(VideoFile(path))) == 2


def test_a_long_file_is_sampled_at_its_key_frames(tmp_path):
    path = encode(tmp_path / "a.mkv", numbered(200), options={"g": "20", "sc_threshold": "0"})
    assert [each.mean() for each in VideoFile(path).sample(2, 8)] == pytest.approx([40, 140], abs=2)


def test_numbered_frames_are_one_recording_and_a_gap_keeps_its_place(tmp_path):
    for number in (1, 2, 10):
        write_image(tmp_path / f"001-001_{number}.png", numbered(11)[number])
    found = [(each.number, each.time_ms, each.rgb().max()) for each in open_video(tmp_path, 25)]
    assert found == [(0, 0, 1), (1, 40, 2), (9, 360, 10)]
    with pytest.raises(InputError, match="--fps"):
        open_video(tmp_path)
    write_image(tmp_path / "001-002_3.png", numbered(1)[0])
    with pytest.raises(InputError, match=r"not one recording.*001-002_3"):
        open_video(tmp_path, 25)


@pytest.mark.parametrize("wrapped", [False, True])
def test_dicom_video_is_read(tmp_path, wrapped):
    frames, tags = [picture(Box(20 * step, 30, 40, 50)) for step in range(3)], pydicom.Dataset()
    tags.SOPClassUID, tags.SOPInstanceUID = "1.2.840.10008.5.1.4.1.1.77.1.1.1", "1.2.3"
    tags.set_pixel_data(np.stack(frames), "RGB", 8)
    tags.FrameTime = 40
    if wrapped:
        tags.file_meta.TransferSyntaxUID = pydicom.uid.MPEG4HP41
        tags.PixelData = pydicom.encaps.encapsulate(
            [encode(tmp_path / "a.mp4", frames).read_bytes()]
        )
    tags.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert is_video(tmp_path / "a.dcm")
    found = list(open_video(tmp_path / "a.dcm"))
    assert [each.time_ms for each in found] == [0, 40, 80]
    assert np.abs(found[2].rgb() - frames[2].astype(int)).mean() < 4


def test_reordered_frames_in_avi_keep_their_times(tmp_path):
    path = encode(tmp_path / "a.avi", numbered(30), options={"bf": "3", "b_strategy": "0"})
    assert [frame.time_ms for frame in VideoFile(path)] == list(range(0, 1200, 40))


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mkv", "mpeg4"), ("wmv", "wmv2"), ("ts", "mpeg2video")]
)
def test_frames_after_a_hole_keep_their_numbers(tmp_path, suffix, codec):
    large = [np.tile(frame, (2, 2, 1)) for frame in noise(100)]
    path = encode(tmp_path / f"a.{suffix}", large, codec, options={"g": "5"}, bit_rate=10**6)
    data = path.read_bytes()
    fifth = len(data) // 5
    path.write_bytes(
        data[: 2 * fifth] + bytes(min(fifth, 40_000)) + data[2 * fifth + min(fifth, 40_000) :]
    )
    video = VideoFile(path)
    numbers = [frame.number for frame in video]
    assert len(numbers) < 100 and numbers[-1] == 99 and "damaged" in video.problem
