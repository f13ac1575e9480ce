"""What earlier releases stored still opens. Never regenerate these files: add newer ones."""

import shutil

import numpy as np
import pytest
from msgspec.structs import astuple

from colonformer_trt import Segmenter
from colonformer_trt.core.bundle import MANIFEST, Bundle, read_manifest
from colonformer_trt.core.packaged import packaged_weights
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


def test_the_packaged_version_1_checkpoint_opens():
    path = packaged_weights("XXS")
    info = load_checkpoint(path).info
    assert path.stat().st_size <= 12e6
    assert (str(info.architecture), str(info.size), info.trained) == ("XXS", "352x352", True)
    assert "Research" in info.licence
