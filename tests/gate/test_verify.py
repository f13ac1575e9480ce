"""What the gate measures, records and refuses, on toy bundles."""

import json
import shutil
import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from colonformer_trt import CheckFailed, Segmenter
from colonformer_trt.core.bundle import ENGINE, GRAPH, KNOWN_LOGITS, MANIFEST, Bundle
from colonformer_trt.core.files import sha256
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import EngineInfo, barring_checks
from colonformer_trt.data.images import write_image
from colonformer_trt.evaluation.gate import compare, models
from colonformer_trt.evaluation.gate.frames import GateData
from colonformer_trt.evaluation.gate.limits import GateLimits
from colonformer_trt.evaluation.gate.verify import verify
from colonformer_trt.export.gate import diagnose
from colonformer_trt.runtime import loader
from colonformer_trt.runtime.known_answer import run_known_answer
from colonformer_trt.runtime.onnx_backend import OnnxBackend
from tests.bundles import reseal, spoil_output
from tests.gate import toy
from tests.gate.toy import LARGE, SMALL, scene, toy_bundle, write_set
from tests.support import ROOT


def failed_gates(manifest):
    return barring_checks(manifest.checks)


@pytest.fixture
def reference(tmp_path):
    return toy_bundle(tmp_path / "reference", "logits = Add(plain, zero)")


@pytest.fixture
def good(tmp_path):
    return toy_bundle(tmp_path / "good")


@pytest.fixture
def lossy(tmp_path):
    return toy_bundle(tmp_path / "lossy", toy.DROPS_SMALL, precision="int8")


@pytest.fixture
def data(tmp_path):
    return write_set(tmp_path / "data", {"large": [LARGE], "both": [LARGE, SMALL], "none": []})


def write_video(path, pictures):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, (toy.SIDE, toy.SIDE))
    for picture in pictures:
        writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def test_a_lost_small_polyp_fails_though_the_masks_agree(ctrt, lossy, reference, data, tmp_path):
    results = tmp_path / "results.json"
    code, out, _ = ctrt(
        "verify", lossy, "--reference", reference, "--data", data, "--json", results
    )
    found = json.loads(results.read_text())
    assert (code, found["breaches"]) == (1, ["lesions_lost"])
    assert found["check"]["measured"]["worst_agreement"] > 0.99
    assert found["worst_frames"][0]["name"] == "images/both.png"
    assert "Lesions lost: 1 (at most 0)" in out


def test_an_overflow_that_plain_onnx_runtime_hides_fails(reference, data, tmp_path):
    bundle = toy_bundle(tmp_path / "half", toy.OVERFLOWS, precision="fp16")
    assert np.isfinite(np.fromfile(bundle / KNOWN_LOGITS, "<f4")).all()  # from plain ONNX Runtime
    result = verify(bundle, reference, data)
    assert result.check.measured["non_finite_frames"] == 3
    assert Bundle.open(bundle).manifest.checks == (result.check,)


def test_an_added_lesion_fails(good, lossy, data):
    assert verify(good, lossy, data).check.measured["lesions_added"] == 1


def test_dice_is_judged_by_set_and_for_small_polyps(lossy, reference, tmp_path):
    sets, many = tmp_path / "sets", {str(number): [LARGE] for number in range(4)}
    write_set(sets / "easy", many | {"none": []}, masks=True)
    write_set(sets / "hard", {"large": [LARGE], "small": [SMALL]}, masks=True)
    result = verify(lossy, reference, sets)
    easy, hard, small = result.dice.sets["easy"], result.dice.sets["hard"], result.dice.small
    assert (easy.images, easy.loss, hard.images, small.images, small.bundle) == (4, 0, 2, 1, 0)
    assert small.reference > 0.9
    assert result.check.measured["dice_loss"] == pytest.approx(small.reference / 2)
    assert {"dice_loss", "small_dice_loss"} <= set(result.breaches)


def test_a_looser_dice_loss_holds_against_the_checkpoint_too(lossy, reference, tmp_path):
    data = write_set(tmp_path / "set", {"large": [LARGE], "small": [SMALL]}, masks=True)
    assert "checkpoint_dice_loss" in verify(lossy, reference, data).breaches
    looser = verify(lossy, reference, data, limits=GateLimits(dice_loss=0.6))
    assert not {"dice_loss", "checkpoint_dice_loss"} & set(looser.breaches)


