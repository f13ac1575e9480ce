import json
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.datasets import find_datasets
from colonformer_trt.data.headers import read_header
from colonformer_trt.data.images import is_image, list_images, read_image, write_image
from colonformer_trt.data.masks import read_mask, read_mask_levels
from tests.data.files import disc, save, scene, touch_images
from tests.support import SHARED_DATA, needs_shared

PICTURE = scene()[0]


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "RGB", {}),
        ("a.png", "L", {}),
        ("a.png", "LA", {}),
        ("a.png", "P", {}),
        ("a.png", "1", {}),
        ("a.png", "RGBA", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.JPEG", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("a.bmp", "RGB", {}),
        ("a.bmp", "P", {}),
        ("a.webp", "RGB", {}),
        ("a.webp", "RGBA", {"lossless": True}),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}),
        ("a.tif", "RGB", {"compression": "jpeg"}),
        ("a.tiff", "CMYK", {}),
        ("a.tif", "P", {}),
        ("a.tif", "RGBA", {}),
        ("a.ppm", "RGB", {}),
        ("really a png.jpg", "RGB", {"format": "PNG"}),
        ("pólipo 息肉.png", "RGB", {}),
    ],
)
def test_gives_what_a_viewer_shows(tmp_path, name, mode, options):
    path = save(tmp_path / name, Image.fromarray(PICTURE).convert(mode), **options)
    image = read_image(path)
    assert image.dtype == np.uint8 and image.flags.c_contiguous and image.flags.writeable
    with Image.open(path) as shown:
        assert np.abs(image.astype(int) - np.asarray(shown.convert("RGB"))).max() <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_rotation_tags_turn_images_and_masks(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    mask = disc(x=15, y=12, radius=9)
    options = (
        {"exif": exif, "quality": 100, "lossless": True} if suffix != "tif" else {"exif": exif}
    )
    path = save(tmp_path / f"a.{suffix}", mask.astype(np.uint8) * 255, **options)
    tagged = Image.fromarray(mask)
    tagged.getexif()[0x0112] = orientation
    shown = np.asarray(ImageOps.exif_transpose(tagged))
    assert np.array_equal(read_image(path)[..., 0] > 127, shown)
    assert np.array_equal(read_mask(path), shown)
    assert read_header(path).size == Size(*shown.shape[::-1])


def test_sixteen_bits(tmp_path):
    deep = PICTURE.astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", deep)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PICTURE)
    grey = read_image(save(tmp_path / "a.png", deep[..., 0]))
    assert np.array_equal(grey, PICTURE[..., [0, 0, 0]])


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_colour_tagged_as_grey(tmp_path, planes):
    stored = PICTURE if planes == "contig" else PICTURE.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=planes)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PICTURE)


@pytest.mark.parametrize("kept", [0, 3, 20, 0.5, 0.95])
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "tif"])
def test_cut_off_file_is_named(tmp_path, suffix, kept):
    path = save(tmp_path / f"cut.{suffix}", scene(0, 320, 240)[0])
    whole = path.read_bytes()
    path.write_bytes(whole[: kept if isinstance(kept, int) else int(len(whole) * kept)])
    with pytest.raises(InputError, match=rf"cut\.{suffix}: .*(cut short|empty)"):
        read_image(path)


def test_missing_file_and_other_content(tmp_path):
    with pytest.raises(InputError, match=r"gone\.png: No such file"):
        read_image(tmp_path / "gone.png")
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    with pytest.raises(InputError, match="not a JPEG"):
        read_image(tmp_path / "page.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [8001, 10_000, 60_000])
def test_too_large_is_refused_from_the_header(tmp_path, side):
    path = save(tmp_path / "huge.png", PICTURE)
    stored = bytearray(path.read_bytes())
    stored[16:24] = struct.pack(">II", side, side)
    stored[29:33] = struct.pack(">I", zlib.crc32(stored[12:29]))
    path.write_bytes(stored)
    for read in (read_image, read_mask):
        with pytest.raises(InputError, match=f"{side}x{side}, over the limit of 64 megapixels"):
            read(path)


def test_listing_is_natural_and_skips_litter(tmp_path):
    touch_images(tmp_path, "10.png", "2.JPG", "b 1.png", "A².png", "._2.png", "deeper.png/3.png")
    for litter in ("Thumbs.db", ".DS_Store", "README.txt"):
        (tmp_path / litter).write_text("x")
    assert [path.name for path in list_images(tmp_path)] == ["2.JPG", "10.png", "A².png", "b 1.png"]
    assert is_image("a.TIFF") and not is_image("a.mp4")


def test_writing(tmp_path):
    write_image(tmp_path / "new" / "息肉.png", PICTURE)
    assert np.array_equal(Image.open(tmp_path / "new" / "息肉.png"), PICTURE)
    write_image(tmp_path / "mask.png", disc())
    assert np.array_equal(Image.open(tmp_path / "mask.png"), disc() * 255)
    with pytest.raises(InputError, match="format"):
        write_image(tmp_path / "a.txt", PICTURE)


@needs_shared
def test_files_as_their_owners_publish_them(capfd):
    root = SHARED_DATA / "as-published"
    expected = json.loads((root / "expected.json").read_text())
    samples = [sample for dataset in find_datasets(root) for sample in dataset.samples]
    assert {sample.image.relative_to(root).as_posix() for sample in samples} == expected.keys()
    for sample in samples:
        right = expected[sample.image.relative_to(root).as_posix()]
        image = read_image(sample.image)
        assert sample.mask == root / right["mask"]
        assert image.shape == (right["height"], right["width"], 3)
        assert image.mean(axis=(0, 1)) == pytest.approx(right["mean_rgb"], abs=0.005)
        assert read_mask(sample.mask).sum() == right["polyp_pixels"]
        assert np.count_nonzero(read_mask_levels(sample.mask)) == right["nonzero_pixels"]
    assert capfd.readouterr().err == ""
