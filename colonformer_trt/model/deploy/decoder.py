"""The decoders, computing only the pixels that the prediction reads."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from colonformer_trt.model import decoder as plain
from colonformer_trt.model.decoder import POOL_SIZES, resize
from colonformer_trt.model.deploy.folds import (
    Conv,
    constant,
    fold_batch_norm,
    pooling_matrix,
    resize_matrix,
)
from colonformer_trt.model.encoder import channels_first, channels_last

TILE = 8  # stride-4 pixels along one side of a stride-32 pixel


def _folded(unit: nn.Module) -> tuple[Tensor, Tensor]:
    assert isinstance(unit, plain.Unit)
    return fold_batch_norm(unit.conv, unit.norm)


def _unit(source: nn.Module, tiles: tuple[int, int] | None = None) -> nn.Module:
    """With the rows and columns of `tiles`, it takes its input in tile order."""
    folded = _folded(source)
    conv = Conv(*folded, dilation=tiles, valid=True) if tiles else Conv(*folded)
    return nn.Sequential(conv, nn.ReLU())


def _both_axes(vertical: Tensor, horizontal: Tensor) -> Tensor:
    """The matrix that applies both to a flattened map."""
    return torch.einsum("ay,bx->abyx", vertical, horizontal).flatten(2).flatten(0, 1)


class PyramidPooling(nn.Module):
    """All four pooled branches at once.

    Pooling and resizing are linear, so each is a product with a constant matrix. Every pooled
    cell goes through all four 1×1 units, and `own_unit` then zeroes the three that are not its own.
    """

    def __init__(self, source: plain.UPerDecoder, rows: int, columns: int) -> None:
        super().__init__()
        pools = [
            _both_axes(pooling_matrix(rows, k), pooling_matrix(columns, k)) for k in POOL_SIZES
        ]
        spreads = [
            _both_axes(resize_matrix(k, rows), resize_matrix(k, columns)) for k in POOL_SIZES
        ]
        weights, biases = zip(*map(_folded, source.pooled), strict=True)
        self.pool = constant(torch.cat(pools).T)
        self.units = Conv(torch.cat(weights), torch.cat(biases))
        blocks = (torch.ones(len(biases[0]), k * k) for k in POOL_SIZES)
        self.own_unit = constant(torch.block_diag(*blocks)[:, None])
        self.spread = constant(torch.cat(spreads, dim=1).T)

    def forward(self, deepest: Tensor) -> Tensor:
        batch, width, rows, columns = deepest.shape
        cells = deepest.reshape(batch, width, 1, -1) @ self.pool  # B, C, 1, 50
        pyramid = (self.units(cells).relu() * self.own_unit) @ self.spread
        return torch.cat([deepest, pyramid.reshape(batch, -1, rows, columns)], dim=1)


class UPerDecoder(nn.Module):
    """The whole global map, for the ablation in which it is the prediction."""

    def __init__(self, source: plain.UPerDecoder, rows: int, columns: int, tiled: bool) -> None:
        super().__init__()
        tiles = (rows, columns) if tiled else None
        self.pyramid = PyramidPooling(source, rows, columns)
        self.top = _unit(source.top)
        self.laterals = nn.ModuleList(map(_unit, source.laterals))
        self.smoothers = nn.ModuleList(
            _unit(unit, None if i else tiles) for i, unit in enumerate(source.smoothers)
        )
        self.fuse = _unit(source.fuse, tiles)
        self.classify = deepcopy(source.classify)

    def coarse_levels(self, features: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return P2 before smoothing, and the finished levels at strides 8, 16 and 32."""
        level = self.top(self.pyramid(features[3]))
        levels = [level]
        for i in (2, 1):
            level = self.laterals[i](features[i]) + resize(level, features[i].shape[2:])
            levels.insert(0, self.smoothers[i](level))
        return level, levels

    def forward(self, features: list[Tensor]) -> Tensor:
        above, levels = self.coarse_levels(features)
        size = features[0].shape[2:]
        finest = self.smoothers[0](self.laterals[0](features[0]) + resize(above, size))
        stacked = torch.cat([finest, *(resize(level, size) for level in levels)], dim=1)
        return self.classify(self.fuse(stacked))


class TileResize(nn.Module):
    """A bilinear resize to stride 4 that gives only each tile's inner pixels, in tile order."""

    def __init__(self, rows: int, columns: int, stride: int, margin: int) -> None:
        super().__init__()
        vertical, horizontal = (
            resize_matrix(tiles * 32 // stride, tiles * TILE)[_tile_order(tiles, margin)]
            for tiles in (rows, columns)
        )
        self.vertical, self.horizontal = constant(vertical), constant(horizontal.T)

    def forward(self, features: Tensor) -> Tensor:
        return (self.vertical @ features) @ self.horizontal


class SparseUPerDecoder(UPerDecoder):
    """The global map already reduced to stride 32, which is all that refinement reads of it.

    An 8× bilinear reduction averages pixels 3 and 4 of every 8, in each direction. The last 3×3
    unit is therefore needed only there, the finest level's unit at pixels 2–5, and its input at
    pixels 1–6. None of these reads padding. In tile order a pixel's neighbours lie one count of
    tiles away, so an unpadded convolution with that dilation computes just what is needed.
    """

    def __init__(self, source: plain.UPerDecoder, rows: int, columns: int) -> None:
        super().__init__(source, rows, columns, tiled=True)
        self.above = TileResize(rows, columns, stride=8, margin=1)
        self.coarser = nn.ModuleList(TileResize(rows, columns, s, margin=2) for s in (8, 16, 32))

    def forward(self, features: list[Tensor]) -> Tensor:
        above, levels = self.coarse_levels(features)
        batch, _, rows, columns = features[3].shape
        tiles = channels_last(features[0]).reshape(batch, rows, TILE, columns, TILE, -1)
        inner = tiles[:, :, 1:-1, :, 1:-1].permute(0, 2, 1, 4, 3, 5).flatten(3, 4).flatten(1, 2)
        finest = self.smoothers[0](self.laterals[0](channels_first(inner)) + self.above(above))
        coarser = (spread(level) for spread, level in zip(self.coarser, levels, strict=True))
        fused = self.fuse(torch.cat([finest, *coarser], dim=1))
        return self.classify(fused).reshape(batch, 1, 2, rows, 2, columns).mean((2, 4))


def _tile_order(tiles: int, margin: int) -> Tensor:
    """Along one axis: pixel `margin` of every tile, then the next of every tile, and so on."""
    return torch.arange(tiles * TILE).reshape(tiles, TILE).T[margin:-margin].flatten()


class MlpDecoder(nn.Module):
    """A 1×1 convolution commutes with a resize, so each level is fused at its own size."""

    def __init__(self, source: plain.MlpDecoder) -> None:
        super().__init__()
        weight, bias = _folded(source.fuse)
        shares = weight.flatten(1).chunk(4, dim=1)[::-1]  # stored coarsest first
        self.projections = nn.ModuleList()
        for share, linear in zip(shares, source.projections, strict=True):
            assert isinstance(linear, nn.Linear)
            merged = (share @ linear.weight.double())[:, :, None, None]
            self.projections.append(Conv(merged, share @ linear.bias.double() + bias / 4))
        self.classify = deepcopy(source.classify)

    def forward(self, features: list[Tensor]) -> Tensor:
        total = self.projections[0](features[0])
        for i in (1, 2, 3):
            total = total + resize(self.projections[i](features[i]), total.shape[2:])
        return self.classify(total.relu())
