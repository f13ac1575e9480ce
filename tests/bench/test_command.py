import os
import shutil
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import time_commands
from colonformer_trt.bench.cases import checkpoint_file, model_cases, with_baselines
from colonformer_trt.bench.prepare import export_case, find_inputs, write_pictures
from colonformer_trt.bench.results import Benchmark
from colonformer_trt.bench.run import benchmark
from colonformer_trt.bench.runners import open_runner
from colonformer_trt.core.bundle import ENGINE, GRAPH, KNOWN_LOGITS, Bundle
from colonformer_trt.core.frames import FrameFormat, Size
from colonformer_trt.core.manifest import logit_tolerance
from colonformer_trt.data.images import write_image
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.engine.builder import build_engine
from colonformer_trt.engine.cuda import current_gpu
from colonformer_trt.engine.targets import choose_target
from colonformer_trt.evaluation.evaluate import evaluate
from measure_growth import growth_table, measure_growth
from tests.bundles import reseal
from tests.support import ROOT

SIZE = Size(160, 120)
QUICK = "--seconds", 0.05, "--frame", SIZE, "--cpu"


@pytest.fixture
def data(tmp_path):
    for seed in range(3):
        image, mask = synthetic_scene(SIZE, seed)
        write_image(tmp_path / "set" / "images" / f"{seed}.png", image)
        write_image(tmp_path / "set" / "masks" / f"{seed}.png", mask & (seed > 0))
    return tmp_path / "set"


def read(path):
    return msgspec.json.decode(path.read_bytes(), type=Benchmark)


def cases_of(models, baselines=(), checkpoints=()):
    cases = [case for model in models for case in model_cases(model, [1], False, None)]
    return with_baselines(
        [replace(case, baselines=baselines) for case in cases],
        dict(checkpoint_file(each, None) for each in checkpoints),
    )


def test_bundles_are_measured_without_torch_and_a_wrong_one_stops_no_other(
    small_bundle, data, tmp_path
):
    wrong = shutil.copytree(small_bundle, tmp_path / "wrong")
    (np.fromfile(wrong / KNOWN_LOGITS, "<f4") + 1).tofile(wrong / KNOWN_LOGITS)
    reseal(wrong)
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here')")  # in every process
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    out = tmp_path / "out.json"
    arguments = small_bundle, wrong, *QUICK, "--data", data, "--paced", 60, "--profile"
    command = sys.executable, ROOT / "benchmarks" / "compare_engines.py", *arguments, "--json", out
    done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "Network p50" in done.stdout and "known-answer" in done.stdout

    results, cost = read(out), Bundle.open(small_bundle).manifest.cost
    (row,), (failure,) = results.rows, results.failures
    assert (row.name, failure.name) == (str(small_bundle), str(wrong))
    assert (row.parameters, row.run_macs) == (cost.parameters, cost.graph_macs)
    assert row.file_bytes == (small_bundle / GRAPH).stat().st_size < row.host_bytes
    assert (row.frame, row.marked_frames, row.paced.frames) == (FrameFormat(SIZE), 3, 3)
    assert row.network.samples >= 10 and 0 < row.network.p50 <= row.network.worst
    assert row.frame_to_regions.samples >= 10 and "To regions p50" in done.stdout
    assert row.dice["set"] == pytest.approx(evaluate(small_bundle, data).sets["set"].dice)
    assert {layer.calls for layer in row.layers} == {1} and row.nodes > 100
    assert "Conv" in {layer.operator for layer in row.layers}
    assert "onnxruntime" in results.machine.versions and "--paced 60" in results.command


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_eager_pytorch_gives_the_bundles_mask(small_bundle, small_checkpoint, precision):
    frame = synthetic_scene(SIZE, 0)[0]
    cases = cases_of([small_bundle], ("eager",), [small_checkpoint])
    cases[1] = replace(cases[1], precision=precision)
    ours, eager = (open_runner(case, FrameFormat(SIZE)).segment(frame) for case in cases)
    np.testing.assert_allclose(eager[1], ours[1], atol=logit_tolerance(precision, 1))
    assert (
        0.1 < ours[0].mean() < 0.9
        and (eager[0] == ours[0]).mean() > {"fp32": 0.999, "fp16": 0.99}[precision]
    )


def test_models_with_one_task_share_their_baselines(small_bundle, small_checkpoint):
    cases = cases_of([small_bundle] * 2, ("eager", "stock"), [small_checkpoint])
    assert [case.name for case in cases][1:] == [
        f"{small_bundle} (2)",
        "XXS, eager PyTorch FP32",
        "XXS, stock ONNX FP32",
    ]


