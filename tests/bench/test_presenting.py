import subprocess
import sys

import msgspec
import pytest

from colonformer_trt import CtrtError
from colonformer_trt.bench.cases import Suite
from colonformer_trt.bench.report import write_report
from colonformer_trt.bench.results import Failure, Layer
from colonformer_trt.bench.tables import part_of, remarks, result_tables
from colonformer_trt.core.files import write_json
from colonformer_trt.core.options import read_toml
from colonformer_trt.export.profile import Profile
from gpu_check import Step, run_steps, run_tests
from records import GpuCheck, TrainingTimes
from tests.bench.rows import MACHINE, UYVY, gain, results, row
from tests.support import ROOT
from write_figures import BEGIN, END, with_figures

BENCHMARKS = ROOT / "benchmarks"
SCRIPTS = [each for each in sorted(BENCHMARKS.glob("*.py")) if "__main__" in each.read_text()]
HALF = {"on_gpu": True, "precision": "fp16", "frame": UYVY}


def test_the_docs_hold_the_figures_in_the_results():
    page = (BENCHMARKS / "README.md").read_text(encoding="utf-8")
    assert page == with_figures(page, BENCHMARKS / "results"), "run benchmarks/write_figures.py"


@pytest.mark.parametrize("path", sorted(BENCHMARKS.glob("*.toml")), ids=lambda path: path.name)
def test_every_suite_is_valid(path):
    for models in read_toml(path, Suite).models:
        assert Profile.load(**models.export_options).frame == models.frame


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.name)
def test_every_script_starts(path, tmp_path):
    done = subprocess.run([sys.executable, path, "--help"], capture_output=True, cwd=tmp_path)
    assert done.stdout.startswith(b"Usage: "), done.stderr


def test_figures_follow_the_results_and_leave_the_rest_of_the_page(tmp_path):
    empty = with_figures(f"Above\n{BEGIN}\nstale\n{END}\nBelow\n", tmp_path)
    assert empty.startswith("Above\n") and empty.endswith(f"{END}\nBelow\n")
    assert "stale" not in empty and "Not measured" in empty
    rows = [row("ours|1"), row("stock", route="stock")]
    write_json(tmp_path / "cpu.json", results(rows, [gain("ours|1", "stock", 1.37)]))
    write_json(tmp_path / "gpu.json", GpuCheck("check", MACHINE, training=TrainingTimes(10, 25)))
    page = with_figures(empty, tmp_path)
    assert "| 1.37× |" in page and "10.0 ms, against 25.0" in page
    assert r"| ours\|1 |" in page and "Some CPU" in page and "`ctrt-bench made-up`" in page


@pytest.mark.parametrize(("int8_ms", "said"), [(11, True), (9.8, True), (8, False)])
def test_it_says_when_int8_does_not_pay(int8_ms, said):
    rows = [row("half", 10, **HALF), row("eight", int8_ms, **HALF | {"precision": "int8"})]
    rows.append(row("other", 1, architecture="XS", **HALF))
    assert any("INT8 is no faster" in line for line in remarks(results(rows))) == said


def test_doubtful_figures_are_called_out():
    rows = [row("blind", marked_frames=0), row("stock", route="stock")]
    doubtful = results(rows, [gain("blind", "stock", 2, same=False)])
    assert "DIFFERENT masks" in remarks(doubtful)[0] and "marks nothing" in remarks(doubtful)[1]
    assert not doubtful.passed
    assert results(rows, failures=[Failure("engine", "no TensorRT", skipped=True)]).passed
    assert not results(rows, failures=[Failure("engine", "wrong", skipped=False)]).passed


def test_dice_is_set_against_fp32_of_the_same_weights():
    rows = [
        row("half", precision="fp16", dice={"set": 0.875}),
        row("full", dice={"set": 0.9}),
        row("stranger", precision="fp16", weights_sha256="b", dice={"set": 0.5}),
    ]
    (table,) = (each for each in result_tables(results(rows)) if each.title == "Accuracy")
    assert [cells[-1] for cells in table.rows] == ["-0.0250", "+0.0000", "–"]


def test_the_report_has_its_plots_and_keeps_names_as_text(tmp_path):
    layers = Layer("decoder.top/Conv", "Conv", 3, 1), Layer("Reorder", "Reorder", 1, 2)
    rows = [row("<b>$x", dice={"set": 0.9}, layers=layers), row("b", dice={"set": 1})]
    write_report(results(rows[:1]), tmp_path / "alone.html")
    assert (tmp_path / "alone.html").read_text(encoding="utf-8").count("data:image/svg") == 1
    write_report(results(rows), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/svg") == 3 and "75.0%" in page
    assert page.index("The fastest is") < page.index("<img") < page.index("<table")
    assert "&lt;b&gt;$x" in page and "<b>" not in page


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("encoder.stages.2.blocks.11.attention.query/MatMul", "encoder.stages.2.attention"),
        ("encoder.stages.0.embed/Conv:0_nchwc", "encoder.stages.0"),
        ("refiners.1.axial.height_pass/Conv", "refiners.1.axial"),
        ("ReorderInput_token_3", "other"),
    ],
)
def test_layers_are_grouped_by_part(name, part):
    assert part_of(Layer(name, "", 1, 1)) == part


def test_the_gpu_check_carries_on_and_writes_after_every_step(tmp_path):
    out, seen = tmp_path / "gpu.json", {}

    def broken(seconds):
        seen["allowed"] = seconds
        raise CtrtError("no luck")

    def training(seconds):
        seen["file"] = msgspec.json.decode(out.read_bytes(), type=GpuCheck)
        return TrainingTimes(1, 2), True

    check = run_steps({"suite": Step(broken, 0), "training": Step(training, 60)}, out, "", 100)
    assert seen["allowed"] <= 40 and seen["file"].steps["suite"].error == "no luck"
    assert [step.passed for step in check.steps.values()] == [False, True]
    assert msgspec.json.decode(out.read_bytes(), type=GpuCheck) == check


def test_the_gpu_check_counts_only_gpu_tests(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    bodies = {"good": "pass", "bad": "assert 1 == 2", "idle": "pytest.skip('no TensorRT')"}
    tests = [f"@pytest.mark.gpu\ndef test_{name}(): {body}" for name, body in bodies.items()]
    (folder := tmp_path / "tests").mkdir()
    (folder / "test_other.py").write_text("import a_library_that_is_missing")
    (folder / "test_x.py").write_text("\n".join(["import pytest", *tests, "def test_cpu(): 0"]))
    (tmp_path / "pytest.ini").touch()
    counts, passed = run_tests(tmp_path, 600)
    assert (counts.passed, list(counts.failed), passed) == (1, ["tests.test_x::test_bad"], False)
    assert "no TensorRT" in counts.skipped["tests.test_x::test_idle"]