def test_a_wrong_mask_fails_though_the_logits_are_right(reference, data, tmp_path):
    body = f"{toy.HEALTHY}\n{toy.DROPS_SMALL.replace('logits', 'opened')}"
    bundle = toy_bundle(tmp_path / "bad", body, mask_from="opened")
    assert verify(bundle, reference, data).breaches == ["stray_pixels"]


@pytest.mark.parametrize(
    ("output", "breach"),
    [("score", "score_error"), ("area", "stray_pixels"), ("thumbnail", "thumbnail_error")],
)
def test_a_wrong_score_or_area_fails_and_bars(good, reference, data, output, breach):
    result = verify(spoil_output(good, output), reference, data)
    assert (result.breaches, result.check.bars_use) == ([breach], True)


def test_every_batch_slot_is_checked_and_padding_is_not(reference, data, tmp_path):
    result = verify(toy_bundle(tmp_path / "two", batch=2), reference, data)
    assert (result.passed, result.check.frames) == (True, 3)
    result = verify(toy_bundle(tmp_path / "bad", toy.COPIES_FIRST_SLOT, batch=2), reference, data)
    assert result.check.measured["lesions_added"] == 1
    assert "same frame and batch" in diagnose(result, reference).caveats[-1]


def test_a_capture_is_cropped_as_the_device_crops_it(reference, tmp_path):
    frame = FrameFormat(Size(320, 256), "bgr", crop=Box(64, 0, 256, 256))
    for kind, pixels in zip(("images", "masks"), scene(LARGE, SMALL), strict=True):
        write_image(tmp_path / "data" / kind / "a.png", np.hstack([pixels[:, :64] * False, pixels]))
    result = verify(toy_bundle(tmp_path / "cropped", frame=frame), reference, tmp_path / "data")
    assert result.passed
    assert result.dice.sets["data"].bundle > 0.99
    assert any("conversion counts" in text for text in result.caveats)


def test_no_lesion_is_no_pass_unless_the_profile_says_so(ctrt, good, reference, tmp_path):
    options = good, "--reference", reference, "--data", write_set(tmp_path / "clean", {"a": []})
    code, out, err = ctrt("verify", *options)
    manifest = Bundle.open(good).manifest
    assert (code, manifest.checks[-1].passed, failed_gates(manifest)) == (1, False, [])
    assert "INCONCLUSIVE" in out
    assert "show polyps" in err
    (profile := tmp_path / "clean.toml").write_bytes(b"\xef\xbb\xbf[gate]\r\nlesion_frames = 0\r\n")
    code, out, _ = ctrt("verify", *options, "--profile", profile)
    assert code == 0
    assert "saw no lesion" in out
    assert "looser than the defaults: lesion_frames" in out


def test_limits_come_from_the_call_then_the_bundle_then_the_precision(lossy, reference, data):
    reseal(lossy, gate_limits={"lesions_lost": 1.0})
    assert verify(lossy, reference, data).passed
    result = verify(lossy, reference, data, limits=GateLimits(mean_agreement=0.9999))
    assert result.breaches == ["mean_agreement"]
    assert result.check.limits["dice_loss"] == 0.003


def test_a_failure_stays_recorded_until_the_same_run_passes(lossy, reference, data):
    check = verify(lossy, reference, data).check
    assert check.data_sha256 == GateData(data).sha256()
    assert check.reference_sha256 == sha256(reference / GRAPH)
    assert verify(lossy, reference, data / "images" / "large.png").passed
    assert failed_gates(Bundle.open(lossy).manifest) == [check]
    with pytest.raises(CheckFailed, match="failed the parity gate"):
        Segmenter(lossy)
    verify(lossy, reference, data, limits=GateLimits(lesions_lost=1))
    assert [check.passed for check in Bundle.open(lossy).manifest.checks] == [False, True, True]
    assert Segmenter(lossy).bundle.manifest.checks[0] == check


