"""Bundles that must be refused, with the status that the C API gives."""

import re
import shutil

import numpy as np
import pytest

from colonformer_trt.core.bundle import ENGINE, GRAPH, KNOWN_LOGITS, Bundle
from colonformer_trt.core.manifest import EngineInfo
from tests import opening
from tests.bundles import BARRING, NV12, gate_run, noise, reseal, spoil_output, write_toy_bundle
from tests.cpp.programs import on_stand_in, run, succeed
from tests.gate.toy import LARGE, scene, toy_bundle

# COLONFORMER_ERROR_*
BUNDLE, UNAVAILABLE, KNOWN_ANSWER, RUNTIME = 2, 3, 4, 6


@pytest.fixture
def bundle(tmp_path):
    path = write_toy_bundle(tmp_path / "café 1")
    (path / ENGINE).write_bytes(b"an engine for another machine")
    return reseal(path, engine=EngineInfo("tensorrt", "10.3.0", (1,), None)).path


@pytest.fixture
def refused(build):
    def check(path, status, *causes, backend="auto", **variables):
        output = succeed(
            build.tests,
            "--test-suite=opening",
            COLONFORMER_BUNDLE=path,
            COLONFORMER_BACKEND=backend,
            **variables,
        )
        assert f"status {status}: " in output
        for cause in causes:
            assert cause in output
        return output

    return check


@pytest.mark.parametrize("case", opening.CASES)
def test_the_bundles_that_python_refuses_are_refused(cpu_build, refused, tmp_path, case):
    path, kind, pattern = opening.spoilt_bundle(tmp_path, case)
    status = {opening.WRONG_ANSWER: KNOWN_ANSWER, opening.NOT_LOADED: RUNTIME}.get(kind, BUNDLE)
    assert re.search(pattern, refused(path, status, backend="onnxruntime"))


@pytest.mark.parametrize("case", [case for case, (_, barred) in BARRING.items() if not barred])
def test_a_cleared_failure_bars_nothing(cpu_build, tmp_path, case):
    path = reseal(write_toy_bundle(tmp_path / "bundle"), checks=tuple(BARRING[case][0])).path
    succeed(cpu_build.example, path, "-", stdin=noise(NV12).tobytes())


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_a_wrong_answer_in_the_last_slot(build, refused, backend, toy, tmp_path, error):
    bundle = shutil.copytree(toy / "bundle", tmp_path / "bundle")
    logits = np.fromfile(bundle / KNOWN_LOGITS, "<f4")
    logits[-1] += error
    logits.tofile(bundle / KNOWN_LOGITS)
    reseal(bundle)
    refused(bundle, KNOWN_ANSWER, f"logits are off by {error}, and the limit is 0.001")
    assert run(build.example, bundle, "-").returncode == 1


@pytest.mark.parametrize("output", ["mask", "area", "score"])
def test_a_dead_output_is_caught_though_the_known_answer_shows_no_polyp(
    cpu_build, tmp_path, output
):
    bundle = spoil_output(toy_bundle(tmp_path / "bundle"), output, 0)
    frames = scene()[0].tobytes() + scene(LARGE)[0].tobytes()
    done = run(cpu_build.example, bundle, "-", "-", stdin=frames)
    assert done.returncode == 1 and "at odds with its logits" in done.stderr
    assert len(done.stdout) == (0 if output == "score" else len(frames) // 6)


@on_stand_in
@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        ("start", UNAVAILABLE, "could not start: CUDA initialization failure"),
        ("driver", UNAVAILABLE, "The driver serves CUDA 11.8, and this library is built for CUDA"),
        ("load", RUNTIME, "could not load the engine"),
        ("run", RUNTIME, "could not run the engine: A kernel could not be launched"),
        ("logits", KNOWN_ANSWER, "logits are off by nan"),
        ("mask", KNOWN_ANSWER, "mask or area is at odds"),
        ("area", KNOWN_ANSWER, "mask or area is at odds"),
        ("score", KNOWN_ANSWER, "score is at odds"),
    ],
)
def test_an_engines_faults(refused, backend, toy, fault, status, cause):
    refused(toy / "bundle", status, cause, STAND_IN_FAULT=fault)


def test_a_model_that_its_runtime_cannot_load(refused, backend, toy, tmp_path):
    bundle = shutil.copytree(toy / "bundle", tmp_path / "bundle")
    (bundle / (ENGINE if backend == "tensorrt" else GRAPH)).write_bytes(b"not a model" * 100)
    refused(reseal(bundle).path, RUNTIME, "could not load")


def test_tensorrt_without_a_gpu(build, refused, bundle):
    built = "tensorrt" in build.backends
    cause = "needs a CUDA device, and there is none" if built else "built without TensorRT"
    refused(bundle, UNAVAILABLE, cause, backend="tensorrt", CUDA_VISIBLE_DEVICES="")


def test_an_engine_that_is_not_used_is_reported(cpu_build, bundle):
    done = run(cpu_build.example, bundle, "-", stdin=noise(NV12).tobytes(), CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0
    assert "The bundle has an engine, but" in done.stderr


def test_an_engine_built_on_a_gpu_needs_the_cpu_to_be_asked_for(cpu_build, refused, bundle):
    reseal(bundle, engine=EngineInfo("tensorrt", "10.3.0", (87,), "Orin"))
    refused(bundle, UNAVAILABLE, "built on a GPU (Orin), but", CUDA_VISIBLE_DEVICES="")
    done = run(
        cpu_build.example, bundle, "-", "--backend", "onnxruntime", stdin=noise(NV12).tobytes()
    )
    assert done.returncode == 0 and "has an engine" not in done.stderr


@pytest.mark.gpu
def test_a_gpu_and_no_engine_gives_one_warning(cpu_build, tmp_path):
    if "tensorrt" not in cpu_build.backends:
        pytest.skip("the C++ library is built without tensorrt")
    bundle = write_toy_bundle(tmp_path / "bundle")
    done = run(cpu_build.example, bundle, "-", stdin=noise(NV12).tobytes())
    assert (done.returncode, done.stderr.count("has no engine, so it runs on the CPU")) == (0, 1)


@pytest.mark.gpu
def test_an_engine_for_another_gpu_is_never_passed_over(build, refused, bundle):
    if "tensorrt" not in build.backends:
        pytest.skip("the C++ library is built without tensorrt")
    refused(bundle, UNAVAILABLE, "built for sm1, and this GPU is", "ctrt-build")


def test_only_a_gate_that_ran_the_engine_counts_for_it(build, backend, toy, tmp_path):
    path = shutil.copytree(toy / "bundle", tmp_path / "bundle")
    own = Bundle.open(path).manifest.files.get(ENGINE)
    for engine in (None, "an earlier engine", own):
        reseal(path, checks=(gate_run(True, engine_sha256=engine),))
        log = run(
            build.example, path, "-", "--backend", backend, stdin=noise(NV12).tobytes()
        ).stderr
        assert ("has passed its gate" in log) == (backend == "onnxruntime" or engine == own)
