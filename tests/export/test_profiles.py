import cv2
import numpy as np
import pytest

from colonformer_trt import InputError
from colonformer_trt.core.bundle import Bundle
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.export.profile import Profile
from tests.support import ROOT

PROFILES = sorted((ROOT / "export").glob("*.toml"))
WEIGHTS = WeightsInfo(Architecture(), "test", "none")


@pytest.mark.parametrize("path", PROFILES, ids=lambda path: path.stem)
def test_every_profile_loads_as_written_and_as_notepad_saves_it(path, tmp_path):
    profile = Profile.load(path)
    assert profile.contract(WEIGHTS).frame.size == Size(1920, 1080)
    assert profile.engine == ("jetson" not in path.stem)
    (tmp_path / "p.toml").write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Profile.load(tmp_path / "p.toml") == profile


def test_options_override_a_profile_and_drop_what_no_longer_applies():
    profile = Profile.load(ROOT / "export" / "jetson-orin.toml", pixel_format="BGR", target="sm86")
    assert (profile.engine, profile.contract(WEIGHTS).frame.color) == (True, None)


@pytest.mark.parametrize(
    ("frame", "standard"), [("720x576", "bt601"), ("1280x540", "bt709"), ("800x600", "bt709")]
)
def test_yuv_has_the_standard_that_players_assume_for_its_size(frame, standard):
    taken = Profile.load(frame=frame, pixel_format="uyvy").frame_format()
    assert taken.color == f"{standard}-limited"


def test_a_profile_may_be_interlaced_and_an_option_overrides_it(tmp_path):
    path = tmp_path / "p.toml"
    path.write_text('frame = "1920x1080"\npixel_format = "V210"\ninterlaced = true')
    assert str(Profile.load(path).frame_format()) == "1920x1080 v210 bt709-limited interlaced"
    assert not Profile.load(path, interlaced=False).frame_format().interlaced


@pytest.mark.parametrize(("crop", "box"), [([2, 4, 20, 10], Box(2, 4, 20, 10)), ("none", None)])
def test_a_crop_as_a_list_or_as_none(crop, box):
    assert Profile.load(frame="64x48", crop=crop).frame_format().crop == box


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'presicion = "fp16"', "presicion"),
        (b"[gate]\nmean_agreement = 99", "mean_agreement"),
        (rb'target = "C:\Users"', "single quotes"),
        (b"frame = 1920x1080", "not valid TOML"),
        ('precision = "fp16"'.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_faulty_profile_is_refused_with_its_cause(content, cause, tmp_path):
    (tmp_path / "p.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Profile.load(tmp_path / "p.toml")


@pytest.mark.slow
def test_a_profile_finds_its_crop_and_its_gate_decides(ctrt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "frames").mkdir()
    for seed in range(6):
        frame = np.zeros((240, 400, 3), np.uint8)
        frame[10:230, 100:340] = synthetic_scene(Size(240, 220), seed)[0][..., ::-1]
        cv2.imwrite(f"frames/{seed}.png", frame)
    settings = 'precision = "fp16"\nsize = 160\nengine = false\nframe = "400x240"\ncrop = "auto"\n'
    arguments = (
        "export",
        "--variant",
        "XXS",
        "--profile",
        "p.toml",
        "--data",
        "frames",
        "--out",
        "b",
    )
    (tmp_path / "p.toml").write_text(settings + "[gate]\nlesion_frames = 7\n")
    assert ctrt(*arguments).code == 1
    assert not (tmp_path / "b").exists() and (tmp_path / "b.gate-failed.html").exists()
    (tmp_path / "p.toml").write_text(settings + "[gate]\nworst_agreement = 0.96\n")
    assert ctrt(*arguments).code == 0
    manifest = Bundle.open("b").manifest
    assert manifest.contract.frame.crop == Box(100, 10, 240, 220)
    assert manifest.checks[-1].limits["worst_agreement"] == 0.96


def test_an_empty_file_is_not_taken_for_the_defaults(tmp_path):
    (tmp_path / "empty.toml").write_bytes(b"\xef\xbb\xbf\r\n")
    with pytest.raises(InputError, match=r"empty\.toml is empty"):
        Profile.load(tmp_path / "empty.toml")
