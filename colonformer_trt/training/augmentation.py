"""Augmentation of a whole batch on its own device, with a separate draw for each image.

Nothing here reads a value back to the host or copies one from it, so a CUDA graph can hold it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from colonformer_trt.core.frames import Size
from colonformer_trt.model.decoder import resize
from colonformer_trt.training.effects import as_video, chance, degrade, factor, recolour, uniform
from colonformer_trt.training.recipe import Augmentation

POLYP_FREE_ZOOM = (1.4, 3.0)
POLYP_FREE_SHIFT = 0.3
POLYP_FREE_TRIES = 32
PROBE = Size(24, 24)
DARK = 0.08


def prepare(
    pixels: Tensor, size: Size, augmentation: Augmentation | None = None, *, soft: bool = False
) -> tuple[Tensor, Tensor]:
    """Turn B×H×W×4 uint8 (RGB and mask) into images and masks in 0…1, at `size`.

    Unless `soft`, masks are 0 or 1. Pixels that a fifth plane marks as ignored are −1.
    """
    planes = pixels.permute(0, 3, 1, 2) / 255
    if augmentation is None:
        images, masks = resize(planes, (size.height, size.width)).split(3, dim=1)
    else:
        images, masks = _move(planes, size, augmentation).split(3, dim=1)
        images = degrade(recolour(images, augmentation), augmentation)
        images, masks = as_video(images, masks, augmentation)
    polyp = masks[:, :1] if soft else (masks[:, :1] >= 0.5).float()
    if masks.shape[1] > 1:
        polyp = polyp.masked_fill(masks[:, 1:] >= 0.5, -1)
    return images, polyp.contiguous()


def _windows(
    like: Tensor, count: int, zoom: tuple[float, float], shift: float, settings: Augmentation
) -> Tensor:
    """B×count×2×3 maps from output to source coordinates, which both run from −1 to 1."""
    span = factor(like, math.sqrt(max(zoom) / min(zoom)), count) / math.sqrt(zoom[0] * zoom[1])
    stretch = factor(like, math.sqrt(settings.aspect), count)
    across, down = span * stretch, span / stretch
    if settings.flip:
        across = torch.where(uniform(like, 1, count) < 0, -across, across)
        down = torch.where(uniform(like, 1, count) < 0, -down, down)
    angle = uniform(like, math.radians(settings.rotation), count)
    cos, sin = angle.cos(), angle.sin()
    # A magnified window can roam over the rest of the picture.
    x, y = (uniform(like, 1, count) * (1 - span).clamp(min=2 * shift) for _ in range(2))
    rows = cos * across, -sin * down, x, sin * across, cos * down, y
    return torch.stack(rows, dim=-1).unflatten(-1, (2, 3))


def _grid(windows: Tensor, size: Size) -> Tensor:
    """The source coordinates of each output pixel: B×(count·H)×W×2."""
    x, y = (
        torch.linspace(1 / side - 1, 1 - 1 / side, side, device=windows.device)
        for side in (size.width, size.height)
    )
    across, down, centre = windows[:, :, None, None].unbind(-1)
    return (across * x[:, None] + centre + down * y[:, None, None]).flatten(1, 2)


def _sample(planes: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(planes, grid, padding_mode="reflection", align_corners=False)


def _polyp_free_window(planes: Tensor, settings: Augmentation) -> Tensor:
    """The best of some random crops: the least polyp, then the least black border.

    The mask is cropped with the image, so the label is right even if no crop misses the polyp.
    """
    tries = _windows(planes, POLYP_FREE_TRIES, POLYP_FREE_ZOOM, POLYP_FREE_SHIFT, settings)
    seen = _sample(planes, _grid(tries, PROBE)).unflatten(2, (POLYP_FREE_TRIES, -1))
    polyp, dark = seen[:, 3], (seen[:, 0] < DARK).float()
    cost = polyp.amax((2, 3)) + polyp.mean((2, 3)) + 0.5 * dark.mean((2, 3))
    return tries.gather(1, cost.argmin(1).view(-1, 1, 1, 1).expand(-1, 1, 2, 3))


def _move(planes: Tensor, size: Size, settings: Augmentation) -> Tensor:
    window = _windows(planes, 1, settings.zoom, settings.shift, settings)
    warp = uniform(planes, 2 * settings.warp, 2, 5, 5) * chance(planes, 0.5)
    if settings.polyp_free:
        chosen = chance(planes, settings.polyp_free)
        window = torch.where(chosen, _polyp_free_window(planes, settings), window)
        warp = warp * ~chosen
    grid = _grid(window, size) + resize(warp, (size.height, size.width)).permute(0, 2, 3, 1)
    # Beyond the picture, half the images show its mirror image and half a black border.
    blank = (grid.abs().amax(-1) > 1)[:, None] & chance(planes, 0.5)
    return _sample(planes, grid).masked_fill(blank, 0)
