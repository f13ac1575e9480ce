import csv
import errno
import json
import shutil
import subprocess
import sys
import time

import cv2
import msgspec
import numpy as np
import pytest
import safetensors.torch
import torch

from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.files import sha256
from colonformer_trt.core.packaged import packaged_weights
from colonformer_trt.core.variants import Architecture
from colonformer_trt.data.datasets import find_datasets
from colonformer_trt.data.samples import DataSet
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.training import run as run_module
from colonformer_trt.training.folder import STATE, RunFolder
from colonformer_trt.training.run import train
from tests.support import ROOT, SHARED_DATA, needs_shared
from tests.training.polyps import BUSY, TOY, unseen_dice, weights_of, write_set

TOY_OPTIONS = "--variant", "xxs", "--size", 32, "--epochs", 1, "--device", "cpu"


@pytest.fixture(scope="module")
def finished(polyp_folder, tmp_path_factory):
    recipe = TOY.changed(mean=(0.5, 0.4, 0.3), licence="Ours alone")
    return train(polyp_folder, recipe, tmp_path_factory.mktemp("finished"), device="cpu")


@pytest.mark.parametrize(
    ("refinement", "size", "epochs"),
    [("none", 64, 3), pytest.param("ra-ra", 96, 14, marks=pytest.mark.slow)],
)
def test_a_tiny_model_learns_synthetic_polyps(tmp_path, refinement, size, epochs):
    model = Architecture("XXS", refinement=refinement)
    recipe = TOY.changed(
        model=model, size=size, epochs=epochs, learning_rate=1e-2, mean=(0.6, 0.3, 0.3)
    )
    recipe = recipe.changed(std=(0.2, 0.2, 0.2), validation=0.14, averaging=0.99)
    run = train(write_set(tmp_path / "data", 56), recipe, tmp_path / "run", device="cpu")
    assert unseen_dice(run.checkpoint) > 0.9
    with (tmp_path / "run" / "log.csv").open() as file:
        assert float(list(csv.DictReader(file))[-1]["validation_dice"]) > 0.9
    assert "Validation" in (tmp_path / "run" / "log.html").read_text(encoding="utf-8")


def test_a_killed_run_resumes_to_the_same_weights(polyp_folder, tmp_path):
    recipe = BUSY.changed(epochs=4)
    script = (
        "import sys, msgspec, torch; from colonformer_trt.training.run import Recipe, train;"
        f"torch.set_num_threads({torch.get_num_threads()});"
        "recipe = msgspec.json.decode(sys.argv[2], type=Recipe);"
        "train(sys.argv[1], recipe, sys.argv[3], device='cpu')"
    )
    broken = tmp_path / "broken"
    arguments = polyp_folder, msgspec.json.encode(recipe).decode(), broken
    with subprocess.Popen([sys.executable, "-c", script, *arguments], cwd=ROOT) as process:
        while process.poll() is None and not (broken / STATE).exists():
            time.sleep(0.01)
        process.kill()
    assert (broken / STATE).exists() and not (broken / "model.safetensors").exists()
    with pytest.raises(InputError, match=r"unfinished run.*--resume"):
        train(polyp_folder, recipe, broken, device="cpu")
    resumed = train(polyp_folder, recipe, broken, resume=True, device="cpu")
    whole = train(polyp_folder, recipe, tmp_path / "whole", device="cpu")
    assert resumed.checkpoint.read_bytes() == whole.checkpoint.read_bytes()
    assert [row.loss for row in resumed.history] == [row.loss for row in whole.history]
    assert not (broken / STATE).exists()


