import json
import shutil

import onnx
import pytest
from msgspec.structs import replace

from colonformer_trt import InputError, Segmenter
from colonformer_trt.core.bundle import ENGINE, GRAPH, MANIFEST, Bundle
from colonformer_trt.core.errors import CtrtWarning
from colonformer_trt.core.variants import Architecture
from colonformer_trt.engine import targets
from colonformer_trt.engine.cuda import current_gpu
from colonformer_trt.engine.library import installed_libraries
from colonformer_trt.export import build as building
from colonformer_trt.export import pipeline
from colonformer_trt.export.weights import find_weights
from colonformer_trt.model import checkpoint
from tests.bundles import gate_run
from tests.models import formula_checkpoint

needs_rtx = pytest.mark.skipif(
    "tensorrt_rtx" not in installed_libraries() or bool(current_gpu()),
    reason="builds with TensorRT-RTX and no GPU",
)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bundle(small_bundle, tmp_path):
    return shutil.copytree(small_bundle, tmp_path / "bundle")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_graph_is_plain_onnx(small_bundle):
    model = onnx.load(small_bundle / GRAPH)
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 19)]
    assert model.ir_version == 10
    assert [each.name for each in model.graph.output] == [
        "mask",
        "logits",
        "score",
        "area",
        "thumbnail",
    ]
    assert b"/colonformer_trt/" not in b"".join(
        node.SerializeToString() for node in model.graph.node
    )


@needs_rtx
def test_with_no_weights_the_bundle_is_built_and_marked_untrained(ctrt, tmp_path):
    code, out, _ = ctrt("export", "--variant", "xxs", "--encoder", "pvt", "--fp16", "--size", 64)
    assert code == 0
    path = tmp_path / "bundles" / "XXS-pvt-fp16-64x64-untrained"
    manifest = Bundle.open(path).manifest
    assert not manifest.weights.trained
    assert manifest.engine.targets[:3] == (80, 86, 89)
    assert (path / ENGINE).stat().st_size > manifest.cost.parameters
    assert all(each.name.startswith("untrained_") for each in onnx.load(path / GRAPH).graph.output)
    for expected in ("UNTRAINED", "parameters", "after rewriting", "CPU simulation", "ctrt-bench"):
        assert expected in out
    with pytest.raises(InputError, match="untrained"):
        Segmenter(path)
    assert ctrt("info", path).code == 0
    with pytest.warns(CtrtWarning, match="it runs on the CPU"):
        assert "ONNX Runtime" in Segmenter(path, timing_only=True).description


def test_with_no_tensorrt_the_bundle_is_still_written(ctrt, small_checkpoint, monkeypatch):
    monkeypatch.setattr(targets, "installed_libraries", list)
    code, out, _ = ctrt("export", "--checkpoint", small_checkpoint, "--out", "my bundle")
    assert code == 0
    assert "TensorRT is not installed" in out
    assert "ctrt-build 'my bundle'" in out
    assert Bundle.open("my bundle").manifest.checks[0].passed
    assert ctrt("build", "my bundle").code == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--variant M", "XXS, XS, S, L, XL, XXL"),
        ("--variant XXS --size 350", "multiple of 32"),
        ("--variant D --size 352", "multiple of 14"),
        ("--variant D --encoder mit", "Variant D cannot have the encoder mit"),
        ("--profile orin", "jetson-orin, jetson-thor, rtx-workstation"),
        ("--variant XXS --size 4096", "2048"),
        ("--variant XXS --size big", "352 or 1920x1080"),
        ("--fp16 --int8", "Choose one"),
        ("--variant XXS --batch 0", "from 1 to 64"),
        ("--variant XXS --threshold 1", "between 0 and 1"),
        ("--target 4090", "such as sm86"),
        ("--target sm35", "No engine can be built here for sm35"),
        ("--target sm75", "No engine can be built here for sm75"),
        ("--target sm86 --no-engine", "Drop it"),
        ("--checkpoint absent.pth", "no model at absent.pth"),
        ("--variant XXS --pixel-format uyvy", "need --frame"),
        ("--variant XXS --frame 1919x1080 --pixel-format uyvy", "even width"),
        ("--variant XXS --frame 1920x1080 --color bt709-full", "uyvy, yuyv, nv12"),
        ("--variant XXS --interlaced", "--interlaced need --frame"),
        ("--variant XXS --frame 721x486 --pixel-format v210", "even width,"),
        ("--variant XXS --frame 720x487 --pixel-format p010", "even width and height"),
        ("--variant XXS --frame 720x486 --interlaced --crop 0,1,720,1", "at least two rows"),
        ("--variant XXS --frame 1920x1080 --crop 1000,0,1000,1080", "does not lie inside"),
        ("--variant XXS --frame 10000x10000", "64 megapixels"),
        ("--decoder mlp --refinement ra-ra", "no refinement"),
    ],
)
def test_bad_options_say_what_is_allowed(ctrt, arguments, cause, tmp_path):
    code, _, err = ctrt("export", *arguments.split())
    assert code == 2
    assert cause in err
    assert not list(tmp_path.iterdir())


