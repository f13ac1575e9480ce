"""Augmentation that moves no pixel: colour, blur and noise, then what video has and stills lack.

Frames with and without a polyp get the same effects, so that none becomes a sign of either.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from colonformer_trt.model.decoder import resize
from colonformer_trt.training.recipe import Augmentation

LONGEST_STREAK = 0.05  # of the side
STREAK_SAMPLES = 7
BLOCK = 8  # pixels, as in JPEG and MPEG


def between(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """One draw for each image of `like`, on its device."""
    return like.new_empty(len(like), *(shape or (1, 1, 1))).uniform_(low, high)


def uniform(like: Tensor, limit: float, *shape: int) -> Tensor:
    return between(like, -limit, limit, *shape)


def factor(like: Tensor, limit: float, *shape: int) -> Tensor:
    return uniform(like, math.log(limit), *shape).exp()


def chance(like: Tensor, share: float) -> Tensor:
    return torch.rand(len(like), 1, 1, 1, device=like.device) < share


def recolour(images: Tensor, settings: Augmentation) -> Tensor:
    grey = images.mean(1, keepdim=True)
    # Hue turns each colour about the grey axis; saturation scales its distance from it.
    angle = uniform(images, math.radians(settings.hue))
    saturation = factor(images, settings.saturation)
    along, across = saturation * angle.cos(), saturation * angle.sin() / math.sqrt(3)
    images = grey + along * (images - grey) + across * (images.roll(1, 1) - images.roll(-1, 1))
    images = images.clamp(0, 1) ** factor(images, settings.gamma)
    gain = factor(images, settings.brightness) * factor(images, settings.tint, 3, 1, 1)
    images = images * resize(gain * factor(images, settings.shading, 1, 3, 3), images.shape[2:])
    return torch.lerp(images.mean((1, 2, 3), True), images, factor(images, settings.contrast))


def degrade(images: Tensor, settings: Augmentation) -> Tensor:
    if settings.blur:
        soft = images
        for _ in range(2):
            soft = F.avg_pool2d(soft, 3, 1, 1, count_include_pad=False)
        images = torch.lerp(images, soft, uniform(images, 1) * chance(images, settings.blur))
    if settings.noise:
        deviation = uniform(images, settings.noise).clamp(min=0)  # half the images get none
        images = images + deviation * torch.randn_like(images)
    return images.clamp(0, 1)


def as_video(images: Tensor, masks: Tensor, settings: Augmentation) -> tuple[Tensor, Tensor]:
    """A polyp that is covered leaves the mask too."""
    x, y = (
        torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)
        for side in (images.shape[3], images.shape[2])
    )
    y = y[:, None]
    if settings.motion_blur:
        images = torch.where(chance(images, settings.motion_blur), _streaked(images, x, y), images)
    for share, draw in (
        (settings.border, _border),
        (settings.inset, _inset),
        (settings.screen, _screen),
    ):
        if share:
            covered, colours = draw(images, x, y)
            covered = covered & chance(images, share)
            images, masks = torch.where(covered, colours, images), masks * ~covered
    if settings.compression:
        images = torch.where(chance(images, settings.compression), _compressed(images), images)
    return images, masks


def _streaked(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1)
    reach = uniform(images, LONGEST_STREAK, 1, 1, 2)
    steps = (2 * step / (STREAK_SAMPLES - 1) - 1 for step in range(STREAK_SAMPLES))
    views = (
        F.grid_sample(images, grid + step * reach, "bilinear", "border", False) for step in steps
    )
    return sum(views, torch.zeros_like(images)) / STREAK_SAMPLES


def _border(images: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """A processor's dark mask, around a picture with cut or rounded corners."""
    across, down = (
        ((axis - uniform(images, 0.08)) / between(images, 0.75, 1.1)).abs() for axis in (x, y)
    )
    corner = torch.where(
        chance(images, 0.5), (across + down) / 2, torch.hypot(across, down) / 2**0.5
    )
    covered = (torch.maximum(across, down) > 1) | (corner > between(images, 0.72, 0.95))
    return covered, between(images, 0, 0.1)


def _inset(images: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """A panel in a corner, such as a banner or a scope guide: one colour, with streaks on it."""
    across, down = (
        axis * uniform(images, 1).sign() > between(images, 0.3, 0.85) for axis in (x, y)
    )
    curve = y * uniform(images, 60) + uniform(images, 6) * torch.sin(x * uniform(images, 30))
    marks = (curve.sin() > 0.8) & chance(images, 0.6)
    ink, paper = (between(images, 0, 1, 3, 1, 1) for _ in range(2))
    return across & down, torch.where(marks, ink, paper)


def _screen(images: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Colour bars, with other patches below them, or one flat colour."""
    bar = ((x + 1) / 2 * between(images, 6, 10).round()).floor()
    # White, yellow, cyan, green, magenta, red, blue and black count down in binary, as G, R, B.
    bits = torch.cat([((7 - bar) / value).floor() % 2 for value in (2, 4, 1)], dim=1)
    patches = (1 + torch.sin(bar * uniform(images, 9, 3, 1, 1) + uniform(images, 9, 3, 1, 1))) / 2
    bars = torch.where(y < between(images, -0.2, 1.5), bits * between(images, 0.6, 1), patches)
    flat = between(images, 0, 1, 3, 1, 1) * chance(images, 0.7)
    return chance(images, 1), torch.where(chance(images, 0.5), bars, flat)


def _compressed(images: Tensor) -> Tensor:
    """Rounds each block's cosine transform: fine detail more than coarse, and colour most."""
    height, width = images.shape[2:]
    padded = F.pad(images, (0, -width % BLOCK, 0, -height % BLOCK), mode="replicate")
    blocks = padded.unflatten(3, (-1, BLOCK)).unflatten(2, (-1, BLOCK)).transpose(3, 4)
    index = torch.arange(BLOCK, device=images.device, dtype=images.dtype)
    basis = F.normalize(torch.cos(math.pi / BLOCK * index[:, None] * (index + 0.5)), dim=1)
    step = between(images, 0.01, 0.06, 1, 1, 1, 1, 1) * (1 + (index[:, None] + index) / 2)

    def rounded(planes: Tensor, step: Tensor) -> Tensor:
        return basis.T @ ((basis @ planes @ basis.T / step).round() * step) @ basis

    grey = blocks.mean(1, keepdim=True)
    blocks = rounded(grey, step) + rounded(blocks - grey, 2 * step)
    return blocks.transpose(3, 4).reshape(padded.shape)[..., :height, :width].clamp(0, 1)