def test_a_full_disk_leaves_the_last_state(polyp_folder, tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    recipe = TOY.changed(epochs=2, batch=8)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(run_module, "save_checkpoint", full)
        train(polyp_folder, recipe, tmp_path)
    assert len(RunFolder(tmp_path).load_state()[1]) == 1
    assert len(train(polyp_folder, recipe, tmp_path, resume=True).history) == 2


WORKER = """
import sys, torch
from colonformer_trt.training import loop, run
from tests.training.polyps import BUSY

run_epoch = loop.Loop.run_epoch

def recording(self, epoch, *rest):
    row = run_epoch(self, epoch, *rest)
    weights = torch.cat([p.detach().flatten() for p in self.step.parameters])
    seen = torch.cat(list(self._shuffled(epoch)))
    torch.save([weights, seen, row.loss], f"{sys.argv[2]}-{self._group.rank}.pt")
    return row

loop.Loop.run_epoch = recording
run.train(sys.argv[1], BUSY.changed(epochs=2, batch=2), sys.argv[2], device="cpu")
"""


def test_two_gloo_processes_train_and_agree(polyp_folder, tmp_path):
    launch = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    worker = "--no-python", sys.executable, "-c", WORKER, polyp_folder, tmp_path / "run"
    subprocess.run([sys.executable, "-m", *launch, *worker], cwd=ROOT, check=True, timeout=300)
    first, second = (torch.load(tmp_path / f"run-{rank}.pt") for rank in (0, 1))
    assert torch.equal(first[0], second[0]) and first[2] == second[2]
    assert len(torch.cat([first[1], second[1]]).unique(dim=0)) == 8  # each saw its own half
    name = "decoder.classify.weight"
    start = run_module.starting_point(BUSY)[0].state_dict()[name]
    assert not torch.equal(weights_of(tmp_path / "run" / "model.safetensors")[name], start)


def test_validation_images_are_not_trained_on(polyp_folder, tmp_path):
    run = train(polyp_folder, TOY.changed(validation=0.2, batch=8), tmp_path / "held")
    held_out = {name.removeprefix("Polyps/") for name in run.settings.validation_images}
    assert (len(held_out), run.settings.training_images) == (2, 8)
    samples = find_datasets(polyp_folder)[0].samples
    swapped = [samples[0] if sample.name in held_out else sample for sample in samples]
    again = train([DataSet("Polyps", swapped)], run.settings.recipe, tmp_path / "swapped")
    assert again.settings.data_sha256 != run.settings.data_sha256
    assert again.history[0].loss == pytest.approx(run.history[0].loss, rel=1e-6)


def test_a_finished_run_is_never_replaced(finished, polyp_folder, tmp_path):
    folder, recipe = finished.checkpoint.parent, finished.settings.recipe
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match="finished run"):
        train(polyp_folder, recipe, folder)
    with pytest.raises(InputError, match="epochs was 1, not 2"):
        train(polyp_folder, recipe.changed(epochs=2), folder, resume=True)
    with pytest.raises(InputError, match="other images"):
        train(write_set(tmp_path, 10, first=2), recipe, folder, resume=True)
    assert train(polyp_folder, recipe, folder, resume=True).checkpoint == finished.checkpoint
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("name", ["log.csv", "run.json", "model.safetensors"])
def test_other_peoples_files_are_left_alone(polyp_folder, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="another --out"):
        train(polyp_folder, TOY, tmp_path, resume=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_two_runs_cannot_share_a_folder(polyp_folder, tmp_path):
    with RunFolder(tmp_path).claim(False), pytest.raises(InputError, match="is training"):
        train(polyp_folder, TOY, tmp_path)


def test_a_diverged_run_writes_no_model(polyp_folder, tmp_path):
    with pytest.raises(CheckFailed, match="diverged"):
        train(polyp_folder, TOY.changed(std=(1e-45, 1, 1), batch=8), tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def test_polyp_free_frames_train_but_not_alone(polyp_folder, tmp_path):
    data = shutil.copytree(polyp_folder, tmp_path / "data")
    *most, last = (data / "masks").iterdir()
    for mask in most:
        cv2.imwrite(str(mask), np.zeros((64, 64), np.uint8))
    assert np.isfinite(train(data, TOY, tmp_path / "run").history[0].loss)
    cv2.imwrite(str(last), np.zeros((64, 64), np.uint8))
    with pytest.raises(InputError, match=r"No image of .* has a polyp"):
        train(data, TOY, tmp_path / "none")
    (data / "dataset.toml").write_text('polyp_free = ["."]')
    with pytest.raises(InputError, match="No mask shows a polyp"):
        train(data, TOY, tmp_path / "none")


def test_test_sets_are_not_trained_on_by_accident(tmp_path):
    for name in ("TrainDataset", "TestDataset/Kvasir", "Valencia", "Intestine"):
        write_set(tmp_path / "data" / name, 2)
    with pytest.raises(InputError, match="also holds TestDataset/Kvasir, which"):
        train(tmp_path / "data", TOY, tmp_path / "run")


def test_fine_tuning_keeps_scaling_size_and_licence(ctrt, finished, polyp_folder, tmp_path):
    options = (
        "--recipe",
        "finetune",
        "--validation",
        0,
        "--data",
        polyp_folder,
        "--epochs",
        1,
        "--out",
        tmp_path,
    )
    assert "--checkpoint" in ctrt("train", *options).err
    options += "--checkpoint", finished.checkpoint
    assert "holds XXS, not S" in ctrt("train", *options, "--variant", "S").err
    assert ctrt("train", *options).code == 0
    tuned, start = load_checkpoint(tmp_path / "model.safetensors"), finished.settings.weights
    assert (tuned.info.mean, tuned.info.size) == (start.mean, start.size)
    assert "Ours alone" in tuned.info.licence
    name = "decoder.fuse.conv.weight"
    change = tuned.network.state_dict()[name] - weights_of(finished.checkpoint)[name]
    assert 0 < change.abs().max() < 1e-3


def test_the_papers_recipe_from_an_imagenet_encoder(ctrt, polyp_folder, tmp_path, monkeypatch):
    encoder = pytest.importorskip("timm").create_model("pvt_v2_b0").state_dict()
    monkeypatch.chdir(tmp_path)
    safetensors.torch.save_file(encoder, "pvt.safetensors")
    options = "--encoder", "pvt", "--encoder-weights", "pvt.safetensors"
    outcome = ctrt("train", "--data", polyp_folder, *TOY_OPTIONS, *options)
    assert outcome.code == 0 and "ctrt-export --checkpoint" in outcome.out
    trained = load_checkpoint("runs/XXS-pvt/model.safetensors")
    assert "PVTv2, Apache-2.0" in trained.info.licence
    assert sha256(tmp_path / "pvt.safetensors")[:12] in trained.info.origin
    assert "pvt" not in trained.info.origin and polyp_folder.name not in trained.info.origin
    change = trained.network.encoder.stages[0].embed.weight - encoder["patch_embed.proj.weight"]
    assert 0 < change.abs().max() < 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--variant", "M"], "Choose from XXS"),
        (["--size", "350"], "multiple of 32"),
        (["--batch", "16"], "10 images to train on"),
        (["--epochs", "0"], "epochs"),
        (["--scratch", "--checkpoint", "XXS"], "only one of"),
        (["--encoder-weights", "absent.pth"], "absent.pth"),
        (["--recipe", "absent.toml"], "Cannot read"),
        (["--device", "tpu"], "Choose from auto"),
        (["--by-video"], "--experiment"),
    ],
)
def test_bad_options(ctrt, polyp_folder, tmp_path, options, message):
    outcome = ctrt("train", "--data", polyp_folder, "--out", tmp_path, *TOY_OPTIONS, *options)
    assert outcome.code == 2 and message in outcome.err