def test_a_version_1_checkpoints_origin_stays_out_of_the_bundle(ctrt, tmp_path, monkeypatch):
    start = formula_checkpoint()
    info = replace(start.info, origin="20 epochs on 40 images of SURNAME_1961 with seed 0")
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 1)
    checkpoint.save_checkpoint("old", start.network, info)
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 2)
    assert "SURNAME" in ctrt("info", "old").out
    assert ctrt("export", "--checkpoint", "old", "--no-engine", "--out", "new").code == 0
    assert not any(b"SURNAME" in each for each in contents(tmp_path / "new").values())


def test_a_variant_that_is_not_the_checkpoints_is_refused(ctrt, small_checkpoint):
    code, _, err = ctrt("export", "--variant", "L", "--checkpoint", small_checkpoint)
    assert (code, "holds variant XXS, not L" in err) == (2, True)


def test_a_finished_run_comes_before_packaged_weights(small_checkpoint, tmp_path):
    run = tmp_path / "runs" / "XXS"
    run.mkdir(parents=True)
    assert "packaged" in find_weights(None, variant="XXS").found_as
    shutil.copy(small_checkpoint, run / "model.safetensors")
    assert find_weights(None, variant="XXS").checkpoint.info.origin == "formula"


def test_weights_of_another_architecture_are_not_picked_up():
    info = find_weights(None, variant="XXS", decoder="mlp").checkpoint.info
    assert (info.architecture, info.trained) == (Architecture("XXS", "mit", "mlp", "none"), False)


@pytest.mark.parametrize("names", [["notes.txt"], [GRAPH], [GRAPH, MANIFEST]])
def test_someone_elses_files_are_never_replaced(ctrt, small_checkpoint, names, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in names:
        (out / name).write_bytes(b"mine")
    assert ctrt("export", "--checkpoint", small_checkpoint, "--out", out).code == 2
    assert contents(out) == dict.fromkeys(names, b"mine")


@pytest.mark.parametrize("passed", [True, False])
def test_a_gates_evidence_is_replaced_only_with_overwrite(ctrt, small_checkpoint, bundle, passed):
    Bundle.open(bundle).record(gate_run(passed))
    (report := bundle.with_name(f"{bundle.name}.gate.html")).write_text("PASSED")
    before = contents(bundle)
    arguments = "export", "--checkpoint", small_checkpoint, "--no-engine", "--out", bundle
    code, _, err = ctrt(*arguments)
    assert (code, "--overwrite" in err, contents(bundle), report.exists()) == (
        2,
        True,
        before,
        True,
    )
    if passed:
        assert (ctrt(*arguments, "--overwrite").code, report.exists()) == (0, False)


def test_untrained_weights_never_replace_a_trained_bundle(ctrt, bundle):
    code, _, err = ctrt("export", "--variant", "XXS", "--encoder", "pvt", "--out", bundle)
    assert (code, "holds a trained model" in err) == (2, True)


def test_a_full_disk_leaves_the_last_bundle_intact(ctrt, small_checkpoint, bundle, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    before = contents(bundle)
    monkeypatch.setattr(pipeline, "sha256", fail)
    code, _, err = ctrt("export", "--checkpoint", small_checkpoint, "--out", bundle)
    assert (code, "No space left" in err) == (2, True)
    assert contents(bundle) == before
    assert list(bundle.parent.iterdir()) == [bundle]


@needs_rtx
def test_build_adds_an_engine_mends_a_damaged_one_and_keeps_it_on_failure(
    ctrt, bundle, monkeypatch
):
    assert ctrt("build", bundle, "--target", "SM_86").code == 0
    (bundle / ENGINE).write_bytes(b"cut")
    assert "Run: ctrt-build" in ctrt("info", bundle).err
    assert ctrt("build", bundle, "--target", "sm89").code == 0
    assert Bundle.open(bundle).manifest.engine.targets == (89,)

    def interrupt(graph, engine, target):
        engine.write_bytes(b"half an engine")
        raise KeyboardInterrupt

    before = contents(bundle)
    monkeypatch.setattr(building, "build_engine", interrupt)
    assert ctrt("build", bundle).code == 130
    assert contents(bundle) == before


def test_info_describes_bundles_checkpoints_and_the_machine(ctrt, small_bundle, small_checkpoint):
    assert "FP32 graph against PyTorch" in ctrt("info", small_bundle).out
    assert "ColonFormer-XXS, 5,6" in ctrt("info", small_checkpoint, "--json", "facts.json").out
    with open("facts.json") as file:  # noqa: PTH123
        assert json.load(file)["weights"]["size"] == {"width": 96, "height": 64}
    assert "Engines" in ctrt("info").out


def test_info_writes_json_over_no_other_kind_of_file(ctrt, small_bundle, tmp_path):
    bundle = shutil.copytree(small_bundle, tmp_path / "bundle")
    before = contents(bundle)
    for name in ("manifest.json", "model.onnx"):
        assert ctrt("info", bundle, "--json", bundle / name).code == 2
    assert contents(bundle) == before


def test_a_place_that_cannot_be_written_is_refused_before_the_work(ctrt, small_checkpoint):
    done = ctrt("export", "--checkpoint", small_checkpoint, "--out", small_checkpoint / "bundle")
    assert done.code == 2 and "Cannot write" in done.err and "Running" not in done.err


def test_a_runs_folder_is_answered_with_its_checkpoint(ctrt, tmp_path):
    (tmp_path / "model.safetensors").touch()
    for command in (["info"], ["export", "--no-engine", "--checkpoint"]):
        assert f"Give its checkpoint: {tmp_path}/model.safetensors" in ctrt(*command, tmp_path).err
