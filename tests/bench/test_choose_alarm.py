"""The simulated video on which the alarm's settings are chosen."""

import cv2
import numpy as np
import pytest

import choose_alarm
from colonformer_trt import AlarmSettings, InputError
from tests.evaluation.test_events import write_run
from tests.video.doubles import SIZE, SPOT, picture, use_blue_finder


def spot_mask():
    mask = np.zeros((SIZE.height, SIZE.width), np.uint8)
    mask[SPOT.slices] = 1
    return mask


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)


def test_the_mask_moves_with_the_picture():
    frames = list(choose_alarm.film(picture(), spot_mask(), seed=0))

    def fits(image, mask):
        blue = image[..., 2] > image[..., 0].astype(int) + 20
        return (blue & mask).sum() > 0.9 * (blue | mask).sum()

    assert all(fits(image, mask) for image, mask in frames)
    assert not all(fits(image, frames[0][1]) for image, _ in frames)


@pytest.mark.parametrize(("off_ms", "expected"), [(0, 2), (100, 1), (300, 0)])
def test_a_gap_that_outlasts_off_ms_is_a_restart(tmp_path, monkeypatch, off_ms, expected):
    monkeypatch.chdir(tmp_path)
    write_run("pp.pp...pp......")
    settings = AlarmSettings(on_ms=0, off_ms=off_ms)
    assert choose_alarm.restarts(tmp_path / "out/case.jsonl", settings) == expected


def test_a_faultless_model_is_late_by_on_ms_and_never_wrong(tmp_path, monkeypatch, capsys):
    use_blue_finder(monkeypatch)
    monkeypatch.setattr(choose_alarm, "FRAMES", 20)
    monkeypatch.setattr(choose_alarm, "TRIED", {"on_ms": (0, 200)})
    save(tmp_path / "set/images/a.png", picture()[..., ::-1])
    save(tmp_path / "set/masks/a.png", 255 * spot_mask())
    save(tmp_path / "clear/b.png", picture(None)[..., ::-1])
    arguments = tmp_path / "set", tmp_path / "out", [tmp_path / "clear"]
    choose_alarm.command(*arguments)
    assert [line.split() for line in capsys.readouterr().out.splitlines() if "=" in line] == [
        ["on_ms=0", "0.03", "1", "100.0%", "100.0%", "0", "0", "0.00", "0.0%", "0"],
        ["on_ms=200", "0.03", "1", "100.0%", "75.0%", "200", "0", "0.00", "0.0%", "0"],
    ]
    with pytest.raises(InputError, match="new folder"):
        choose_alarm.command(*arguments)