def test_a_bundle_holds_no_name_of_the_users(ctrt, lossy, reference, tmp_path):
    (folder := tmp_path / "SURNAME_1961").mkdir()
    video = write_video(folder / "SURNAME.avi", [scene(LARGE, SMALL)[0]])
    write_set(folder / "SURNAME_stills", {"SURNAME": [LARGE]}, masks=True)
    named = shutil.copytree(reference, tmp_path / "SURNAME_reference")
    for data in (video, folder / "SURNAME_stills"):
        ctrt("verify", lossy, "--reference", named, "--data", data)
    assert [check.data for check in Bundle.open(lossy).manifest.checks] == ["1 video", "1 image"]
    assert not any(b"SURNAME" in file.read_bytes() for file in lossy.iterdir())


def test_a_pass_on_other_frames_does_not_hide_the_bar(ctrt, lossy, reference, data, tmp_path):
    verify(lossy, reference, data)
    easy = write_set(tmp_path / "easy", {"large": [LARGE]})
    done = ctrt("verify", lossy, "--reference", reference, "--data", easy)
    assert (done.code, "PASSED" in done.out) == (1, True)
    assert "failed the parity gate on 3 images" in done.err


def test_a_second_data_option_is_not_dropped(ctrt, good, reference, data):
    done = ctrt("verify", good, "--reference", reference, "--data", data, f"--data={data}")
    assert done.code == 2 and "Give --data only once" in done.err


def test_the_wrong_reference_does_not_condemn_a_bundle(lossy, reference, data):
    reseal(reference, checkpoint_sha256="d" * 64)
    result = verify(lossy, reference, data)
    assert not result.passed
    assert any("not from the checkpoint" in text for text in result.caveats)
    assert failed_gates(result.bundle.manifest) == []


def test_only_an_engine_that_ran_is_credited(lossy, reference, data, monkeypatch):
    class Engine(OnnxBackend):
        name = "tensorrt"

        def __init__(self, bundle):
            super().__init__(reference / GRAPH, bundle.manifest.contract)

    (lossy / ENGINE).write_bytes(b"plan")
    reseal(lossy, engine=EngineInfo("tensorrt", "11.0", (86,), None))
    monkeypatch.setattr(loader, "current_gpu", lambda: True)
    monkeypatch.setattr(models, "TensorRTBackend", Engine)
    verify(lossy, reference, data, backend="onnxruntime")
    simulated, engine = verify(lossy, reference, data).bundle.manifest.checks
    assert (simulated.simulated, simulated.engine_sha256, simulated.passed) == (True, None, False)
    assert (engine.simulated, engine.passed) == (False, True)
    assert engine.engine_sha256 == sha256(lossy / ENGINE)


def test_a_bundle_that_changes_meanwhile_is_not_overwritten(good, reference, data, monkeypatch):
    def build_meanwhile(*arguments):
        (good / ENGINE).write_bytes(b"plan")
        reseal(good, engine=EngineInfo("tensorrt", "10.3.0", (87,), None))
        return run_known_answer(*arguments)

    monkeypatch.setattr(compare, "run_known_answer", build_meanwhile)
    with pytest.raises(ValueError, match="changed while the gate ran"):
        verify(good, reference, data)
    assert ENGINE in Bundle.open(good).manifest.files


def test_the_data_hash_follows_contents_not_places(tmp_path):
    first = write_set(tmp_path / "first", {"a": [LARGE], "b": [SMALL]}, masks=True)
    second = shutil.copytree(first, tmp_path / "second")
    assert GateData(first).sha256() == GateData(second).sha256() != GateData(first, 2).sha256()
    write_image(second / "masks" / "b.png", scene()[1])
    assert GateData(first).sha256() != GateData(second).sha256()


def test_every_frame_of_a_video_is_checked(lossy, reference, tmp_path):
    pictures = [scene(LARGE, *[SMALL] * (number == 13))[0] for number in range(20)]
    (folder := tmp_path / "videos").mkdir()
    video = write_video(folder / "case.avi", pictures)
    for source in (video, folder):
        result = verify(lossy, reference, source)
        assert (result.check.frames, result.breaches) == (20, ["lesions_lost"])
        assert result.worst[0].name == "case.avi, frame 13 at 00:01.3"
    assert verify(lossy, reference, video, every=5).check.frames == 4


