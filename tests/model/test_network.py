import numpy as np
import pytest
import torch

from colonformer_trt.core.variants import Architecture
from colonformer_trt.model.checkpoint import load_checkpoint
from colonformer_trt.model.network import ColonFormer
from tests.reference.published_checkpoint import formula_frame, formula_state_dict
from tests.support import REFERENCE

PARAMETERS = {
    "XS": 22_023_824,
    "S": 33_068_688,
    "L": 52_944_528,
    "XL": 69_715_088,
    "XXL": 90_315_408,
}


def count_parameters(architecture):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in ColonFormer(architecture).parameters())


@pytest.mark.parametrize("variant", PARAMETERS)
def test_parameter_counts_equal_the_published_models(variant):
    assert count_parameters(Architecture(variant)) == PARAMETERS[variant]


@pytest.mark.parametrize(
    ("architecture", "millions"),
    [
        (Architecture("L", refinement="none"), 46.61),
        (Architecture("L", decoder="mlp", refinement="none"), 47.22),
    ],
)
def test_ablations_have_the_papers_parameter_counts(architecture, millions):
    assert count_parameters(architecture) / 1e6 == pytest.approx(millions, abs=0.01)


@pytest.mark.parametrize(
    ("variant", "height", "width"), [("XS", 256, 320), *((name, 352, 352) for name in PARAMETERS)]
)
def test_every_map_matches_the_published_network(variant, height, width, tmp_path):
    torch.save({"state_dict": formula_state_dict(variant)}, tmp_path / "weights.pth")
    checkpoint = load_checkpoint(tmp_path / "weights.pth")
    (tmp_path / "weights.pth").unlink()
    assert checkpoint.info.architecture == Architecture(variant)
    image = torch.from_numpy(formula_frame(height, width)).permute(2, 0, 1)[None] / 255
    with torch.inference_mode():
        maps = checkpoint.network(image)
    expected = np.load(REFERENCE / f"expected_{variant}_{height}x{width}.npz")
    for name, found in zip(("global_map", "map_32", "map_16", "map_8"), maps, strict=True):
        np.testing.assert_allclose(found.squeeze(), expected[name].squeeze(), atol=1e-4, rtol=0)
