"""DICOM, deep and many-paged images, and damage in mid-file."""

import cv2
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from colonformer_trt.core.errors import InputError
from colonformer_trt.data.images import read_image
from tests.data.files import disc, paint, save, scene

PICTURE = scene(0, 320, 240)[0]
NOISY = np.clip(PICTURE + np.random.default_rng(0).normal(0, 6, PICTURE.shape), 0, 255).astype(
    np.uint8
)


def write_dicom(path, pixels, kind="RGB", bits=8):
    tags = pydicom.Dataset()
    tags.SOPClassUID, tags.PatientName = pydicom.uid.VLEndoscopicImageStorage, "SURNAME^Given"
    tags.set_pixel_data(pixels, kind, bits)
    tags.save_as(path, enforce_file_format=True)
    return path


def test_dicom_gives_the_picture_at_any_depth(tmp_path):
    assert np.array_equal(read_image(write_dicom(tmp_path / "a.dcm", PICTURE)), PICTURE)
    deep = np.rint(PICTURE * (1023 / 255)).astype(np.uint16)
    assert np.array_equal(read_image(write_dicom(tmp_path / "a.dcm", deep, bits=10)), PICTURE)
    inverted = write_dicom(tmp_path / "a.dcm", 255 - PICTURE[..., 0], "MONOCHROME1")
    assert np.array_equal(read_image(inverted), PICTURE[..., [0, 0, 0]])


def test_no_patient_field_reaches_an_output_or_an_error(ctrt, small_bundle, tmp_path):
    file, out = write_dicom(tmp_path / "a.dcm", PICTURE), tmp_path / "out"
    (cut := tmp_path / "cut.dcm").write_bytes(file.read_bytes()[:-999])
    done = ctrt("predict", file, cut, "--model", small_bundle, "--out", out)
    assert done.code == 2 and "cut.dcm" in done.err and (out / "masks/a.png").exists()
    written = [each.read_bytes() for each in out.rglob("*") if each.is_file()]
    assert not any(b"SURNAME" in each for each in (*written, (done.out + done.err).encode()))


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_unscaled_data_is_refused_until_its_depth_is_declared(tmp_path, bits):
    cv2.imwrite(str(path := tmp_path / "a.png"), PICTURE[..., ::-1].astype(np.uint16) << bits - 8)
    with pytest.raises(InputError, match=rf"(?s){bits}-bit.*bits = {bits}"):
        read_image(path)
    (tmp_path / "dataset.toml").write_text(f"bits = {bits}")
    assert np.array_equal(read_image(path), PICTURE)
    (tmp_path / "dataset.toml").write_text("bits = 9")
    with pytest.raises(InputError, match="says 9"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["tif", "png", "webp"])
def test_several_pages_are_refused(tmp_path, suffix):
    path = save(
        tmp_path / f"a.{suffix}", PICTURE, save_all=True, append_images=[Image.fromarray(NOISY)]
    )
    with pytest.raises(InputError, match="2 pages"):
        read_image(path)


def test_a_tiffs_thumbnail_is_no_page(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(PICTURE, photometric="rgb")
        tiff.write(PICTURE[::8, ::8], photometric="rgb", subfiletype=1)
    assert np.array_equal(read_image(path), PICTURE)


@pytest.mark.parametrize(
    "filling",
    [b"", *(bytes([byte]) * 2048 for byte in range(0, 255, 17))],
    ids=lambda b: b[:1].hex(),
)
def test_a_jpeg_damaged_in_the_middle_is_named(tmp_path, filling):
    whole = save(path := tmp_path / "a.jpg", NOISY, quality=90).read_bytes()
    path.write_bytes(whole[:5000] + filling + whole[5000 + 2048 :])
    with pytest.raises(InputError, match=r"a\.jpg.*damaged"):
        read_image(path)


@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"progressive": True}, {"subsampling": 0, "optimize": True}]
)
def test_flat_and_padded_jpegs_are_sound(tmp_path, options):
    flat = paint(disc(300, 200, 50, 1920, 1080), (255, 255, 255))
    expected = np.asarray(Image.open(save(path := tmp_path / "a.jpg", flat, **options)))
    whole = path.read_bytes()
    for content in (whole, whole[:-2] + bytes(900) + whole[-2:], whole + bytes(5000)):
        path.write_bytes(content)
        assert np.array_equal(read_image(path), expected)
