import av
import cv2
import numpy as np
import pytest

from colonformer_trt.core.frames import Box, Size
from colonformer_trt.data.field_of_view import still_view
from colonformer_trt.data.images import read_image
from colonformer_trt.data.picture import has_picture, thumbnail_of
from colonformer_trt.data.pixels import resize
from colonformer_trt.data.synthetic import synthetic_scene
from tests.support import SHARED_DATA, needs_shared
from tests.video.doubles import picture


def judged(rgb):
    return has_picture(thumbnail_of(resize(rgb, Size(352, 352))))


def pattern(name):
    with av.open(f"{name}=size=720x576", format="lavfi") as source:
        return next(source.decode(video=0)).to_ndarray(format="rgb24")


def message(colour, lines):
    screen = np.full((576, 720, 3), colour, np.uint8)
    for row in range(lines):
        place = 60, 100 + 60 * row
        cv2.putText(screen, "NO SIGNAL: check cable", place, 0, 1.5, (255, 255, 255), 3)
    return screen


def wall():
    y, x = np.mgrid[-1:1:576j, -1:1:720j]
    return np.uint8(np.exp(-x * x - y * y)[..., None] * (240, 80, 50))


def red_out():
    """The wall, with glare and an octagonal mask at its rim."""
    y, x = np.mgrid[-1:1:576j, -1:1:720j]
    glare = 200 * np.hypot(x, y) ** 8 * (1 + np.sin(9 * x) * np.sin(9 * y))
    inside = np.abs(x) + np.abs(y) < 1.6
    return np.uint8(((220, 110, 20) + glare[..., None]).clip(0, 255) * inside[..., None])


PATTERNS = "smptebars", "smptehdbars", "pal100bars", "rgbtestsrc", "yuvtestsrc", "testsrc"
SCREENS = {name: lambda name=name: pattern(name) for name in PATTERNS} | {
    "black": lambda: message(0, 0),
    "white": lambda: message(255, 0),
    "a message": lambda: message((0, 0, 180), 1),
    "a menu": lambda: message(40, 7),
    "snow": lambda: np.random.default_rng(1).integers(0, 256, (576, 720, 3), np.uint8),
    "a wall": wall,
    "red-out": red_out,
}


@pytest.mark.parametrize("noise", [0, 4])
@pytest.mark.parametrize("name", SCREENS)
def test_a_screen_has_no_picture(name, noise):
    screen = SCREENS[name]()
    noisy = screen + np.random.default_rng(0).normal(0, noise, screen.shape)
    assert not judged(noisy.clip(0, 255).astype(np.uint8))


def test_a_synthetic_scene_has_one():
    assert all(judged(synthetic_scene(Size(400, 320), seed)[0]) for seed in range(10))


@needs_shared
def test_real_frames_have_one_even_at_half_the_light():
    files = sorted(set(SHARED_DATA.rglob("*.jpg")) - set(SHARED_DATA.rglob("seq17_*")))
    frames = list(
        map(read_image, [file for file in files if "mask" not in str(file).lower()][::12])
    )
    for divisor in (1, 2):
        assert np.mean([judged(frame // divisor) for frame in frames]) >= 0.995


@needs_shared
def test_most_frames_of_real_red_out_have_none():
    found = [judged(read_image(file)) for file in SHARED_DATA.rglob("seq17_*")]
    assert len(found) == 44 and np.mean(found) < 0.25


def test_a_bright_panel_is_not_taken_for_the_picture_of_a_still():
    view = Box(270, 20, 200, 230)
    still = picture(None, Size(480, 270), view)
    still[10:260, 10:250] = 230
    assert still_view(still) == (view, view)


def test_a_second_picture_in_a_still_is_not_hidden():
    pair = np.hstack([picture(None, Size(240, 270), Box(20, 60, 190, 150))] * 2)
    assert still_view(pair).seen == Box(20, 60, 430, 150)
