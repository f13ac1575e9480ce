"""The gate and its diagnosis on the real network."""

import json
import shutil

import numpy as np
import onnx_ir as ir
import pytest

from colonformer_trt import Segmenter
from colonformer_trt.core.bundle import ENGINE, GRAPH, KNOWN_LOGITS, Bundle
from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.files import atomic_folder, sha256
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.engine import targets
from colonformer_trt.engine.library import installed_libraries
from colonformer_trt.evaluation.gate.frames import GateData
from colonformer_trt.evaluation.gate.verify import verify
from colonformer_trt.export import gate as diagnosis
from colonformer_trt.export import pipeline
from colonformer_trt.export.build import build
from colonformer_trt.export.gate import diagnose
from colonformer_trt.export.pipeline import export
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.runtime import torch_backend
from tests.bundles import reseal
from tests.gate import faults
from tests.gate.faults import FIRST_LAYER, QUANTIZED_LAYER, derive
from tests.support import SHARED_DATA, builds_engines, needs_shared, needs_tensorrt

FAULTS = [
    ("fp32", faults.swap_channels, "mean_agreement", FIRST_LAYER),
    ("int8", faults.ruin_scale, "mean_agreement", QUANTIZED_LAYER),
    ("fp16", faults.overflow, "non_finite_frames", FIRST_LAYER),
]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_good_bundle_passes(ctrt, small_bundle, small_checkpoint, scenes, tmp_path, precision):
    bundle, report = derive(small_bundle, tmp_path / "good", precision), tmp_path / "gate.html"
    options = "--reference", small_checkpoint, "--data", scenes, "--diagnose", "--report", report
    code, out, _ = ctrt("verify", bundle, *options)
    check = Bundle.open(bundle).manifest.checks[-1]
    assert (code, check.passed, check.frames, check.engine_sha256) == (0, True, 6, None)
    assert check.reference_sha256 == sha256(small_checkpoint)
    simulated = precision != "fp32"
    assert check.simulated == simulated
    for text in (out, report.read_text()):
        assert ("PASSED: a CPU simulation" in text) == simulated
        assert "First layers" not in text


@pytest.mark.parametrize(("precision", "fault", "measure", "layer"), FAULTS)
def test_a_fault_fails_on_real_frames_and_its_layer_is_named(
    ctrt, small_bundle, scenes, tmp_path, precision, fault, measure, layer
):
    bundle, results = derive(small_bundle, tmp_path / "bad", precision, fault), tmp_path / "r.json"
    options = "--reference", small_bundle, "--data", scenes, "--diagnose", "--json", results
    code, out, err = ctrt("verify", bundle, *options)
    found = json.loads(results.read_text())
    assert (code, found["verdict"]) == (1, "failed")
    assert {measure, "known_answer_error"} <= set(found["breaches"])
    assert found["diagnosis"]["layers"][0]["layer"] == layer
    assert layer in out
    assert "Do not deploy" in err
    assert not Bundle.open(bundle).manifest.checks[-1].passed


def test_no_healthy_layer_is_blamed_however_they_are_grouped(
    small_bundle, scenes, tmp_path, monkeypatch
):
    bundle = derive(small_bundle, tmp_path / "half", "fp16")
    (np.fromfile(bundle / KNOWN_LOGITS, "<f4") + 1).tofile(bundle / KNOWN_LOGITS)
    reseal(bundle)
    result = verify(bundle, small_bundle, scenes)
    assert result.breaches == ["known_answer_error"]
    whole = diagnose(result, small_bundle).diagnosis
    monkeypatch.setattr(diagnosis, "_VALUES_AT_ONCE", 600_000)
    assert diagnose(result, small_bundle).diagnosis == whole
    assert whole.layers == []
    assert whole.compared > 100


@pytest.mark.parametrize("setting", [("--size", "32"), ("--threshold", "0.6")])
def test_what_a_size_or_threshold_costs_is_judged(
    ctrt, small_checkpoint, scenes, tmp_path, setting
):
    data = tmp_path / "data"
    shutil.copytree(scenes, data / "images")
    with Segmenter(small_checkpoint) as segment:  # its own masks, so it scores a Dice of 1
        for file in scenes.iterdir():
            write_image(data / "masks" / file.name, segment(read_image(file)).mask)
    bundle, results = tmp_path / "bundle", tmp_path / "results.json"
    options = "--checkpoint", small_checkpoint, "--no-engine", "--out", bundle
    assert ctrt("export", *options, *setting).code == 0
    gate = "verify", bundle, "--reference", small_checkpoint
    assert "What that costs was not judged" in ctrt(*gate, "--data", scenes).out
    assert ctrt(*gate, "--data", data, "--json", results).code == 1
    found = json.loads(results.read_text())
    assert "checkpoint_dice_loss" in found["breaches"]
    assert found["check"]["measured"]["dice_loss"] < 1e-4
    assert found["sets_against_checkpoint"]["data"]["reference"] > 0.999


