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

TILE = 8  # stride-4 pixels along one side of a stride-32 pixel


def _unit(source: plain.Unit, *, valid: bool = False) -> nn.Module:
    return nn.Sequential(Conv(*fold_batch_norm(source.conv, source.norm), valid=valid), nn.ReLU())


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
        weights, biases = zip(
            *(fold_batch_norm(unit.conv, unit.norm) for unit in source.pooled),
            strict=True,  # type: ignore[arg-type]
        )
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

    def __init__(self, source: plain.UPerDecoder, rows: int, columns: int, valid: bool) -> None:
        super().__init__()
        self.pyramid = PyramidPooling(source, rows, columns)
        self.top = _unit(source.top)
        self.laterals = nn.ModuleList(map(_unit, source.laterals))  # type: ignore[arg-type]
        self.smoothers = nn.ModuleList(
            _unit(unit, valid=valid and i == 0)
            for i, unit in enumerate(source.smoothers)  # type: ignore[arg-type]
        )
        self.fuse = _unit(source.fuse, valid=valid)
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


class SparseUPerDecoder(UPerDecoder):
    """The global map already reduced to stride 32, which is all that refinement reads of it.

    An 8× bilinear reduction averages pixels 3 and 4 of every 8, in each direction. The last 3×3
    unit is therefore needed only there, the finest level's unit at pixels 2–5, and its input at
    pixels 1–6. None of these reads padding, so each 8×8 tile is convolved on its own, unpadded.
    """

    def __init__(self, source: plain.UPerDecoder, rows: int, columns: int) -> None:
        super().__init__(source, rows, columns, valid=True)

    def forward(self, features: list[Tensor]) -> Tensor:
        above, levels = self.coarse_levels(features)
        size = features[0].shape[2:]
        finest = self.laterals[0](_tiles(features[0], 1)) + _tiles(resize(above, size), 1)
        coarser = (_tiles(resize(level, size), 2) for level in levels)
        fused = self.fuse(torch.cat([self.smoothers[0](finest), *coarser], dim=1))  # tiles, C, 2, 2
        reduced = self.classify(fused).mean((2, 3))
        return reduced.reshape(-1, 1, *features[3].shape[2:])


def _tiles(features: Tensor, margin: int) -> Tensor:
    batch, width, rows, columns = features.shape
    grid = features.reshape(batch, width, rows // TILE, TILE, columns // TILE, TILE)
    inner = grid[:, :, :, margin:-margin, :, margin:-margin]
    return inner.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


class MlpDecoder(nn.Module):
    """A 1×1 convolution commutes with a resize, so each level is fused at its own size."""

    def __init__(self, source: plain.MlpDecoder) -> None:
        super().__init__()
        weight, bias = fold_batch_norm(source.fuse.conv, source.fuse.norm)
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
