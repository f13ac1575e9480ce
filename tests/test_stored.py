"""What earlier releases stored still opens. Never regenerate these files: add newer ones."""

import json
import shutil

import numpy as np
import pytest
from msgspec.structs import astuple
from safetensors.torch import load_file

from colonformer_trt import Segmenter
from colonformer_trt.core.bundle import MANIFEST, Bundle, read_manifest
from colonformer_trt.export.build import build
from colonformer_trt.model.checkpoint import load_checkpoint
from tests.support import STORED, needs_tensorrt


def test_a_version_1_manifest_opens_with_every_field_and_gains_none(tmp_path):
    manifest = read_manifest(STORED / "bundle-1")
    assert manifest.half and manifest.int8 and manifest.engine and manifest.checks
    Bundle.write(tmp_path, manifest)
    assert (tmp_path / MANIFEST).read_bytes() == (STORED / "bundle-1" / MANIFEST).read_bytes()


@pytest.mark.parametrize(
    "backend", ["onnxruntime", pytest.param("tensorrt", marks=[pytest.mark.gpu, needs_tensorrt])]
)
def test_a_whole_version_1_bundle_gives_the_results_that_it_gave(ctrt, tmp_path, backend):
    """Its network is one convolution, between version 1's own frame handling."""
    path = shutil.copytree(STORED / "bundle-1-whole", tmp_path / "bundle")
    checks = read_manifest(path).checks
    if backend == "tensorrt":
        assert build(path).manifest.checks[: len(checks)] == checks
    stored = np.load(STORED / "bundle-1-whole.npz")
    with Segmenter(path, backend) as segment:
        results = list(segment.stream(stored["frames"]))
    np.testing.assert_array_equal([each.mask for each in results], stored["masks"])
    np.testing.assert_allclose([each.score for each in results], stored["scores"], atol=1e-5)
    regions = [[*astuple(one.box), one.area] for each in results for one in each.detections]
    assert regions == stored["regions"].tolist()
    assert "Parity gate" in ctrt("info", path).out


def test_a_version_1_checkpoint_opens_whole(tmp_path):
    """The header is that of 0.1.0's packaged XXS. Its 11 MB of values are made up."""
    header = (STORED / "checkpoint-1-header.json").read_bytes()
    ends = [each["data_offsets"][1] for each in json.loads(header).values() if "shape" in each]
    values = np.random.default_rng(0).integers(1, 60, max(ends), np.uint8)  # finite and positive
    path = tmp_path / "model.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + values.tobytes())
    checkpoint = load_checkpoint(path)
    info, loaded = checkpoint.info, checkpoint.network.state_dict()
    assert (str(info.architecture), str(info.size), info.trained) == ("XXS", "352x352", True)
    assert checkpoint.format_version == 1 and "Research" in info.licence
    assert info.mean == (0.485, 0.456, 0.406)
    for name, stored in load_file(path).items():
        assert loaded[name].equal(stored.to(loaded[name].dtype))
