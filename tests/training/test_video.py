"""Polyp-free frames, held-out sets, the best weights, fine-tuning and teachers."""

import json

import numpy as np
import pytest
import torch

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import Architecture
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.training.batches import ImageStore, Teacher
from colonformer_trt.training.data import TrainingData
from colonformer_trt.training.distributed import process_group
from colonformer_trt.training.loop import Loop
from colonformer_trt.training.loss import video_loss
from colonformer_trt.training.run import train
from colonformer_trt.training.validation import Validation, validate
from tests.training.polyps import TOY, polyp, unseen_dice, weights_of, write_frames, write_set

QUICK = TOY.changed(
    model=Architecture("XXS", refinement="none"), size=64, epochs=3, learning_rate=1e-2,
    mean=(0.6, 0.3, 0.3), std=(0.2, 0.2, 0.2), averaging=0.99,
)  # fmt: skip


@pytest.fixture(scope="module")
def normal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("normal")
    write_frames(folder / "many", 18)
    write_frames(folder / "few", 2, first=100)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return train(write_set(folder / "data", 48), QUICK, folder / "run", device="cpu").checkpoint


def test_polyp_free_frames_take_their_share_of_every_batch_and_each_set_counts_alike(
    polyp_folder, normal
):
    data = TrainingData(polyp_folder, TOY.changed(batch=4), normal)
    epochs = np.stack([data.epoch(np.random.default_rng(seed), 3) for seed in range(200)])
    assert epochs.shape == (200, 1, 3, 4)
    assert ((epochs >= 10).sum(-1) == 1).all()
    assert all(len(set(epoch[epoch < 10])) == 9 for epoch in epochs)
    few = np.mean([data.names[number].startswith("few/") for number in epochs[epochs >= 10]])
    assert few == pytest.approx(0.5, abs=0.06)


def test_whole_sets_and_sequences_are_held_out(polyp_folder, normal, tmp_path):
    other = write_set(tmp_path / "Centre [4]", 3)
    recipe = TOY.changed(hold_out=("Centre [4]", "many/1?"))
    data = TrainingData([polyp_folder, other], recipe, normal)
    held = {data.names[number] for number in data.validation}
    assert held == {*(f"Centre [4]/{n}" for n in (1, 2, 3)), *(f"many/{n}" for n in range(10, 19))}
    seen = np.concatenate(
        [data.epoch(np.random.default_rng(seed), 1).ravel() for seed in range(50)]
    )
    assert not set(seen) & set(data.validation)


@pytest.mark.parametrize("pattern", ["few", "{}/few", "{}/f*"])
def test_a_held_out_set_leaves_the_unlabelled_frames_too(polyp_folder, normal, tmp_path, pattern):
    unlabelled = tmp_path / normal.name
    write_frames(unlabelled / "few", 2), write_frames(unlabelled / "other", 1)
    recipe = TOY.changed(hold_out=[pattern.format(normal.name)], teacher="XXS")
    data = TrainingData(polyp_folder, recipe, normal, unlabelled)
    assert [data.names[number] for number in data.validation] == ["few/100", "few/101"]
    assert [data.names[number] for number in data.others[10:]] == ["other/1"]


def test_frames_that_would_mislead_are_refused(polyp_folder, normal, tmp_path):
    write_frames(tmp_path / "both" / "train", 1), write_frames(tmp_path / "both" / "test", 1)
    for recipe, frames, cause in (
        (TOY, [polyp_folder], "holds masks"),
        (TOY, [polyp_folder / "images"], "read twice"),
        (TOY, [tmp_path / "both"], "also holds test"),
        (TOY, [(), normal], "Give --teacher"),
        (TOY.changed(hold_out=["Polyp"]), [], "nothing to hold out as 'Polyp'.*Polyps"),
    ):
        with pytest.raises(InputError, match=cause):
            TrainingData(polyp_folder, recipe, *frames)


def test_one_marked_pixel_or_one_missed_speck_costs_the_peak_penalty():
    quiet, clear = torch.full((1, 1, 200, 200), -20.0), torch.zeros(1, 1, 200, 200)
    loud, speck = quiet.clone(), clear.clone()
    loud[..., 9, 9], speck[..., 9, 9] = 20, 1
    assert video_loss([quiet], clear, 0.1) < 1e-6 and video_loss([loud], speck, 0.1) < 1e-4
    beside, apart = loud.clone(), loud.clone()
    beside[..., 9, 20], apart[..., 9, 40] = 20, 20
    cases = (loud, clear, 6), (quiet, speck, 2), (apart, speck, 2), (beside, speck, 0)
    for logits, targets, cost in cases:
        extra = video_loss([logits], targets, 0.1) - video_loss([logits], targets, 0)
        assert extra.item() == pytest.approx(cost, abs=2e-4)
    assert video_loss([loud], clear, 0) < 1e-3


def test_validation_counts_misses_and_false_alarms():
    pixels = torch.zeros(5, 8, 8, 4, dtype=torch.uint8)  # red stands for a mark
    pixels[:3, :4, :, 3] = pixels[0, :4, :, 0] = pixels[1, :2, :, 0] = 255
    pixels[2, 4:, :, 0] = pixels[3, 0, 0, 0] = 255
    found = validate(lambda images: images[:, :1] - 0.5, pixels.split(2), Size(8, 8))
    assert (found.dice, found.misses, found.false_alarms, found.score) == pytest.approx(
        (5 / 9, 1 / 3, 1 / 2, 5 / 9 * 3 / 4)
    )
    assert validate(lambda images: images[:, :1] - 0.5, [pixels[3:]], Size(8, 8)).score is None


