"""From a frame's bytes to the network's input, and from logits to the frame's mask."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from colonformer_trt.core.frames import (
    Color,
    FrameFormat,
    Size,
    luma_weights,
    turning_pixels,
    yuv_levels,
)
from colonformer_trt.core.manifest import THUMBNAIL_CELLS, Contract
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.model.decoder import resize
from colonformer_trt.model.deploy.folds import constant


class Interpolation(nn.Module):
    """Linear interpolation between the entries `before` and `after` along an axis.

    Packed samples cannot be blended, so `unpack` is applied to each entry first.
    """

    def __init__(
        self,
        axis: int,
        before: Tensor,
        after: Tensor,
        share: Tensor,
        unpack: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.axis, self.unpack = axis, unpack or nn.Identity()
        self.before: Tensor
        self.after: Tensor
        self.register_buffer("before", before.int())
        self.register_buffer("after", after.int())
        self.share = constant(share[:, None] if axis == 1 else share)

    def forward(self, values: Tensor) -> Tensor:  # B, rows, columns
        before = self.unpack(values.index_select(self.axis, self.before))
        after = self.unpack(values.index_select(self.axis, self.after))
        return before + self.share * (after - before)


class TenBitSamples(nn.Module):
    """Reads the given samples from rows of p010's or v210's bytes.

    TensorRT has no bitwise operators. Each sample lies within two bytes, which a float holds
    exactly, so a product shifts them and a floor drops the other bits.
    """

    def __init__(self, frame: FrameFormat, samples: Tensor) -> None:
        super().__init__()
        if frame.pixel_format == "v210":  # three at the bottom of each little-endian 32 bits
            first_bits = 32 * (samples // 3) + 10 * (samples % 3)
        else:  # one at the top of each 16
            first_bits = 16 * samples + 6
        self.low: Tensor
        self.high: Tensor
        self.register_buffer("low", (first_bits // 8).int())
        self.register_buffer("high", self.low + 1)
        self.shift = constant(0.5 ** (first_bits % 8))

    def forward(self, rows: Tensor) -> Tensor:  # B, rows, bytes
        both = rows.index_select(2, self.low) + 256 * rows.index_select(2, self.high)
        shifted = (both * self.shift).floor()
        return shifted - 1024 * (shifted * 2**-10).floor()


def _taps(
    start: int, length: int, target: int, samples: range, spacing: int = 1, origin: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Where a bilinear resize of pixels `start` to `start + length` reads a plane.

    The plane's sample i lies at pixel `origin + spacing * i`. Only `samples` are read.
    """
    pixels = start + (torch.arange(target, dtype=torch.float64) + 0.5) * length / target - 0.5
    first, last, step = samples[0], samples[-1], samples.step
    positions = ((pixels - origin) / spacing).clamp(first, last)
    before = first + ((positions - first) / step).floor() * step
    return before, (before + step).clamp(max=last), (positions - before) / step