@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_a_video_that_is_cut_short_is_no_pass(ctrt, good, reference, tmp_path, filler):
    video = write_video(tmp_path / "case.avi", [scene(LARGE)[0]] * 40)
    lost = video.stat().st_size // 3
    video.write_bytes(video.read_bytes()[:-lost] + filler * lost)
    code, out, _ = ctrt("verify", good, "--reference", reference, "--data", video)
    assert code == 1 and "INCONCLUSIVE" in out and "cut short" in out
    (check,) = Bundle.open(good).manifest.checks
    assert (check.passed, check.bars_use, check.measured["damaged_videos"]) == (False, False, 1)


def test_memory_does_not_grow_with_the_data(good, reference, tmp_path):
    def peak(frames):
        video = write_video(tmp_path / f"{frames}.avi", [scene(LARGE)[0]] * frames)
        tracemalloc.start()
        verify(good, reference, video)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(100) < 1.2 * peak(20)


def test_the_report_holds_the_evidence_and_names_stay_text(ctrt, lossy, reference, tmp_path):
    data = write_set(tmp_path / "<i>set", {"<b>x": [LARGE, SMALL], "y": [LARGE]}, masks=True)
    before, report = (lossy / MANIFEST).read_bytes(), tmp_path / "gate.html"
    ctrt(
        "verify", lossy, "--reference", reference, "--data", data, "--report", report, "--no-record"
    )
    page = report.read_text()
    assert (lossy / MANIFEST).read_bytes() == before
    assert "FAILED: a CPU simulation of the INT8 graph" in page
    assert page.count("data:image/jpeg") == 2 * 4
    assert page.index("&lt;b&gt;x.png") < page.index("images/y.png")
    assert "<b>" not in page
    assert "<i>set" not in page
    for digest in ("c" * 64, sha256(lossy / GRAPH), GateData(data).sha256()):
        assert digest in page


def test_a_bundle_as_reference_needs_no_torch(lossy, reference, data, tmp_path):
    program = (
        "import sys; sys.modules['torch'] = None; import colonformer_trt.cli.verify as v; v.main()"
    )
    options = (
        "--reference",
        reference,
        "--data",
        data,
        "--diagnose",
        "--report",
        tmp_path / "r.html",
    )
    command = [sys.executable, "-c", program, lossy, *options]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 1
    assert "were compared with" in done.stdout, done.stderr


def test_bad_input_is_refused_and_nothing_is_recorded(ctrt, good, reference, data, tmp_path):
    def refusal(*options, bundle=good, code=2):
        given = {"--reference": reference, "--data": data} | dict([options] if options else [])
        outcome = ctrt("verify", bundle, *(word for pair in given.items() for word in pair))
        assert outcome.code == code, outcome.err
        return outcome.err

    assert "could not fail" in refusal("--reference", good)
    assert "no model at" in refusal("--reference", tmp_path / "absent")
    assert "not a bundle" in refusal(bundle=data)
    assert "does not exist" in refusal("--data", tmp_path / "absent")
    assert "no image or video" in refusal("--data", good / GRAPH)
    assert "at least 1" in refusal("--every", 0)
    assert "Unknown backend" in refusal("--backend", "torch")
    assert "would replace a manifest" in refusal("--json", good / MANIFEST)
    (profile := tmp_path / "profile.toml").write_text("[gate]\nmean_agrement = 0.9")
    assert "mean_agrement" in refusal("--profile", profile)

    partly = write_set(tmp_path / "partly", {"a": [LARGE], "b": []}, masks=True)
    (partly / "masks" / "b.png").unlink()
    assert "no mask for b.png" in refusal("--data", partly)
    (partly / "images" / "b.png").write_bytes(b"\x89PNG")
    assert "b.png" in refusal("--data", partly / "images")

    manifest = Bundle.open(reference).manifest
    reseal(reference, contract=replace(manifest.contract, network_size=Size(32, 32)))
    assert "same size" in refusal()
    np.ones(32 * 32, "<f4").tofile(reference / KNOWN_LOGITS)
    reseal(reference, contract=manifest.contract)
    assert "its own known-answer test" in refusal(code=1)
    reseal(reference, weights=replace(manifest.weights, trained=False))
    assert "untrained" in refusal()
    assert "untrained" in refusal("--reference", good, bundle=reference)
    assert Bundle.open(good).manifest.checks == ()
