"""Refinement, with BatchNorm folded and the axial attention's convolutions merged."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from colonformer_trt.model import refinement as plain
from colonformer_trt.model.deploy.folds import Conv, constant, fold_batch_norm


class ActivatedConv(Conv):
    """With no slope above 1, PReLU is max(x, slope × x), which TensorRT fuses into the kernel."""

    def __init__(self, source: plain.ActivatedConv) -> None:
        conv = source.conv
        super().__init__(
            *fold_batch_norm(conv, source.act.norm), dilation=conv.dilation, groups=conv.groups
        )
        self.slope = constant(source.act.prelu.weight)
        # The other convolutions feed a concatenation or a sum, which takes a kernel anyway.
        feeds_conv = conv.groups == 1 and conv.out_channels > 1
        self.as_maximum = feeds_conv and bool(self.slope.max() <= 1)

    def forward(self, features: Tensor) -> Tensor:
        linear = super().forward(features)
        if self.as_maximum:
            return torch.maximum(linear, linear * self.slope[:, None, None])
        return F.prelu(linear, self.slope)


class AxialPass(nn.Module):
    """One convolution gives q, k and v. The output is linear in v, so γ moves into its weights."""

    def __init__(self, source: plain.AxialPass) -> None:
        super().__init__()
        self.axis = source.axis
        weights = source.query.weight, source.key.weight, source.gamma * source.value.weight
        self.widths = [len(weight) for weight in weights]
        self.project = Conv(torch.cat(weights))
        self.products = plain.AxialMix()

    def forward(self, features: Tensor) -> Tensor:
        batch, _, height, width = features.shape
        length = features.shape[self.axis]
        rows = self.project(features).reshape(batch, -1, length)
        parts = rows.split([each * height * width // length for each in self.widths], dim=1)
        return features + self.products(*parts, length).to(features.dtype).reshape(features.shape)


class AxialAttention(nn.Module):
    """The 1×1 convolution has no bias, so it keeps zero padding zero and merges into the 3×3."""

    def __init__(self, source: plain.AxialAttention) -> None:
        super().__init__()
        pointwise, spatial = source.pointwise.weight.double(), source.spatial.weight.double()
        self.spatial = Conv(torch.einsum("omhw,mi->oihw", spatial, pointwise.flatten(1)))
        self.height_pass = AxialPass(source.height_pass)
        self.width_pass = AxialPass(source.width_pass)

    def forward(self, features: Tensor) -> Tensor:
        return self.width_pass(self.height_pass(self.spatial(features)))


_REWRITES = {
    plain.ActivatedConv: ActivatedConv,
    plain.AxialAttention: AxialAttention,
}


def rewrite_refiners(source: nn.ModuleList) -> nn.ModuleList:
    swaps = {id(m): _REWRITES[type(m)](m) for m in source.modules() if type(m) in _REWRITES}
    return deepcopy(source, swaps)
