import argparse
import os

import numpy as np
import pytest
import safetensors.torch
import torch

from colonformer_trt import InputError
from colonformer_trt.core.variants import Architecture
from colonformer_trt.model import checkpoint as checkpoints
from colonformer_trt.model.checkpoint import load_checkpoint, save_checkpoint, untrained_checkpoint
from colonformer_trt.model.refinement import AxialPass
from tests.models import formula_checkpoint
from tests.reference.published_checkpoint import formula_state_dict

GAMMA = "aa_kernel_1.Hattn.gamma"


@pytest.fixture(scope="module")
def published():
    return formula_state_dict("XS")


def saved(folder, content, name="weights.pth", **options):
    torch.save(content, folder / name, **options)
    return folder / name


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"epoch": 21, "state_dict": state, "optimizer": {}, "scheduler": {}},
        lambda state: state,
        lambda state: {f"module.{name}": tensor for name, tensor in state.items()},
        lambda state: {name: tensor.half() for name, tensor in state.items()},
    ],
    ids=["published", "bare", "data-parallel", "half"],
)
def test_published_forms_load_whatever_the_file_is_called(published, wrap, tmp_path):
    loaded = load_checkpoint(saved(tmp_path, wrap(published), "colonformer_L.safetensors"))
    assert loaded.info.architecture == Architecture("XS")
    assert (loaded.info.mean, loaded.info.std) == ((0, 0, 0), (1, 1, 1))
    gamma = loaded.network.refiners[2].axial.height_pass.gamma
    assert gamma.dtype == torch.float32
    assert gamma.item() == pytest.approx(published[GAMMA].item(), rel=1e-3)


def test_a_file_from_a_real_training_loop_loads(published, tmp_path):
    optimizer = torch.optim.Adam([torch.nn.Parameter(torch.zeros(1))])
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    content = {
        "state_dict": published,
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
    }
    path = saved(tmp_path, content, _use_new_zipfile_serialization=False)
    old = load_checkpoint(path).network.state_dict()
    new = load_checkpoint(saved(tmp_path, content, "new.pth")).network.state_dict()
    assert old.keys() == new.keys() and all(torch.equal(old[name], new[name]) for name in new)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut short"):
        load_checkpoint(path)


def test_no_code_runs_from_a_file_in_the_old_format(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InputError, match="pickled code"):
        load_checkpoint(saved(tmp_path, {"x": Payload()}, _use_new_zipfile_serialization=False))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({GAMMA: None}, "missing: refiners.2.axial.height_pass.gamma"),
        ({"extra.weight": torch.ones(1)}, "unexpected: extra.weight"),
        ({GAMMA: torch.ones(2)}, "wrong shape"),
        ({GAMMA: torch.tensor([float("nan")])}, "NaN"),
        ({"ra1_conv3.bn_relu.bn.running_var": -torch.ones(1)}, "negative variances"),
        ({f"module.{GAMMA}": torch.ones(1)}, "twice"),
    ],
)
def test_every_tensor_is_accounted_for(published, change, cause, tmp_path):
    state = {name: tensor for name, tensor in (published | change).items() if tensor is not None}
    with pytest.raises(InputError, match=cause):
        load_checkpoint(saved(tmp_path, state))


def test_scores_and_options_beside_the_weights_are_passed_over(published, tmp_path):
    extras = {"best_dice": np.float64(0.9), "args": argparse.Namespace(epochs=20)}
    checkpoint = load_checkpoint(saved(tmp_path, {"state_dict": published} | extras))
    assert checkpoint.info.architecture.variant == "XS"


def test_pickled_code_is_refused_and_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="pickled code"):
        load_checkpoint(saved(tmp_path, {"state_dict": Payload()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"<html>Quota exceeded</html>", b"PK\x03\x04 cut"])
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "weights.pth").write_bytes(content)
    with pytest.raises(InputError, match="not a checkpoint"):
        load_checkpoint(tmp_path / "weights.pth")


def test_a_cut_off_checkpoint_is_refused(small_checkpoint, tmp_path):
    (tmp_path / "cut").write_bytes(small_checkpoint.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        load_checkpoint(tmp_path / "cut")


def test_another_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="not those of a ColonFormer"):
        load_checkpoint(saved(tmp_path, torch.nn.Linear(2, 2).state_dict()))


def test_our_tensors_without_their_description_are_refused(small_checkpoint, tmp_path):
    with pytest.raises(InputError, match="does not describe itself"):
        load_checkpoint(saved(tmp_path, safetensors.torch.load_file(small_checkpoint)))


def test_a_checkpoint_keeps_its_weights_and_description(tmp_path):
    source = formula_checkpoint(Architecture("XXS", "pvt", refinement="a-ra"), mean=(0.1, 0.2, 0.3))
    save_checkpoint(tmp_path / "model", source.network, source.info)
    loaded = load_checkpoint(tmp_path / "model")
    assert loaded.info == source.info
    torch.testing.assert_close(
        loaded.network.state_dict(), source.network.state_dict(), atol=0, rtol=0
    )


def test_a_newer_format_is_refused(small_checkpoint, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match=r"format version 2\. Upgrade"):
        load_checkpoint(small_checkpoint)


def test_untrained_weights_are_seeded_marked_and_have_open_gates():
    first, second = (untrained_checkpoint(Architecture("XXS")) for _ in range(2))
    assert not first.info.trained
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict())
    gates = [m.gamma.item() for m in first.network.modules() if isinstance(m, AxialPass)]
    assert len(gates) == 6
    assert all(gates)
