"""A model's scores equal those worked out from its own outputs."""

import json

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.variants import Architecture
from colonformer_trt.data.datasets import find_datasets
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.masks import read_mask
from colonformer_trt.evaluation.evaluate import evaluate
from colonformer_trt.model.checkpoint import save_checkpoint, untrained_checkpoint
from colonformer_trt.runtime.segmenter import Segmenter
from tests.data.files import disc, paint, save, write_set
from tests.video.doubles import POLYP, SIZE, SPOT, picture, use_blue_finder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.safetensors"
    seeded = untrained_checkpoint(Architecture("XXS"))
    save_checkpoint(path, seeded.network, replace(seeded.info, size=Size(64, 64), trained=True))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    masks = {"a": disc(), "b": disc(40, 50, 25, width=90, height=120), "c": disc(radius=20)}
    return write_set(tmp_path_factory.mktemp("sets") / "Kvasir", masks)


@pytest.fixture(scope="module")
def results(model, data):
    with Segmenter(model) as segment:
        return {s: segment(read_image(s.image)) for s in find_datasets(data)[0].samples}


def test_a_model_beside_its_own_saved_masks(tmp_path, ctrt, model, data, results):
    for sample, result in results.items():
        save(tmp_path / "out" / "masks" / f"{sample.name}.png", paint(result.mask))
    outputs = "--json", tmp_path / "a.json", "--report", tmp_path / "a.html"
    done = ctrt("eval", model, "--predictions", tmp_path / "out", "--data", data, *outputs)
    assert done.code == 0
    run, saved = json.loads((tmp_path / "a.json").read_bytes())["models"]
    assert (run["name"], run["backend"]) == ("tiny.safetensors", "torch")
    assert 0 < run["sets"]["Kvasir"]["dice"] == saved["sets"]["Kvasir"]["dice"]
    errors = [np.abs(r.probability - read_mask(s.mask)).mean() for s, r in results.items()]
    assert run["sets"]["Kvasir"]["mae"] == pytest.approx(np.mean(errors), abs=1e-5)


def test_colonformer_protocol_starts_from_the_logits(model, data, results):
    def resized(values):
        tensor = torch.tensor(values, dtype=torch.float64)[None, None]
        return torch.nn.functional.interpolate(tensor, (352, 352), mode="bilinear")

    expected = []
    for sample, result in results.items():
        probability, polyp = resized(result.logits).sigmoid(), resized(read_mask(sample.mask))
        marked = probability >= (probability.min() + probability.max()) / 2
        expected.append(float(2 * (marked * polyp).sum() / (marked.sum() + polyp.sum())))
    scores = evaluate(model, data, protocol="colonformer").sets["Kvasir"]
    assert scores.rows["dice"] == pytest.approx(expected, abs=1e-3)


def test_a_bad_second_model_stops_the_run_before_it_starts(tmp_path, ctrt, model, data):
    done = ctrt("eval", model, tmp_path / "missing.pth", "--data", data)
    assert done.code == 2 and "missing.pth" in done.err and "Scoring" not in done.err


@pytest.mark.parametrize("protocol", ["native", "colonformer", "pranet"])
def test_a_frame_bundle_is_scored_on_its_crop_as_on_the_device(tmp_path, monkeypatch, protocol):
    use_blue_finder(monkeypatch, frame=FrameFormat(SIZE, "bgr", crop=Box(70, 10, 80, 100)))
    truth = np.zeros((SIZE.height, SIZE.width), bool)
    truth[SPOT.slices] = True
    frame = picture()
    frame[:, :60] = POLYP  # a blue panel, which the device never sees
    write_image(tmp_path / "images" / "1.png", frame)
    write_image(tmp_path / "masks" / "1.png", truth)
    (scores,) = evaluate("scope", tmp_path, protocol=protocol).sets.values()
    assert scores.means["dice"] > 0.95
