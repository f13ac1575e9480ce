"""One optimiser step, from uint8 pixels to updated weights, and all the state it changes."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.model.network import ColonFormer
from colonformer_trt.training.augmentation import prepare
from colonformer_trt.training.loss import segmentation_loss
from colonformer_trt.training.recipe import Recipe

# cuDNN's attention is left out: it compiles kernels for each new shape. On a CPU, with so few
# keys, plain matrix products are quicker than any fused kernel.
GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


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
        # Not on a CPU: its BF16 kernels give NaN gradients for the dilated, grouped convolutions.
        self.bf16 = (
            recipe.mixed_precision and on_gpu and torch.cuda.get_device_capability(device)[0] >= 8
        )
        self._attention = GPU_ATTENTION if on_gpu else [SDPBackend.MATH]
        if on_gpu:
            run_groups_densely(self.network)
        self.learning_rate = torch.tensor(recipe.learning_rate, device=device)
        self.loss_sum = torch.zeros((), device=device)
        self.parameters = list(self.network.parameters())
        self.optimizer = _adamw(self.parameters, self.learning_rate, recipe.weight_decay)
        self._tensors = self.network.state_dict()
        # Started at zero and corrected when read, so that the decay can be a constant.
        self._averages = {
            name: torch.zeros_like(tensor)
            for name, tensor in self._tensors.items()
            if recipe.averaging and tensor.is_floating_point()
        }

    def __call__(self, pixels: Tensor, size: Size) -> None:
        """Learn from B×H×W×4 uint8 (RGB and mask) at `size`, and add the loss to `loss_sum`."""
        images, masks = prepare(pixels, size, self.recipe.augmentation)
        precision = torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)
        with precision, sdpa_kernel(self._attention):
            maps = self.forward(self.scale_input(images))
        loss = segmentation_loss(maps, masks)
        loss.backward()
        if self.recipe.clip_value:
            nn.utils.clip_grad_value_(self.parameters, self.recipe.clip_value)
        if self.recipe.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self._averages:
            latest = [self._tensors[name] for name in self._averages]
            torch._foreach_lerp_(list(self._averages.values()), latest, 1 - self.recipe.averaging)
        self.loss_sum += loss.detach()

    def weights(self) -> dict[str, Tensor]:
        """The result so far: the moving average if the recipe keeps one, else the latest."""
        filled = 1 - self.recipe.averaging ** float(
            self.optimizer.state[self.parameters[0]]["step"]
        )
        return self._tensors | {name: total / filled for name, total in self._averages.items()}

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes: the tensors themselves, not copies."""
        state = {f"network.{name}": tensor for name, tensor in self._tensors.items()}
        state |= {f"average.{name}": tensor for name, tensor in self._averages.items()}
        for name, parameter in self.network.named_parameters():
            state |= {f"{key}.{name}": x for key, x in self.optimizer.state[parameter].items()}
        return state | {"loss_sum": self.loss_sum}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])


def _adamw(parameters: list[nn.Parameter], rate: Tensor, decay: float) -> torch.optim.AdamW:
    """With no decay this is Adam. Norms, biases and gates are never decayed."""
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, fused=True)
    # Made now, not on the first step, so that a graph and a restore find them in place.
    for parameter in parameters:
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