@needs_shared
@pytest.mark.slow
def test_a_short_real_run_goes_through_every_command(ctrt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = "--variant", "XXS", "--size", 96, "--epochs", 8, "--batch", 16, "--scratch"
    # Augmentation would only slow a run this short.
    (tmp_path / "short.toml").write_text(
        "scales = [1]\nmean = [0.5, 0.3, 0.2]\nstd = [0.2, 0.2, 0.2]"
    )
    recipe = "--recipe", "short.toml", "--learning-rate", 1e-3
    assert ctrt("train", "--data", SHARED_DATA / "TrainDataset", *recipe, *options).code == 0
    model, kvasir = "runs/XXS/model.safetensors", SHARED_DATA / "TestDataset" / "Kvasir"
    assert ctrt("eval", model, "--data", kvasir, "--json", "scores.json").code == 0
    dice = json.loads((tmp_path / "scores.json").read_text())["sets"]["Kvasir"]["dice"]
    assert dice > 0.45  # marking every pixel scores about 0.25
    assert ctrt("export", "--checkpoint", model, "--out", "bundle").code == 0
    manifest = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
    assert manifest["weights"]["licence"] == load_checkpoint(model).info.licence
    assert ctrt("predict", kvasir / "images", "--model", model, "--out", "seen").code == 0
    assert len(list((tmp_path / "seen" / "masks").iterdir())) == 100


def test_the_packaged_model_can_be_fine_tuned_by_name(ctrt, polyp_folder, tmp_path):
    options = "--data", polyp_folder, "--out", tmp_path, "--checkpoint", "XXS", *TOY_OPTIONS
    assert ctrt("train", *options).code == 0
    origin = load_checkpoint(tmp_path / "model.safetensors").info.origin
    assert load_checkpoint(packaged_weights("XXS")).sha256[:12] in origin


def test_without_torch_the_command_says_so(ctrt, polyp_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    outcome = ctrt("train", "--data", polyp_folder)
    assert outcome.code == 2 and "needs PyTorch" in outcome.err