def test_baselines_need_the_bundles_own_checkpoint(ctrt, small_bundle, tmp_path):
    (other := tmp_path / "other.safetensors").write_bytes(b"other weights")
    for given in ((), ("--checkpoint", other)):
        code, _, err = ctrt("bench", small_bundle, "--baselines", *given)
        assert code == 2 and "--checkpoint" in err
        assert ("none of those given" in err) == bool(given)


def test_a_model_that_is_not_ready_in_time_is_left_out(small_bundle):
    results = benchmark([small_bundle] * 2, gpu=False, ready_within=0)
    assert not results.rows
    assert ["not ready" in failure.reason for failure in results.failures] == [True] * 2


def test_a_script_needs_no_main_guard(small_bundle, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from colonformer_trt import benchmark\nprint('started')\n"
        f"print(benchmark({str(small_bundle)!r}, seconds=0.01, frame='64', gpu=False).passed)"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "started\nTrue\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give a model"),
        (("nowhere",), "no model at"),
        (("XXS", "--paced", 0), "--paced must be above 0"),
        (("XXS", "--seconds", "nan"), "--seconds must be above 0"),
        (("XXS", "--jobs", 0), "--jobs must be above 0"),
        (("XXS", "--batch", "1;2"), "batch sizes"),
        (("XXS", "--frame", "99999x99999"), "megapixels"),
        (("XXS", "--json", "notes.txt"), "must end with .json"),
        (("XXS", "--data", "nowhere"), "does not exist"),
        (("--suite", ROOT / "pyproject.toml"), "Unknown key build-system. Choose from models"),
        (("--suite", ROOT / "benchmarks" / "gpu.toml", "--cpu"), "for a CUDA device"),
    ],
)
def test_bad_usage_is_refused(ctrt, arguments, message):
    code, _, err = ctrt("bench", *arguments)
    assert code == 2 and message in err


def test_images_without_masks_serve_as_frames(data):
    inputs = find_inputs(data / "images")
    assert (len(inputs.pictures), inputs.datasets) == (3, [])


@pytest.mark.skipif(bool(current_gpu()), reason="needs a machine with no GPU")
def test_the_gpu_check_without_a_gpu_writes_nothing(tmp_path):
    command = sys.executable, ROOT / "benchmarks" / "gpu_check.py", "--out", tmp_path / "gpu.json"
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "needs a CUDA device" in done.stderr


@pytest.mark.slow
def test_a_suite_is_exported_and_agrees_with_its_baselines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads crawl on a busy machine
    (suite := tmp_path / "suite.toml").write_text(
        'device = "cpu"\nseconds = 0.05\n[[models]]\nvariants = ["XS"]\nsize = 64\npytorch = true\n'
        'batches = [2]\nframe = "320x240"\npixel_format = "uyvy"\nbaselines = ["eager", "stock"]'
    )
    results = benchmark(suite=suite, jobs=2, profile=True)
    assert results.failures == []
    bundle, checkpoint, eager, stock = results.rows
    assert (checkpoint.route, eager.route) == ("checkpoint", "eager")
    assert [each.same_masks for each in results.comparisons] == [True] * 4
    assert {row.marked_frames for row in results.rows} == {8}  # though the weights are untrained
    assert bundle.nodes < stock.nodes and bundle.host_bytes < eager.host_bytes
    assert bundle.frames_per_second == pytest.approx(2000 / bundle.network.mean)
    assert any("conv" in layer.name for layer in checkpoint.layers)


@pytest.mark.slow
def test_the_stock_fp16_export_builds(small_bundle, small_checkpoint, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    stock = cases_of([small_bundle], ("stock",), [small_checkpoint])[1]
    folder = tmp_path / "stock"
    export_case(replace(stock, precision="fp16", folder=folder), find_inputs(None))
    build_engine(folder / GRAPH, folder / ENGINE, choose_target("sm86"))
    assert (folder / GRAPH).stat().st_size < 0.7 * (small_bundle / GRAPH).stat().st_size
    assert (folder / ENGINE).stat().st_size > 1e6


@pytest.mark.slow
def test_whole_commands_can_be_timed(small_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(time_commands, "REPEATS", 1)
    images = write_pictures(find_inputs(None).pictures, tmp_path / "images", 3)
    times = time_commands.predict_times(small_bundle, images, tmp_path)
    assert len(list((tmp_path / "predictions" / "masks").iterdir())) == 3
    assert (
        min(
            *times.values(),
            time_commands.help_seconds("bench"),
            time_commands.first_mask(small_bundle),
        )
        > 0
    )


@pytest.mark.slow
def test_growth_is_measured_for_each_command(tmp_path):
    growth = measure_growth(tmp_path / "growth.json", images=6, minutes=0.01)
    assert len(growth_table(growth).rows) == 6 and (tmp_path / "growth.json").exists()
    assert all(cost.peak_bytes > 10**7 for costs in growth.costs.values() for cost in costs)
