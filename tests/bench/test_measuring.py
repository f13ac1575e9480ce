import os
import select
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from colonformer_trt import CtrtError, InputError
from colonformer_trt.bench.baselines import Processing
from colonformer_trt.bench.measure import run_paced, summarise
from colonformer_trt.bench.run import compare
from colonformer_trt.bench.worker import Crashed, Worker, peak_memory
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.data.pixels import encode_frame
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.model.deploy.frames import Postprocess, Preprocess
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.result import Result
from gpu_check import within
from tests.bench.rows import row

SCALED = {"mean": (0.4, 0.5, 0.6), "std": (0.5, 0.6, 0.7)}
INFO = WeightsInfo(Architecture("XXS"), "none", "none", Size(96, 64), **SCALED)


def test_percentiles_are_samples():
    many, few = summarise([float(n) for n in range(200, 0, -1)]), summarise([1.0, 2.0, 9.0])
    assert (many.p50, many.p99, many.worst, many.samples) == (100.5, 198, 200, 200)
    assert (few.p50, few.p99, few.mean) == (2, 9, 4)


@pytest.mark.parametrize(
    ("costs", "late", "dropped", "worst"),
    [
        ([0.05] * 10, 0, 0, 50),
        ([0.05, 0.32] + [0.01] * 8, 1, 2, 320),  # frames 2 and 3 are stale when 1 is done
        ([0.13, 0.09] + [0.01] * 8, 2, 0, 130),  # the wait behind a late frame counts
        ([2.0], 1, 9, 2000),
    ],
)
def test_pacing_counts_late_and_dropped_frames(costs, late, dropped, worst):
    now, remaining = [5.0], iter(costs)

    def sleep(seconds):
        now[0] += seconds

    paced = run_paced(lambda: sleep(next(remaining)), 10, 10, lambda: now[0], sleep)
    assert (paced.late, paced.dropped, paced.latency.samples) == (late, dropped, 10 - dropped)
    assert paced.latency.worst == pytest.approx(worst)


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("crop", [None, Box(31, 9, 250, 220)])
@pytest.mark.parametrize(
    ("layout", "color"),
    [
        *((layout, None) for layout in ("rgb", "bgr", "rgba", "bgra")),
        *(("uyvy", "bt709-limited"), ("yuyv", "bt601-full"), ("nv12", "bt601-limited")),
        *(("p010", "bt601-full"), ("v210", "bt709-limited")),
    ],
)
def test_opencv_does_what_the_graph_does(layout, color, crop, interlaced):
    taken = FrameFormat(Size(320, 240), layout, color, crop, interlaced)
    contract = make_contract(INFO, frame=taken, threshold=0.6)
    frame = encode_frame(synthetic_scene(taken.size, 0)[0], replace(taken, crop=None))
    processing = Processing(taken, INFO.size, INFO, contract.logit_threshold)
    image = np.zeros((3, 64, 96), np.float32)
    processing.scale_into(frame, image)
    expected = Preprocess(contract, INFO)(torch.tensor(frame)[None])[0].numpy()
    assert np.abs(image - expected).mean() < 1.5 / 255
    if color:  # the limit tells the colour standards apart
        other = replace(taken, color="bt709-full")
        Processing(other, INFO.size, INFO, 0).scale_into(frame, image)
        assert np.abs(image - expected).mean() > 3 / 255

    logits = np.random.default_rng(0).standard_normal((8, 12), np.float32)
    mask = Postprocess(contract)(torch.tensor(logits)[None, None])[0][0].numpy()
    assert mask.any() and np.count_nonzero(processing.mask(logits) != mask) <= 2
    outputs = Outputs(None, logits[None, None], None, None)
    ours = Result(lambda: outputs, 0, contract, taken.size, taken.view).detections
    for found, wanted in zip(processing.regions(logits), ours, strict=True):
        assert (found.box, found.area) == (wanted.box, wanted.area)
        assert found.score == pytest.approx(wanted.score, abs=1e-5)


def answer(marked, logit=0.0):
    return [(np.packbits(np.arange(1000) < marked), np.full((2, 2), logit, np.float32))]


@pytest.mark.parametrize(
    ("ours", "theirs", "dice", "same"),
    [
        (answer(101), answer(99), 0.99, True),
        (answer(100), answer(60), 0.75, False),
        (answer(100), answer(0), 0.0, False),
        (answer(0, -5), answer(0, -5), None, True),
        (answer(0, -5), answer(0, -4), None, False),
        (answer(0, -5), answer(0, np.nan), None, False),
    ],
)
def test_a_baseline_must_give_the_same_masks(ours, theirs, dice, same):
    found = compare(row("ours", 10), row("theirs", 25), ours, theirs)
    assert (found.mask_dice, found.same_masks, found.network_speedup) == (dice, same, 2.5)
    assert found.regions_speedup == 2


def test_a_worker_reports_errors_and_only_its_own_memory(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with Worker() as worker:
        assert worker.call(os.getenv, "OMP_NUM_THREADS") is None
        assert worker.call(partial(print, "a library talks", flush=True)) is None
        with pytest.raises(InputError, match="not a size"):
            worker.call(Size.parse, "big")
        with pytest.raises(Crashed, match=r"^ValueError: invalid literal"):
            worker.call(int, "x")
        if peak_memory():  # this process has torch in it
            assert worker.call(peak_memory) < peak_memory() / 2
        with pytest.raises(Crashed, match="code 3"):
            worker.call(os._exit, 3)


def test_a_step_that_hangs_is_stopped():
    with pytest.raises(CtrtError, match="not ready in the time"):
        within(0.1, time.sleep, 600)


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs Linux")
def test_a_worker_ends_with_its_parent():
    program = """
import os, time
from colonformer_trt.bench.worker import Worker
worker = Worker()
print(worker.call(os.getpid), flush=True)
worker.call(time.sleep, 600)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        ended = os.pidfd_open(pid)
        parent.kill()
    assert select.select([ended], [], [], 60)[0]
