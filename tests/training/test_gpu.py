import pytest
import torch
from msgspec.structs import replace
from torch import nn

from colonformer_trt import ColonFormer
from colonformer_trt.core.frames import Size
from colonformer_trt.training import batches
from colonformer_trt.training.cuda_graphs import GraphedStep
from colonformer_trt.training.loop import Loop
from colonformer_trt.training.run import train
from colonformer_trt.training.start import starting_point
from colonformer_trt.training.step import TrainingStep
from tests.support import needs_real_gpu
from tests.training.polyps import (
    BUSY,
    batch_of_polyps,
    unseen_dice,
    weights_of,
    write_frames,
    write_set,
)

pytestmark = [pytest.mark.gpu, needs_real_gpu]

SMALL, LARGE = Size(64, 64), Size(96, 96)
# A GPU adds gradients in no fixed order. In FP32 and at a low rate, runs still stay close.
STEADY = BUSY.changed(mixed_precision=False, learning_rate=1e-5, batch=8)


@pytest.fixture
def no_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def new_step(recipe):
    return TrainingStep(*starting_point(recipe), recipe, torch.device("cuda"))


def flat(tensors, prefix=""):
    chosen = [x for name, x in tensors.items() if name.startswith(prefix) and x.ndim > 1]
    return torch.cat([tensor.flatten().cpu() for tensor in chosen])


def distance(got, expected):
    return ((got - expected).norm() / expected.norm()).item()


def test_graphs_take_the_same_steps_as_eager(no_tf32):
    pixels = batch_of_polyps(32).cuda().split(8)
    results = []
    for wrap in (lambda step: step, GraphedStep):
        step = new_step(STEADY)
        start, take, losses = flat(step.state(), "network."), wrap(step), []
        torch.manual_seed(1)
        for number, size in enumerate((SMALL, LARGE, SMALL, LARGE)):
            step.learning_rate.fill_(1e-5 / (number + 1))
            take(pixels[number], size)
            losses.append(step.loss_sum.item())
        state = step.state()
        counts = {x.item() for name, x in state.items() if "step." in name or "tracked" in name}
        assert counts == {4}  # the warm-up left no trace
        moved = flat(state, "network.") - start
        results.append((losses, moved, flat(state, "exp_avg."), flat(step.weights()) - start))
    (eager_losses, *eager), (graph_losses, *graph) = results
    assert graph_losses == pytest.approx(eager_losses, rel=1e-3)
    assert max(map(distance, graph, eager)) < 0.15


def test_d_learns_for_video_in_graphs_with_falling_rates_by_block(tmp_path):
    start = tmp_path / "start.safetensors"
    ColonFormer("D", size=56).save(start)
    recipe = BUSY.changed(size=56, early=(), epochs=20, batch=8, encoder_rate=0.1, block_decay=0.9)
    recipe = replace(recipe, model=None, frozen_blocks=2)
    data, clear = write_set(tmp_path / "data", 120), write_frames(tmp_path / "clear", 20)
    run = train(data, recipe, tmp_path / "run", checkpoint=start, polyp_free=clear, device="cuda")
    assert run.history[-1].validation_dice > 0.8
    before, after = weights_of(start), weights_of(run.checkpoint)
    moved = [
        not torch.allclose(before[name], after[name], atol=1e-5)
        for name in (f"encoder.blocks.{block}.attention.query.weight" for block in (1, 2))
    ]
    assert moved == [False, True]


def test_each_replay_draws_new_random_numbers():
    step = new_step(BUSY)
    take, pixels, losses = GraphedStep(step), batch_of_polyps(8).cuda(), []
    step.learning_rate.zero_()
    torch.manual_seed(1)
    for _ in range(3):
        step.loss_sum.zero_()
        take(pixels, SMALL)
        losses.append(step.loss_sum.item())
    assert len(set(losses)) == 3


def test_a_step_computes_in_bf16_and_keeps_fp32_weights():
    step, seen = new_step(BUSY), []
    if not step.bf16:
        pytest.skip("this GPU has no BF16")
    layer = next(module for module in step.network.modules() if isinstance(module, nn.Linear))
    layer.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.dtype))
    step(batch_of_polyps(4).cuda(), SMALL)
    assert (seen, layer.weight.dtype) == ([torch.bfloat16], torch.float32)


@pytest.mark.parametrize("resident", [True, False])
def test_a_mixed_precision_run_learns(tmp_path, monkeypatch, resident):
    monkeypatch.setattr(batches, "GPU_MEMORY_SHARE", 0.25 * resident)
    recipe = BUSY.changed(epochs=40, batch=8, size=128, learning_rate=5e-3, store_fp16=True)
    recipe = recipe.changed(early=(), mean=(0.6, 0.3, 0.3), std=(0.2, 0.2, 0.2))
    run = train(write_set(tmp_path / "data", 120), recipe, tmp_path / "run", device="cuda")
    assert run.history[-1].validation_dice > 0.9
    assert unseen_dice(run.checkpoint) > 0.9


def test_a_resumed_run_follows_the_unbroken_one(tmp_path, monkeypatch, no_tf32):
    data = write_set(tmp_path / "data", 20)
    whole = train(data, STEADY, tmp_path / "whole", device="cuda")
    run_epoch = Loop.run_epoch

    def interrupted(loop, epoch, *rest):
        if epoch == 1:
            raise KeyboardInterrupt
        return run_epoch(loop, epoch, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "run_epoch", interrupted)
        train(data, STEADY, tmp_path / "broken", device="cuda")
    resumed = train(data, STEADY, tmp_path / "broken", resume=True, device="cuda")
    losses = [[row.loss for row in run.history] for run in (whole, resumed)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    start = flat(starting_point(STEADY)[0].state_dict())
    moved = [flat(weights_of(run.checkpoint)) - start for run in (resumed, whole)]
    assert distance(*moved) < 0.15
