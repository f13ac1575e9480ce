import struct

import numpy as np
import pytest

from colonformer_trt import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.video import VideoFile, clock_text
from tests.video.doubles import picture, save_video, y4m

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
    assert np.abs(frames[5].bgr[..., ::-1] - picture().astype(int)).mean() < 4
    assert (video.problem, video.remark) == (None, None)


def test_an_odd_size_and_a_fractional_rate(tmp_path):
    (tmp_path / "a.y4m").write_bytes(y4m([picture(None, Size(65, 49))] * 4, "30000:1001"))
    last = list(VideoFile(tmp_path / "a.y4m"))[-1]
    assert (last.bgr.shape, last.time_ms) == ((49, 65, 3), pytest.approx(100.1))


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
