import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from colonformer_trt.core.errors import InputError
from colonformer_trt.data.masks import read_mask
from tests.data.files import disc, paint, save, scene, seeded

MASK = disc()
LEFT, RIGHT = disc(14, 22, 11), disc(46, 22, 11)

any_mask = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=24))
any_disc = st.builds(disc, st.integers(0, 63), st.integers(0, 47), st.integers(1, 40))


def palette(indices, *colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([value for colour in colours for value in colour])
    return image


def layer(colour, alpha):
    return np.dstack([colour, paint(alpha)])


LOSSLESS = {
    "0/255.png": paint,
    "0/1.png": lambda mask: paint(mask, 1),
    "1-bit.png": lambda mask: mask,
    "1-bit.tif": lambda mask: mask,
    "1-bit.bmp": lambda mask: mask,
    "16-bit.png": lambda mask: mask * np.uint16(65535),
    "16-bit 0/1.png": lambda mask: mask.astype(np.uint16),
    "16-bit 0/255.tif": lambda mask: mask * np.uint16(255),
    "32-bit.tif": lambda mask: mask.astype(np.int32),
    "float.tif": lambda mask: mask.astype(np.float32),
    "palette.png": lambda mask: palette(mask, (0, 0, 0), (128, 0, 0)),
    "palette, black last.png": lambda mask: palette(~mask, (0, 0, 255), (0, 0, 0)),
    "rgb.bmp": lambda mask: paint(mask, (255, 255, 255)),
    "rgb 0/1.png": lambda mask: paint(mask, (1, 1, 1)),
    "opaque.png": lambda mask: layer(paint(mask, (0, 255, 0)), np.ones_like(mask)),
    "on a clear layer.png": lambda mask: layer(paint(mask, (255, 0, 0)), mask),
    "alpha of white.png": lambda mask: layer(paint(np.ones_like(mask), (255,) * 3), mask),
}


@pytest.mark.parametrize("form", LOSSLESS)
@seeded
@given(mask=any_mask)
def test_every_lossless_form_gives_the_same_mask(tmp_path_factory, form, mask):
    path = save(tmp_path_factory.getbasetemp() / "forms" / form, LOSSLESS[form](mask))
    found = read_mask(path)
    assert found.dtype == bool and np.array_equal(found, mask)


@seeded
@given(any_disc.filter(lambda mask: not mask.all()), st.tuples(*[st.integers(0, 255)] * 3))
def test_any_one_colour_is_polyp(tmp_path_factory, mask, colour):
    path = save(tmp_path_factory.getbasetemp() / "colour.png", paint(mask, colour))
    assert np.array_equal(read_mask(path), mask & any(colour))


@seeded
@given(any_disc, st.integers(30, 100), st.sampled_from(["jpg", "webp"]), st.booleans())
def test_lossy_masks_are_cut_at_half_scale(tmp_path_factory, mask, quality, suffix, as_rgb):
    pixels = paint(mask, (255,) * 3 if as_rgb else 255)
    path = save(tmp_path_factory.getbasetemp() / f"lossy.{suffix}", pixels, quality=quality)
    assert np.array_equal(read_mask(path), np.asarray(Image.open(path).convert("L")) > 127)


@seeded
@given(any_disc, st.floats(0.3, 6), st.sampled_from([(np.uint8, 1), (np.uint16, 257)]))
def test_soft_edges_are_cut_at_half_scale(tmp_path_factory, mask, blur, depth):
    soft = cv2.GaussianBlur(paint(mask | MASK), (0, 0), blur)
    path = save(tmp_path_factory.getbasetemp() / "soft.png", soft.astype(depth[0]) * depth[1])
    assert np.array_equal(read_mask(path), soft > 127)


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("colour", [(128, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), 100, 128])
def test_one_colour_survives_jpeg(tmp_path, colour, quality):
    found = read_mask(save(tmp_path / "a.jpg", paint(MASK, colour), quality=quality))
    assert (found & MASK).sum() / (found | MASK).sum() > 0.93


def test_soft_edges_of_a_dark_colour(tmp_path):
    soft = cv2.GaussianBlur(paint(MASK), (0, 0), 1.5)
    found = read_mask(
        save(
            tmp_path / "a.png", np.rint(np.multiply.outer(soft / 255, (128, 0, 0))).astype(np.uint8)
        )
    )
    assert (found != (soft > 127)).sum() <= 4


def test_black_drawn_on_a_clear_layer(tmp_path):
    assert np.array_equal(
        read_mask(save(tmp_path / "a.png", layer(paint(MASK, (0,) * 3), MASK))), MASK
    )


def test_white_is_zero_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", paint(~MASK), photometric="miniswhite")
    assert np.array_equal(read_mask(tmp_path / "a.tif"), MASK)


def test_video_levels(tmp_path):
    assert np.array_equal(read_mask(save(tmp_path / "a.png", paint(MASK, 219) + 16)), MASK)
    assert not read_mask(save(tmp_path / "b.png", np.full((9, 9), 16, np.uint8))).any()


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("noise", [0, 2, 8])
def test_black_with_noise_is_polyp_free(tmp_path, suffix, noise):
    pixels = np.random.default_rng(0).integers(0, noise + 1, (48, 64), np.uint8)
    assert not read_mask(save(tmp_path / f"a.{suffix}", pixels)).any()


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("noise", [1, 2, 8])
def test_large_noisy_jpeg_is_polyp_free(tmp_path, quality, noise):
    pixels = np.random.default_rng(0).integers(0, noise + 1, (576, 720), np.uint8)
    assert not read_mask(save(tmp_path / "a.jpg", pixels, quality=quality)).any()


@pytest.mark.parametrize("quality", [20, 75, 95])
def test_zero_one_jpeg_is_not_taken_for_polyp_free(tmp_path, quality):
    pixels = paint(disc(150, 100, 40, width=384, height=288), 1)
    with pytest.raises(InputError, match="0/1 mask"):
        read_mask(save(tmp_path / "a.jpg", pixels, quality=quality))


def test_jpeg_mask_saved_again_as_png(tmp_path):
    noisy = np.asarray(Image.open(save(tmp_path / "a.jpg", paint(MASK), quality=95)))
    assert np.array_equal(read_mask(save(tmp_path / "a.png", noisy)), MASK)


RIM = disc(radius=16) & ~MASK
CLASSES = {
    "colours.png": paint(LEFT, (255, 0, 0)) + paint(RIGHT, (0, 255, 0)),
    "colours.jpg": paint(LEFT, (255, 0, 0)) + paint(RIGHT, (0, 255, 0)),
    "palette.png": palette(LEFT + 2 * RIGHT, (0, 0, 0), (128, 0, 0), (0, 128, 0)),
    "labels.png": paint(LEFT, 1) + paint(RIGHT, 2),
    "16-bit labels.png": (LEFT + 2 * RIGHT).astype(np.uint16),
    "small labels.png": paint(disc(9, 9, 3), 1) + paint(disc(30, 30, 1), 2),
    "thin label.png": paint(MASK, 2) + paint(RIM, 1),
    "instances.png": np.arange(12, dtype=np.uint8).repeat(6)[None].repeat(9, axis=0),
    "greys.png": paint(LEFT, 128) + paint(RIGHT, 255),
    "greys.jpg": paint(LEFT, 128) + paint(RIGHT, 255),
    "close greys.png": paint(LEFT, 254) + paint(RIGHT, 255),
    "void rim.png": paint(MASK, 1) + paint(RIM, 255),
    "coloured rim.png": paint(MASK, (128, 0, 0)) + paint(RIM, (224, 224, 192)),
    "no black.png": paint(MASK, 1) + 1,
    "colour map.png": paint(MASK, (253, 231, 37)) + paint(~MASK, (68, 1, 84)),
}


@pytest.mark.parametrize("form", CLASSES)
def test_several_classes_are_refused(tmp_path, form):
    with pytest.raises(InputError, match=f"{form} has several class colours"):
        read_mask(save(tmp_path / form, CLASSES[form]))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_photograph_is_no_mask(tmp_path, suffix):
    with pytest.raises(InputError):
        read_mask(save(tmp_path / f"a.{suffix}", scene(0, 320, 240)[0]))


@pytest.mark.parametrize("value", [np.nan, -1])
def test_undefined_values_are_refused(tmp_path, value):
    with pytest.raises(InputError, match="negative or undefined"):
        read_mask(save(tmp_path / "a.tif", np.where(MASK, 1, value).astype(np.float32)))
