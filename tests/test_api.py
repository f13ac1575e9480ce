"""The names at the top of the package, and live networks wherever a model is taken."""

import importlib
import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch

import colonformer_trt as api
from colonformer_trt import ColonFormer, InputError, Recipe, Segmenter
from colonformer_trt.core.files import sha256
from colonformer_trt.core.frames import Size
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.model import pretrained
from tests.models import write_formula_checkpoint
from tests.training.polyps import TOY, write_set

PICTURE = synthetic_scene(Size(150, 100), 0)[0]
PLANES = torch.tensor(PICTURE).permute(2, 0, 1)[None]
# What the manual of 0.1.0 showed.
RELEASED = {
    "bench.run": "benchmark",
    "data.datasets": "find_datasets find_images",
    "data.field_of_view": "find_field_of_view",
    "data.images": "read_image",
    "data.masks": "read_mask",
    "data.survey": "survey_data",
    "evaluation.evaluate": "evaluate",
    "evaluation.events": "evaluate_events evaluate_videos",
    "evaluation.gate.limits": "GateLimits",
    "evaluation.gate.report": "write_report",
    "evaluation.gate.verify": "verify",
    "evaluation.paper": "paper_table",
    "evaluation.report": "write_report",
    "export.build": "build",
    "export.gate": "diagnose",
    "export.pipeline": "export",
    "model.checkpoint": "load_checkpoint save_checkpoint",
    "runtime.predict.run": "predict",
    "runtime.video.alarm": "Alarm AlarmSettings",
    "training.experiment": "run_experiment",
    "training.recipe": "Recipe",
    "training.run": "train",
    "training.timing": "seconds_per_step",
}


@pytest.fixture(scope="module")
def scaled_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("api") / "scaled.safetensors"
    return write_formula_checkpoint(path, mean=(0.1, 0.2, 0.3), std=(0.9, 0.8, 0.7))


@pytest.fixture
def network(scaled_file):
    return ColonFormer.from_pretrained(scaled_file)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("api") / "set", 6)


def test_released_names_are_still_defined_where_they_were():
    for home, names in RELEASED.items():
        module = importlib.import_module(f"colonformer_trt.{home}")
        assert {getattr(module, name).__module__ for name in names.split()} == {module.__name__}


