"""The refinement module: a feature pyramid, axial attention and reverse attention."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from colonformer_trt.model.decoder import resize

DILATIONS = (1, 3, 5, 9)


class Activation(nn.Module):
    """BatchNorm, then PReLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width, eps=1e-3)
        self.prelu = nn.PReLU(width)

    def forward(self, features: Tensor) -> Tensor:
        return self.prelu(self.norm(features))


class ActivatedConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, dilation: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, 1, dilation, dilation, groups, bias=False)
        self.act = Activation(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.act(self.conv(features))


class Branch(nn.ModuleList):
    """Three grouped convolutions in a chain, whose outputs are concatenated."""

    def __init__(self, width: int, dilation: int) -> None:
        groups = width // 16
        shapes = ((4 * groups, groups), (groups, groups), (groups, 2 * groups))
        super().__init__(ActivatedConv(*shape, dilation, groups) for shape in shapes)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [features]
        for conv in self:
            outputs.append(conv(outputs[-1]))
        return torch.cat(outputs[1:], dim=1)


class FeaturePyramid(nn.Module):
    """The channel-wise feature pyramid (CFP)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_act = Activation(width)
        self.narrow = ActivatedConv(width, width // 4)
        self.branches = nn.ModuleList(Branch(width, dilation) for dilation in DILATIONS)
        self.output_act = Activation(width)
        self.mix = nn.Conv2d(width, width, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        narrow = self.narrow(self.input_act(features))
        sums = list(accumulate(branch(narrow) for branch in self.branches))
        return self.mix(self.output_act(torch.cat(sums, dim=1))) + features


class AxialMix(nn.Module):
    """v·sigmoid(qᵀk)ᵀ, on tensors reshaped to rows of `length` with no transpose.

    So on a square input both passes mix along the width, as the published weights expect.
    Neither sum is normalised, and either can overflow FP16, so both run in FP32.
    """

    def forward(self, query: Tensor, key: Tensor, value: Tensor, length: int) -> Tensor:
        wide = torch.promote_types(value.dtype, torch.float32)
        q, k, v = (part.to(wide).reshape(len(part), -1, length) for part in (query, key, value))
        with torch.autocast("cuda", enabled=False):
            mixed = v @ torch.sigmoid(k.transpose(1, 2) @ q)
        return mixed.reshape(value.shape)


class AxialPass(nn.Module):
    def __init__(self, width: int, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.query = nn.Conv2d(width, width // 8, 1, bias=False)
        self.key = nn.Conv2d(width, width // 8, 1, bias=False)
        self.value = nn.Conv2d(width, width, 1, bias=False)
        self.products = AxialMix()
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        parts = self.query(features), self.key(features), self.value(features)
        return features + self.gamma * self.products(*parts, features.shape[self.axis])


class AxialAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(width, width, 1, bias=False)
        self.spatial = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.height_pass = AxialPass(width, axis=2)
        self.width_pass = AxialPass(width, axis=3)

    def forward(self, features: Tensor) -> Tensor:
        return self.width_pass(self.height_pass(self.spatial(self.pointwise(features))))


class Refiner(nn.Module):
    """Corrects the previous map at one stride. `residual` is RA-RA; without it, A-RA."""

    def __init__(self, width: int, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.pyramid = FeaturePyramid(width)
        self.axial = AxialAttention(width)
        self.correct = nn.Sequential(
            ActivatedConv(width, 32), ActivatedConv(32, 32), ActivatedConv(32, 1)
        )

    def forward(self, features: Tensor, previous: Tensor) -> Tensor:
        previous = resize(previous, features.shape[2:])
        context = self.pyramid(features)
        attended = self.axial(context) + context if self.residual else self.axial(context)
        return previous + self.correct(attended * (1 - torch.sigmoid(previous)))
