"""The decoders that turn the encoder's four features into the global map, at stride 4."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from colonformer_trt.model.encoder import channels_first, channels_last

POOL_SIZES = (1, 2, 3, 6)
MLP_WIDTH = 768


def resize(features: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(features, size=tuple(size), mode="bilinear", align_corners=False)


class Unit(nn.Module):
    """Convolution, BatchNorm, ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, eps=1e-5)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.norm(self.conv(features)))


class UPerDecoder(nn.Module):
    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.pooled = nn.ModuleList(Unit(widths[3], width, 1) for _ in POOL_SIZES)
        self.top = Unit(widths[3] + len(POOL_SIZES) * width, width, 3)
        self.laterals = nn.ModuleList(Unit(inputs, width, 1) for inputs in widths[:3])
        self.smoothers = nn.ModuleList(Unit(width, width, 3) for _ in range(3))
        self.fuse = Unit(4 * width, width, 3)
        self.dropout = nn.Dropout2d(0.1)
        self.classify = nn.Conv2d(width, 1, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        deepest = features[3]
        pyramid = [
            resize(unit(F.adaptive_avg_pool2d(deepest, size)), deepest.shape[2:])
            for size, unit in zip(POOL_SIZES, self.pooled, strict=True)
        ]
        level = self.top(torch.cat([deepest, *pyramid], dim=1))
        levels = [level]
        for i in (2, 1, 0):
            level = self.laterals[i](features[i]) + resize(level, features[i].shape[2:])
            levels.insert(0, self.smoothers[i](level))
        finest, *coarser = levels
        stacked = torch.cat([finest, *(resize(each, finest.shape[2:]) for each in coarser)], dim=1)
        return self.classify(self.dropout(self.fuse(stacked)))


class MlpDecoder(nn.Module):
    """SegFormer's decoder: the first row of the paper's ablation."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(inputs, MLP_WIDTH) for inputs in widths)
        self.fuse = Unit(4 * MLP_WIDTH, MLP_WIDTH, 1)
        self.dropout = nn.Dropout2d(0.1)
        self.classify = nn.Conv2d(MLP_WIDTH, 1, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        levels = [
            resize(channels_first(project(channels_last(feature))), features[0].shape[2:])
            for project, feature in zip(self.projections, features, strict=True)
        ]
        return self.classify(self.dropout(self.fuse(torch.cat(levels[::-1], dim=1))))
