"""Folding linear steps into neighbouring weights. The arithmetic is done in FP64."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def constant(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().float().contiguous(), requires_grad=False)


def fold_batch_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The weight and bias of `norm(conv(x))`, for a convolution with no bias of its own."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
    shift = norm.bias.double() - scale * norm.running_mean.double()
    return conv.weight.double() * scale[:, None, None, None], shift


class Conv(nn.Module):
    """A stride-1 convolution from given weights, padded to keep its size unless `valid`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        dilation: tuple[int, ...] = (1, 1),
        groups: int = 1,
        valid: bool = False,
    ) -> None:
        super().__init__()
        self.weight = constant(weight)
        self.bias = None if bias is None else constant(bias)
        self.dilation, self.groups = dilation, groups
        self.padding = [0 if valid else step * (weight.shape[-1] // 2) for step in dilation]

    def forward(self, features: Tensor) -> Tensor:
        return F.conv2d(
            features, self.weight, self.bias, 1, self.padding, self.dilation, self.groups
        )


def resize_matrix(source: int, target: int) -> Tensor:
    """The target×source matrix of a bilinear resize along one axis."""
    identity = torch.eye(source, dtype=torch.float64)[None]
    return F.interpolate(identity, size=target, mode="linear", align_corners=False)[0].T


def pooling_matrix(source: int, target: int) -> Tensor:
    """The target×source matrix of adaptive average pooling along one axis."""
    return F.adaptive_avg_pool1d(torch.eye(source, dtype=torch.float64), target).T