def test_a_checkpoint_runs_in_fp32_even_beside_a_gpu(
    small_bundle, small_checkpoint, scenes, monkeypatch
):
    monkeypatch.setattr(torch_backend, "current_gpu", lambda: True)
    monkeypatch.setattr(torch_backend.torch.cuda, "is_available", lambda: True)
    result = verify(small_bundle, small_checkpoint, scenes / "0.png", record=False)
    assert result.passed
    assert result.reference_ran.endswith("on the CPU")


def test_a_failed_export_leaves_its_report_and_the_last_good_bundle(
    small_bundle, small_checkpoint, scenes, tmp_path
):
    out, checkpoint = tmp_path / "out" / "model", load_checkpoint(small_checkpoint)

    def publish(source):
        with atomic_folder(out) as folder:
            shutil.copytree(source, folder, dirs_exist_ok=True)
            pipeline._gate(Bundle.open(folder), checkpoint, GateData(scenes), out)

    publish(small_bundle)
    good = Bundle.open(out).manifest
    assert (good.checks[-1].name, good.checks[-1].passed) == ("Parity gate", True)
    with pytest.raises(CheckFailed, match=r"FAILED.*\nNo bundle .*model\.gate-failed\.html"):
        publish(derive(small_bundle, tmp_path / "bad", fault=faults.swap_channels))
    assert Bundle.open(out).manifest == good
    left = {path.name: path for path in out.parent.iterdir()}
    assert set(left) == {"model", "model.gate.html", "model.gate-failed.html"}
    assert FIRST_LAYER in left["model.gate-failed.html"].read_text()


@pytest.mark.slow
def test_export_holds_the_bundle_to_its_profiles_limits(ctrt, small_checkpoint, scenes, tmp_path):
    (profile := tmp_path / "exact.toml").write_text("engine = false\n[gate]\nmean_agreement = 1")
    options = "--checkpoint", small_checkpoint, "--fp16", "--profile", profile, "--data", scenes
    code, _, err = ctrt("export", *options, "--out", tmp_path / "half")
    assert code == 1
    assert "Mean agreement" in err
    assert {path.name for path in tmp_path.iterdir()} == {"exact.toml", "half.gate-failed.html"}


@pytest.mark.slow
def test_a_yuv_bundle_with_a_crop_and_a_batch_passes(small_checkpoint, scenes, tmp_path):
    frame = {"frame": "160x120", "pixel_format": "uyvy", "crop": "20,0,120,120", "batch": 4}
    bundle = export(small_checkpoint, engine=False, data=scenes, out=tmp_path / "b", **frame).bundle
    check = Bundle.open(bundle.path).manifest.checks[-1]
    assert (check.name, check.passed, check.frames) == ("Parity gate", True, 6)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tensorrt_builds_the_graph_that_shows_its_layers(small_bundle, tmp_path, precision):
    pytest.importorskip("tensorrt_rtx")
    bundle = derive(small_bundle, tmp_path / "probed", precision)
    model = ir.load(bundle / GRAPH)
    layers = diagnosis._layer_outputs(ir.load(small_bundle / GRAPH), model)
    ir.save(diagnosis._probed(model, [value.name for value in layers]), bundle / GRAPH)
    reseal(bundle)
    assert ENGINE in build(bundle, "sm86").manifest.files


@pytest.mark.gpu
@needs_tensorrt
@pytest.mark.parametrize("library", installed_libraries())
def test_an_engine_is_gated_and_diagnosed(
    small_bundle, small_checkpoint, scenes, tmp_path, monkeypatch, library
):
    monkeypatch.setattr(targets, "installed_libraries", lambda: [library])
    if not builds_engines():
        pytest.skip(f"{library} does not serve this GPU")
    bundle = build(derive(small_bundle, tmp_path / "half", "fp16"))
    check = verify(bundle.path, small_checkpoint, scenes).check
    assert (check.passed, check.backend, check.simulated) == (True, "tensorrt", False)
    assert check.engine_sha256 == sha256(bundle.path / ENGINE)

    swapped = derive(small_bundle, tmp_path / "swapped", fault=faults.swap_channels)
    reseal(swapped, known_answer_tolerance=1000.0)
    result = diagnose(verify(bundle.path, swapped, scenes), swapped)
    assert result.diagnosis, result.caveats
    assert result.diagnosis.layers[0].layer == FIRST_LAYER


@pytest.mark.slow
@needs_shared
def test_the_demonstration_model_on_real_polyps(tmp_path):
    good, data = export("XXS", engine=False, out=tmp_path / "good").bundle.path, SHARED_DATA
    data /= "TrainDataset"
    assert verify(derive(good, tmp_path / "half", "fp16"), "XXS", data, every=50).passed
    lost = ("fp16", faults.drop_small_regions, "lesions_lost", None)
    for precision, fault, measure, _ in [*FAULTS, lost]:
        bad = derive(good, tmp_path / fault.__name__, precision, fault)
        assert measure in verify(bad, good, data, every=50).breaches, fault.__name__