class PlaneResize(nn.Module):
    """Crops and resizes the components that share rows, picking their samples out on the way.

    A component is the place of its first sample in a row, the step to its next, and the pixels per
    sample. Chroma lies on even columns, as BT.601 and BT.709 define. A field's rows are read where
    they lie in the frame, so the mask needs no shift.
    """

    def __init__(
        self,
        frame: FrameFormat,
        size: Size,
        components: list[tuple[int, int, int]],
        *,
        chroma_plane: bool = False,
    ) -> None:
        super().__init__()
        view, stored = frame.view, frame.windows[chroma_plane].rows
        # Each row of a chroma plane lies midway between two luma rows. MPEG-2 keeps it there in
        # an interlaced frame.
        spacing, origin = (2, 0.5 - 2 * frame.size.height) if chroma_plane else (1, 0.0)
        rows = _taps(view.y, view.height, size.height, stored, spacing, origin)
        columns = []
        for offset, step, pixels in components:
            inside = range(view.x // pixels, (view.x + view.width - 1) // pixels + 1)
            before, after, share = _taps(view.x, view.width, size.width, inside, pixels)
            columns.append(torch.stack([offset + step * before, offset + step * after, share]))
        before, after, share = torch.cat(columns, dim=1)
        unpack = None
        if frame.bits == 10:  # only the samples that the resize reads
            samples, (before, after) = torch.stack([before, after]).unique(return_inverse=True)
            unpack = TenBitSamples(frame, samples.long())
        self.rows = Interpolation(1, *rows, unpack)
        self.columns = Interpolation(2, before, after, share)

    def forward(self, rows_of_bytes: Tensor) -> Tensor:
        return self.columns(self.rows(rows_of_bytes))  # B, H, components × W


def _plane_resizes(frame: FrameFormat, size: Size) -> list[PlaneResize]:
    """Together these give R, G and B, or Y, U and V, in that order."""
    if frame.has_chroma_plane:
        chroma = PlaneResize(frame, size, [(0, 2, 2), (1, 2, 2)], chroma_plane=True)
        return [PlaneResize(frame, size, [(0, 1, 1)]), chroma]
    order = frame.sample_order
    if frame.color:
        components = [(order.index("y"), 2, 1), *((order.index(c), 4, 2) for c in "uv")]
    else:
        components = [(order.index(c), len(order), 1) for c in "rgb"]
    return [PlaneResize(frame, size, components)]


def _yuv_to_rgb(color: Color, bits: int) -> tuple[Tensor, Tensor]:
    """The matrix and offset that take Y, U, V to R, G, B in 0–255."""
    red, green, blue = luma_weights(color)
    to_red, to_blue = 2 * (1 - red), 2 * (1 - blue)
    rows = [[1, 0, to_red], [1, -to_blue * blue / green, -to_red * red / green], [1, to_blue, 0]]
    spans, black = map(torch.tensor, yuv_levels(color, bits))
    matrix = torch.tensor(rows, dtype=torch.float64) * 255 / spans
    return matrix, -matrix @ black.double()


class Preprocess(nn.Module):
    """Resizes before converting colour, so that only the cast is done at the frame's size."""

    def __init__(self, contract: Contract, weights: WeightsInfo) -> None:
        super().__init__()
        frame, self.size = contract.frame, contract.network_size
        ready = frame == FrameFormat(self.size)
        self.planes = nn.ModuleList([] if ready else _plane_resizes(frame, self.size))
        self.is_yuv = frame.color is not None
        if frame.color:
            matrix, offset = _yuv_to_rgb(frame.color, frame.bits)
            self.matrix, self.offset = (
                constant(matrix[:, :, None, None]),
                constant(offset[:, None, None]),
            )
        mean, std = (torch.tensor(x)[:, None, None] for x in (weights.mean, weights.std))
        self.scale = constant(1 / (255 * std))
        self.shift = constant(-mean / std) if any(weights.mean) else None

    def forward(self, frame: Tensor) -> Tensor:  # uint8 B, rows, columns, bytes
        values = frame.float()
        if self.planes:
            resized = torch.cat([plane(values.flatten(2)) for plane in self.planes], dim=2)
            image = resized.unflatten(2, (3, self.size.width)).transpose(1, 2)
        else:
            image = values.permute(0, 3, 1, 2)
        if self.is_yuv:
            image = ((image[:, None] * self.matrix).sum(2) + self.offset).clamp(0, 255)
        image = image * self.scale
        return image if self.shift is None else image + self.shift


class Thumbnail(nn.Module):
    """The view's mean level from 0 to 255, in each cell of a grid. It shows if there is a picture.

    The first product also undoes the input's scaling and averages the channels.
    """

    def __init__(self, contract: Contract, weights: WeightsInfo) -> None:
        super().__init__()
        size = contract.network_size
        self.rows = constant(torch.cat([85 * std * _means(size.height) for std in weights.std], 1))
        self.columns = constant(_means(size.width).T)
        self.offset = 85 * sum(weights.mean)

    def forward(self, image: Tensor) -> Tensor:  # B, 3, H, W
        levels = self.rows @ image.flatten(1, 2) @ self.columns
        return levels + self.offset if self.offset else levels


def _means(pixels: int) -> Tensor:
    """Cells × pixels: the share of each cell that each pixel covers."""
    edges = torch.arange(THUMBNAIL_CELLS + 1, dtype=torch.float64) * pixels / THUMBNAIL_CELLS
    covered = (edges[:, None] - torch.arange(pixels)).clamp(0, 1)
    return covered.diff(dim=0) * THUMBNAIL_CELLS / pixels


class Postprocess(nn.Module):
    """The enlarged logits feed only the mask, so an engine never stores them."""

    def __init__(self, contract: Contract) -> None:
        super().__init__()
        self.frame = contract.frame
        self.logit_threshold = contract.logit_threshold
        view, (_, _, rows, columns) = self.frame.view, contract.outputs[1].shape
        self.peak_rows = constant(_at_turning_pixels(rows, view.height))
        self.peak_columns = constant(_at_turning_pixels(columns, view.width).T)

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mask, the peak probability and the mask's area."""
        view, size = self.frame.view, self.frame.size
        score = (self.peak_rows @ logits @ self.peak_columns).amax((1, 2, 3)).sigmoid()
        full = resize(logits, (view.height, view.width)).squeeze(1)
        # TensorRT reaches uint8 only from a float.
        mask = (full >= self.logit_threshold).float()
        # Row by row: a float holds a row's count exactly, and a GPU can share out the rows.
        area = mask.sum(2).int().sum(1, dtype=torch.int32)
        right, below = size.width - view.x - view.width, size.height - view.y - view.height
        if self.frame.crop:
            mask = F.pad(mask, (view.x, right, view.y, below))
        return mask.to(torch.uint8), score, area


def _at_turning_pixels(cells: int, pixels: int) -> Tensor:
    """The rows of a bilinear resize's matrix that can hold its peak."""
    chosen = turning_pixels(cells, pixels)
    before, after, share = (taps[chosen, None] for taps in _taps(0, cells, pixels, range(cells)))
    cell = torch.arange(cells)
    return (cell == before) * (1 - share) + (cell == after) * share