def script_scores(monkeypatch, *scores):
    """Returns the weights that were scored, in order."""
    remaining, seen = list(scores), []

    def scripted(_loop, network):
        if (score := remaining.pop(0)) is None:
            raise KeyboardInterrupt
        seen.append({name: x.clone() for name, x in network.state_dict().items()})
        return Validation(score, 0.0, None, score)

    monkeypatch.setattr(Loop, "validate", scripted)
    return seen


def test_the_best_epoch_is_kept_even_across_a_resume(polyp_folder, tmp_path, monkeypatch):
    seen, recipe = (
        script_scores(monkeypatch, 0.7, None, 0.6, 0.7),
        TOY.changed(epochs=3, validation=0.2),
    )
    with pytest.raises(KeyboardInterrupt):
        train(polyp_folder, recipe, tmp_path, device="cpu")
    run = train(polyp_folder, recipe, tmp_path, resume=True, device="cpu")
    assert run.kept_epoch == 1 and "Dice 0.7000" in dict(run.facts)["Validation"]
    torch.testing.assert_close(weights_of(run.checkpoint), seen[0], rtol=0, atol=0)
    assert load_checkpoint(run.checkpoint).info.origin.startswith("epoch 1 of 3 epochs")


def test_a_run_that_version_1_began_resumes_without_its_folders_names(
    polyp_folder, tmp_path, monkeypatch
):
    script_scores(monkeypatch, 0.5, None, 0.6)
    recipe = TOY.changed(epochs=2, validation=0.2)
    with pytest.raises(KeyboardInterrupt):
        train(polyp_folder, recipe, tmp_path, device="cpu")
    settings = json.loads((tmp_path / "run.json").read_text())
    del settings["version"], settings["start"]
    settings["weights"]["origin"] = "2 epochs on 8 images of SURNAME"
    (tmp_path / "run.json").write_text(json.dumps(settings))
    run = train(polyp_folder, recipe, tmp_path, resume=True, device="cpu")
    assert b"SURNAME" not in run.checkpoint.read_bytes()


@pytest.mark.parametrize("improves", [False, True])
def test_fine_tuning_does_no_harm_by_default(
    ctrt, trained, polyp_folder, tmp_path, monkeypatch, improves
):
    script_scores(monkeypatch, 0.8, 0.7, 0.8 + 0.1 * improves)
    options = "--checkpoint", trained, "--data", polyp_folder, "--epochs", 2, "--out", tmp_path
    code, out, _ = ctrt("train", *options, "--device", "cpu")
    assert code == 0 and "Start       Dice 0.8000" in out
    assert ("no epoch beat them" in out) != improves
    start, tuned = weights_of(trained), weights_of(tmp_path / "model.safetensors")
    changed = {name for name in start if not torch.allclose(start[name], tuned[name], 1e-5, 1e-7)}
    assert bool(changed) == improves
    assert not any(name.endswith(("running_mean", "running_var")) for name in changed)


def test_a_teacher_labels_the_unlabelled_and_never_outweighs_a_label(
    trained, polyp_folder, normal, tmp_path
):
    unlabelled = write_frames(tmp_path / "unlabelled", 2, first=500, radii=(0.2, 0.32))
    data = TrainingData(polyp_folder, TOY.changed(teacher="a", validation=0.2), normal, unlabelled)
    with process_group("cpu") as group, Segmenter(trained) as segment:
        stores = [
            ImageStore(data, Size(64, 64), group, tmp_path, each)
            for each in (None, Teacher(segment, 0.3))
        ]
    plain, taught = (next(each.batches(np.arange(32), 32))[..., 3].numpy() for each in stores)
    assert stores[0].sha256 != stores[1].sha256
    assert set(np.flatnonzero((plain != taught).any((1, 2)))) == set(data.others)
    np.testing.assert_array_equal(plain[:30] > 127, taught[:30] > 127)
    assert ((taught[30] > 127) == (polyp(500)[1] > 0)).mean() > 0.95


def test_a_student_learns_polyps_from_its_teacher_alone(trained, normal, tmp_path):
    labelled = write_set(tmp_path / "labelled", 2)
    unlabelled = write_frames(tmp_path / "unlabelled", 48, first=500, radii=(0.2, 0.32))
    recipe = QUICK.changed(teacher=str(trained), hold_out=("labelled", "few"), licence="Ours")
    run = train(
        labelled, recipe, tmp_path / "run", polyp_free=normal, unlabelled=unlabelled, device="cpu"
    )
    assert unseen_dice(run.checkpoint) > 0.85
    assert run.history[run.kept_epoch - 1].validation_false_alarms == 0
    info, teacher = load_checkpoint(run.checkpoint).info, load_checkpoint(trained)
    assert info.licence == f"Ours; teacher: {teacher.info.licence}"
    assert teacher.sha256[:12] in info.origin


def test_d_goes_from_training_to_a_score_on_polyp_free_frames(
    ctrt, polyp_folder, normal, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data = (
        "--data",
        polyp_folder,
        "--data",
        write_set(tmp_path / "More", 3, 20),
        "--polyp-free",
        normal,
    )
    options = (
        "--variant",
        "d",
        "--scratch",
        "--size",
        28,
        "--epochs",
        1,
        "--hold-out",
        "More",
        "--hold-out",
        "few",
    )
    code, out, err = ctrt("train", *data, *options, "--device", "cpu")
    assert code == 0 and "false alarms on 5 held-out images" in out, err
    assert json.loads((tmp_path / "runs/D/run.json").read_text())["recipe"]["loss"] == "video"
    assert ctrt("eval", "runs/D/model.safetensors", *data, "--json", "scores.json").code == 0
    sets = json.loads((tmp_path / "scores.json").read_text())["sets"]
    assert [sets[name]["polyp_free_images"] for name in ("More", "few", "many")] == [0, 2, 18]
