import cv2
import numpy as np
import pytest

from colonformer_trt import InputError
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.field_of_view import crop_mismatch, field_of_view_of, find_crop
from colonformer_trt.data.images import list_images, read_image, write_image
from colonformer_trt.data.synthetic import synthetic_scene
from tests.support import SHARED_DATA, needs_shared
from tests.video.doubles import near, save_video

SIZE, VIEW, WHOLE = Size(480, 270), Box(170, 10, 290, 250), Box(0, 0, 480, 270)


def screen(seed, black=0, scene=None):
    """As a processor draws it: an octagonal picture, patient data and a small second picture."""
    frame = np.full((SIZE.height, SIZE.width, 3), black, np.uint8)
    scene = synthetic_scene(Size(290, 250), seed)[0] if scene is None else scene
    y, x = np.ogrid[:250, :290]
    inside = np.minimum(x, 289 - x) + np.minimum(y, 249 - y) >= 40
    frame[VIEW.slices][inside] = scene[inside]
    frame[180:260, 20:120] = scene[:80, :100]
    cv2.putText(frame, f"ID 12345678 at 10:3{seed}", (5, 80), 0, 0.5, (255, 255, 255))
    return frame


@pytest.mark.parametrize("black", [0, 16])
def test_the_picture_is_found_among_text_and_insets(black):
    frames = [screen(seed, black) for seed in range(8)]
    frames[0][:] = 255  # a title card
    frames[1][:] = black
    assert field_of_view_of(frames) == (SIZE, VIEW)


def test_a_side_that_is_sometimes_dark_is_kept():
    frames = [screen(seed) for seed in range(8)]
    for frame in frames[:5]:
        frame[:, 380:] = 0
    assert field_of_view_of(frames).box == VIEW


def test_a_picture_that_moves_for_a_while_is_kept_and_a_title_card_is_not():
    frames = [screen(seed) for seed in range(24)]
    frames[0][:], frames[-1][:] = 255, 128
    assert field_of_view_of(frames).box == VIEW
    for seed, frame in enumerate(frames[4:6]):
        frame[:] = 0
        frame[10:260, 30:320] = synthetic_scene(VIEW.size, seed)[0]
    assert field_of_view_of(frames).box == Box(30, 10, 430, 250)


@pytest.mark.parametrize(
    ("crop", "doubt"),
    [(VIEW, None), (None, "wide border"), (Box(0, 0, 240, 270), "leaves out part")],
)
def test_a_crop_is_judged_by_the_devices_frames(tmp_path, crop, doubt):
    write_image(tmp_path / "capture.png", screen(0))
    found = crop_mismatch(tmp_path, FrameFormat(SIZE, crop=crop))
    assert (doubt in found and str(VIEW) in found) if doubt else found is None
    assert crop_mismatch(tmp_path, FrameFormat(Size(640, 480))) is None


def test_an_export_that_forgets_the_crop_is_refused(ctrt, tmp_path):
    write_image(tmp_path / "capture.png", screen(0))
    options = "--variant", "XXS", "--frame", SIZE, "--calib", tmp_path, "--out", tmp_path / "b"
    done = ctrt("export", *options)
    assert done.code == 2 and f"--crop {VIEW}" in done.err and "--crop none" in done.err


@pytest.mark.parametrize("elsewhere", [2, 5, 6, 12, 20])
def test_both_places_of_a_picture_are_kept_however_long_each_lasts(elsewhere):
    frames = np.zeros((24, SIZE.height, SIZE.width, 3), np.uint8)
    for seed, frame in enumerate(frames):
        left = 10 if seed < elsewhere else 270
        frame[10:260, left : left + 200] = synthetic_scene(Size(200, 250), seed)[0]
    assert field_of_view_of(frames).box == Box(10, 10, 460, 250)


def test_in_doubt_it_is_the_whole_frame():
    dark = np.zeros((270, 480, 3), np.uint8)
    highlight = cv2.circle(dark.copy(), (200, 100), 30, (255, 255, 255), -1)
    for frame in (dark, highlight, synthetic_scene(SIZE, 0)[0]):
        assert field_of_view_of([frame]).box == WHOLE


@needs_shared
def test_no_real_polyp_is_cropped_off():
    folder = SHARED_DATA / "TrainDataset"
    images = list_images(folder / "images")[::20]
    for start in range(0, len(images), 8):
        chosen = images[start : start + 8]
        box = field_of_view_of(map(read_image, chosen)).box
        for image in chosen:
            polyp = read_image(folder / "masks" / f"{image.stem}.png") > 127
            assert polyp[box.slices].sum() >= 0.98 * polyp.sum(), image


def test_ctrt_data_prints_the_options_for_ctrt_export(ctrt, tmp_path):
    frames = [screen(seed) for seed in range(6)]
    for number, frame in enumerate(frames):
        write_image(tmp_path / f"frames/{number}.png", frame)
    for source in ("frames", "frames/0.png"):
        done = ctrt("data", tmp_path / source, "--find-crop")
        assert (done.code, done.out) == (0, "--frame 480x270 --crop 170,10,290,250\n")
    video = save_video(tmp_path / "case.mp4", frames)
    assert near(Box.parse(ctrt("data", video, "--find-crop").out.split()[-1]), VIEW)


def test_samples_must_have_the_frames_size(tmp_path):
    write_image(tmp_path / "1.png", screen(0))
    assert find_crop(tmp_path, SIZE) == VIEW
    with pytest.raises(InputError, match="holds 480x270 frames"):
        find_crop(tmp_path, Size(1920, 1080))
    write_image(tmp_path / "2.png", screen(0)[:200])
    with pytest.raises(InputError, match="differ in size"):
        find_crop(tmp_path, SIZE)


def test_whatever_calibrates_an_export_also_gives_its_crop(tmp_path):
    for number in range(2):
        save_video(tmp_path / f"videos/{number}.mp4", [screen(number), screen(number + 2)])
        write_image(tmp_path / f"set/images/{number}.png", screen(number))
        write_image(tmp_path / f"set/masks/{number}.png", np.ones((270, 480), bool))
    assert near(find_crop(tmp_path / "videos", SIZE), VIEW)
    assert find_crop(tmp_path / "set", SIZE) == VIEW


def test_with_no_readable_image_the_error_names_one(tmp_path):
    (tmp_path / "1.png").touch()
    with pytest.raises(InputError, match=r"1\.png: the file is empty"):
        find_crop(tmp_path, SIZE)