def test_a_devices_names_import_no_torch_and_the_package_no_numpy():
    program = """
import sys, colonformer_trt
assert "numpy" not in sys.modules
from colonformer_trt import Alarm, Segmenter, benchmark, build_engine, diagnose
from colonformer_trt import evaluate, predict, verify
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", api.__all__)
def test_every_name_imports_and_no_function_hides_its_arguments(name):
    if inspect.isfunction(member := getattr(api, name)):
        for argument in inspect.signature(member).parameters.values():
            assert argument.kind != argument.VAR_KEYWORD and f"{argument.name}: " in member.__doc__


def test_a_network_is_built_by_name():
    network = ColonFormer("xxs", decoder="mlp", size="96x64").eval()
    assert (str(network.architecture), network.prepare(PLANES).shape) == ("XXS-mlp", (1, 3, 64, 96))
    with pytest.raises(InputError, match="Choose from XXS"):
        ColonFormer("M")


def test_a_live_network_its_file_and_its_own_map_agree(network, scaled_file):
    expected = Segmenter(scaled_file)(PICTURE).probability
    np.testing.assert_allclose(network.probability(PLANES)[0, 0].detach(), expected, atol=2e-3)
    assert torch.equal(network.probability(PLANES), network.probability(PLANES / 255))
    segment = Segmenter(network.train())
    with torch.no_grad():
        network.decoder.classify.bias += 5  # the Segmenter has a copy
    np.testing.assert_allclose(segment(PICTURE).probability, expected, atol=1e-5)
    assert network.training and all(each.requires_grad for each in network.parameters())


@pytest.mark.parametrize("images", [PLANES.float(), PLANES / 64 - 2, PLANES[0], PLANES.long()])
def test_pictures_on_another_scale_are_refused(network, images):
    with pytest.raises(InputError):
        network.prepare(images)


def test_a_state_dict_carries_the_input_scaling(network, tmp_path):
    torch.save(network.state_dict(), tmp_path / "state.pt")
    fresh = ColonFormer("XXS").eval()
    fresh.load_state_dict(torch.load(tmp_path / "state.pt"))
    assert torch.equal(fresh.probability(PLANES), network.probability(PLANES))


def test_bare_tensors_give_a_warning_and_a_given_size_is_kept(network):
    with pytest.warns(api.CtrtWarning, match="how their input is scaled"):
        ColonFormer("XXS").load_state_dict(dict(network.state_dict()))
    larger = ColonFormer("XXS", size=128)
    larger.load_state_dict(network.state_dict())
    assert (larger.info.size, larger.info.mean) == (Size(128, 128), network.info.mean)


def test_what_a_copy_of_the_weights_would_lose_is_refused(network, tmp_path):
    class Flipped(ColonFormer):
        def forward(self, image):
            return super().forward(image.flip(1))

    hooked = ColonFormer("XXS")
    hooked.decoder.register_forward_hook(lambda _, __, output: -output)
    for model, cause in (
        (Flipped("XXS"), "forward"),
        (hooked, "hooks"),
        (torch.compile(network), "wrapped"),
    ):
        with pytest.raises(InputError, match=cause):
            Segmenter(model)
    with pytest.raises(InputError, match="hooks"):
        hooked.save(tmp_path / "model.safetensors")


def test_a_network_has_its_files_hash_until_it_changes(network, scaled_file, tmp_path):
    assert Segmenter(network).sha256 == sha256(scaled_file)
    with torch.no_grad():
        network.decoder.classify.bias += 1
    network.save(tmp_path / "mine.safetensors")
    assert Segmenter(network).sha256 == sha256(tmp_path / "mine.safetensors") != sha256(scaled_file)
    assert Segmenter(tmp_path / "mine.safetensors").weights.mean == (0.1, 0.2, 0.3)


def test_packaged_names_and_hub_repositories_load(scaled_file, monkeypatch):
    assert str(ColonFormer.from_pretrained("xxs").architecture) == "XXS"
    monkeypatch.setattr(pretrained, "_download", lambda name, _: {"a/b": scaled_file}[name])
    assert ColonFormer.from_pretrained("a/b").info.mean == (0.1, 0.2, 0.3)
    with pytest.raises(InputError, match="no checkpoint file at L"):
        ColonFormer.from_pretrained("L")


def test_other_objects_and_diverged_networks_are_refused(network):
    with pytest.raises(InputError, match="not a Sequential"):
        Segmenter(torch.nn.Sequential(network))
    network.decoder.classify.bias.data.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN or infinite: decoder"):
        Segmenter(network)


@pytest.mark.parametrize("loss", ["segmentation_loss", "video_loss"])
def test_a_loop_of_ones_own_learns(loss):
    torch.manual_seed(0)
    network, loss = ColonFormer("XXS", size=32), getattr(api, loss)
    scenes = [synthetic_scene(Size(40, 40), seed) for seed in range(2)]
    images, masks = (torch.tensor(np.stack(each)) for each in zip(*scenes, strict=True))
    optimizer, losses = torch.optim.Adam(network.parameters(), 1e-3), []
    for _ in range(30):
        optimizer.zero_grad()
        maps = network(network.prepare(images.permute(0, 3, 1, 2)))
        losses.append(loss(maps, masks[:, None]))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]
    for wrong in (masks, masks[:, None].byte() * 255, masks[:, None] * 255.0):
        with pytest.raises(InputError):
            loss(maps, wrong)


def test_networks_are_scored_and_predict(network, scaled_file, data, tmp_path):
    scores = api.evaluate([network, network, scaled_file], data)
    assert len({model.name for model in scores.models}) == 3
    assert len({model.sets["set"].dice for model in scores.models}) == 1
    assert api.evaluate(network, data).sets["set"].dice == scores.sets["set"].dice > 0
    assert len(api.predict(data, network, tmp_path).images) == 6


def test_a_network_is_exported_and_gated_as_its_own_reference(network, scaled_file, data, tmp_path):
    bundle = api.export_bundle(network, engine=False, out=tmp_path / "bundle").bundle
    for reference in (network, scaled_file):
        result = api.verify(bundle.path, reference, data)
        assert (result.passed, result.check.name) == (True, "Parity gate")


def test_a_network_is_timed(network, scaled_file):
    (row,) = api.benchmark(network, seconds=0.01, frame="64", gpu=False).rows
    assert (row.name, row.weights_sha256) == ("ColonFormer-XXS", sha256(scaled_file))


def test_networks_start_and_teach_a_run_that_reports_each_epoch(network, data, tmp_path):
    before, rows = Segmenter(network).sha256, []
    options = {"checkpoint": network, "teacher": network, "epochs": 2}

    def stop_once(row):
        rows.append(row)
        if row.epoch == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.train(data, TOY, tmp_path, on_epoch=stop_once, **options)
    run = api.train(data, TOY, tmp_path, on_epoch=stop_once, resume=True, **options)
    assert rows == run.history and [row.epoch for row in rows] == [1, 2]
    assert run.settings.weights.mean == (0.1, 0.2, 0.3) and Segmenter(network).sha256 == before


def test_the_default_recipe_suits_the_run():
    nothing = {"checkpoint": False, "variant": None, "teacher": False, "polyp_free": False}
    assert Recipe.choose(None, **nothing) == Recipe()
    assert Recipe.choose(None, **nothing | {"variant": "d"}) == Recipe.load("video")
    assert Recipe.choose(None, **nothing | {"checkpoint": True}) == Recipe.load("finetune")
