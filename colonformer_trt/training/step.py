"""One optimiser step, from uint8 pixels to updated weights, and all the state it changes."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.model.network import ColonFormer
from colonformer_trt.training.augmentation import prepare
from colonformer_trt.training.loss import segmentation_loss, video_loss
from colonformer_trt.training.recipe import Recipe

# cuDNN's attention is left out: it compiles kernels for each new shape. On a CPU, with MiT's
# few keys, plain matrix products are quicker than any fused kernel.
FUSED_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class InputScaling(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, info: WeightsInfo) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(info.mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(info.std, dtype=torch.float32).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class TrainingStep:
    """Takes `network` over. A call never waits for the device, and changes state only in place."""

    def __init__(
        self, network: ColonFormer, info: WeightsInfo, recipe: Recipe, device: torch.device
    ) -> None:
        self.recipe, self.device = recipe, device
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.forward: nn.Module = self.network  # or its distributed wrapper
        self.scale_input = InputScaling(info).to(device)
        on_gpu = device.type == "cuda"
        is_d = info.architecture.variant == "D"
        if on_gpu:
            has_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
        else:  # its BF16 kernels give NaN gradients for the refiners' dilated, grouped convolutions
            has_bf16 = is_d and torch.cpu._is_avx512_bf16_supported()
        self.bf16 = recipe.mixed_precision and has_bf16
        self._attention = FUSED_ATTENTION if on_gpu or is_d else [SDPBackend.MATH]
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train(not recipe.keeps_statistics)
        if on_gpu:
            run_groups_densely(self.network)
        self.learning_rate = torch.tensor(recipe.learning_rate, device=device)
        self.loss_sum = torch.zeros((), device=device)
        shares = rate_shares(self.network, recipe)
        for parameter, share in shares.items():
            parameter.requires_grad_(share > 0)
        self.parameters = [parameter for parameter, share in shares.items() if share]
        levels = sorted(set(shares.values()) - {0})
        self._shares = torch.tensor(levels, dtype=torch.float32, device=device)
        self._rates = self._shares * self.learning_rate
        groups = [[each for each in shares if shares[each] == level] for level in levels]
        self.optimizer = _adamw(groups, self._rates, recipe.weight_decay)
        self._tensors = self.network.state_dict()
        # Started at zero and corrected when read, so that the decay can be a constant.
        self._averages = {
            name: torch.zeros_like(tensor)
            for name, tensor in self._tensors.items()
            if recipe.averaging and tensor.is_floating_point()
        }

    def __call__(self, pixels: Tensor, size: Size) -> None:
        """Learn from B×H×W×4 uint8 (RGB and mask) at `size`, and add the loss to `loss_sum`."""
        is_video = self.recipe.loss == "video"
        images, masks = prepare(pixels, size, self.recipe.augmentation, soft=is_video)
        maps = self.predict(self.forward, images)
        loss = (
            video_loss(maps, masks, self.recipe.peak_penalty, check_range=False)
            if is_video
            else segmentation_loss(maps, masks, check_range=False)
        )
        loss.backward()
        if self.recipe.clip_value:
            nn.utils.clip_grad_value_(self.parameters, self.recipe.clip_value)
        if self.recipe.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip_norm)
        torch.mul(self._shares, self.learning_rate, out=self._rates)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self._averages:
            latest = [self._tensors[name] for name in self._averages]
            torch._foreach_lerp_(list(self._averages.values()), latest, 1 - self.recipe.averaging)
        self.loss_sum += loss.detach()

    def predict(self, network: nn.Module, images: Tensor) -> list[Tensor]:
        """The logit maps of images in 0…1, at the run's precision."""
        precision = torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)
        with precision, sdpa_kernel(self._attention):
            return list(network(self.scale_input(images)))

    def weights(self) -> dict[str, Tensor]:
        """The result so far: the moving average if the recipe keeps one, else the latest."""
        steps = float(self.optimizer.state[self.parameters[0]]["step"])
        if not steps:
            return self._tensors
        filled = 1 - self.recipe.averaging**steps
        return self._tensors | {name: total / filled for name, total in self._averages.items()}

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes: the tensors themselves, not copies."""
        state = {f"network.{name}": tensor for name, tensor in self._tensors.items()}
        state |= {f"average.{name}": tensor for name, tensor in self._averages.items()}
        for name, parameter in self.network.named_parameters():
            own = self.optimizer.state.get(parameter, {})  # a frozen one has none
            state |= {f"{key}.{name}": x for key, x in own.items()}
        return state | {"loss_sum": self.loss_sum}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])


def rate_shares(network: ColonFormer, recipe: Recipe) -> dict[nn.Parameter, float]:
    """Each parameter's share of the learning rate. What lies between blocks goes with the lower."""
    shares = dict.fromkeys(network.parameters(), 1.0)
    if recipe.start == "scratch":
        return shares
    blocks, depths = set(), {}
    for name, parameter in network.encoder.named_parameters():
        blocks.update(re.findall(r".*blocks\.\d+", name))
        depths[parameter] = len(blocks)
    for parameter, depth in depths.items():
        frozen = recipe.frozen_blocks >= max(depth, 1)
        decay = recipe.block_decay ** (len(blocks) - depth)
        shares[parameter] = 0 if frozen else recipe.encoder_rate * decay
    return shares


def _adamw(levels: list[list[nn.Parameter]], rates: Tensor, decay: float) -> torch.optim.AdamW:
    """With no decay this is Adam. Norms, biases and gates are never decayed."""
    groups = [
        {"params": chosen, "lr": rate, "weight_decay": decay if decayed else 0.0}
        for level, rate in zip(levels, rates, strict=True)
        for decayed in (True, False)
        if (chosen := [each for each in level if (each.ndim > 1) == decayed])
    ]
    optimizer = torch.optim.AdamW(groups, lr=rates[0], fused=True)
    # Made now, not on the first step, so that a graph and a restore find them in place.
    for parameter in chain(*levels):
        optimizer.state[parameter] = {
            "step": torch.zeros((), device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
    return optimizer


def run_groups_densely(network: nn.Module) -> None:
    """Run the feature pyramid's grouped convolutions as dense, block-diagonal ones.

    The extra weights are zeros, so results and gradients are the same. Groups of one to four
    channels, unequal in and out, are too narrow for a GPU's tensor cores.
    """
    for conv in network.modules():
        if (
            isinstance(conv, nn.Conv2d)
            and conv.groups > 1
            and conv.in_channels != conv.out_channels
        ):
            blocks = torch.eye(conv.groups).repeat_interleave(conv.out_channels // conv.groups, 0)
            on_diagonal = blocks[:, :, None, None, None].to(conv.weight.device)
            conv.forward = partial(_dense_convolution, conv, on_diagonal)  # type: ignore[method-assign]


def _dense_convolution(conv: nn.Conv2d, on_diagonal: Tensor, features: Tensor) -> Tensor:
    weight = (conv.weight[:, None] * on_diagonal).flatten(1, 2)
    return F.conv2d(features, weight, conv.bias, conv.stride, conv.padding, conv.dilation)
