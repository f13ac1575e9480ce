"""The paper's loss, and one for video, where most frames show no polyp."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from colonformer_trt.core.errors import InputError

NEIGHBOURHOOD = 31
BOUNDARY_GAIN = 5  # λ
FOCAL_SCALE = 0.25  # α; the focal exponent γ is 2
CLEAR_GAIN = 3  # about as many frames with a polyp as a batch has for each clear one
PIXELS = (1, 2, 3)


def boundary_weights(masks: Tensor) -> Tensor:
    """1 + λβ for B×1×H×W masks of 0 and 1. What lies outside the frame counts as background."""

    def window(length: int) -> Tensor:
        return masks.new_ones(length, length).triu(-(NEIGHBOURHOOD // 2)).tril(NEIGHBOURHOOD // 2)

    local = window(masks.shape[2]) @ masks @ window(masks.shape[3]) / NEIGHBOURHOOD**2
    return 1 + BOUNDARY_GAIN * (local - masks).abs()


def segmentation_loss(maps: Sequence[Tensor], masks: Tensor, *, check_range: bool = True) -> Tensor:
    """The paper's equations 1 to 5, summed over the maps and averaged over the images.

    Args:
        maps: What the network returns.
        masks: B×1×H×W of 0 and 1, or bool; −1 is ignored. The maps are resized to them.
        check_range: Refuse values over 1. It waits for the GPU, so a CUDA graph cannot hold it.
    """
    masks, counts = _checked(masks, maps, check_range)
    weights = boundary_weights(masks) * counts
    shares = weights / weights.sum(PIXELS, keepdim=True).clamp(min=1)
    inside = weights * masks
    outside = weights - inside
    area = inside.sum(PIXELS)
    wrong_way = 1 - 2 * masks
    losses = []
    for small in maps:
        logits = _enlarge(small.to(masks.dtype), *masks.shape[2:])
        error = logits * wrong_way
        miss = torch.sigmoid(error)  # 1 − q: p on the background, 1 − p on the polyp
        focal = FOCAL_SCALE * (shares * miss.square() * F.softplus(error)).sum(PIXELS)
        overlap = area - (inside * miss).sum(PIXELS)
        union = area + (outside * miss).sum(PIXELS)
        losses.append((focal + 1 - (overlap + 1) / (union + 1)) / 2)
    return torch.stack(losses).sum(0).mean()


def video_loss(
    maps: Sequence[Tensor], targets: Tensor, peak_penalty: float = 0.1, *, check_range: bool = True
) -> Tensor:
    """Weighted cross-entropy, weighted IoU on frames with a polyp, and a term for the peak.

    One marked pixel is a false alarm, and a polyp with none is a miss, but neither moves a mean
    over pixels. So a polyp's highest logit is pushed up, and the highest away from any polyp down.

    Args:
        maps: What the network returns.
        targets: B×1×H×W masks, or a teacher's probabilities; −1 is ignored.
        peak_penalty: The weight of the term for the peak.
        check_range: As for `segmentation_loss`.
    """
    targets, counts = _checked(targets, maps, check_range)
    masks = (targets >= 0.5).to(targets.dtype)
    has_polyp, weights = masks.amax(PIXELS), boundary_weights(masks)
    not_stray = (masks + weights > 1) | ~counts  # near a polyp, or ignored
    weights = weights * counts
    losses = []
    for small in maps:
        logits = _enlarge(small.to(masks.dtype), *masks.shape[2:])
        entropy = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
        found = weights * logits.sigmoid()
        overlap = (found * masks).sum(PIXELS)
        union = (found + weights * masks).sum(PIXELS) - overlap
        miss = F.softplus(-logits.masked_fill(masks == 0, -1e4).amax(PIXELS))
        stray = F.softplus(logits.masked_fill(not_stray, -1e4).amax(PIXELS))
        peak = torch.where(has_polyp > 0, miss + stray, CLEAR_GAIN * stray)
        mismatch = has_polyp * (1 - (overlap + 1) / (union + 1))
        losses.append(
            entropy.sum(PIXELS) / weights.sum(PIXELS).clamp(min=1) + mismatch + peak_penalty * peak
        )
    return torch.stack(losses).sum(0).mean()


def _checked(masks: Tensor, maps: Sequence[Tensor], check_range: bool) -> tuple[Tensor, Tensor]:
    """As floats, and where they count. Any other shape would broadcast."""
    if masks.ndim != 4 or masks.shape[:2] != maps[0].shape[:2]:
        raise InputError(f"Give a list of maps, and B×1×H×W masks; not {tuple(masks.shape)}.")
    if check_range and masks.max() > 1.001:
        raise InputError("Masks must run from 0 to 1. Give `masks > 127`.")
    masks = masks.to(torch.promote_types(masks.dtype, torch.float32))
    return masks.clamp(min=0), masks >= 0


def _enlarge(maps: Tensor, height: int, width: int) -> Tensor:
    """Bilinear resizing as two matrix products.

    On a GPU, `interpolate`'s backward pass adds thousands of pixels into each source pixel
    atomically, one at a time and in no fixed order.
    """

    def matrix(source: int, target: int) -> Tensor:
        identity = torch.eye(source, device=maps.device, dtype=maps.dtype)
        return F.interpolate(identity[None], target, mode="linear")[0]  # source × target

    return matrix(maps.shape[2], height).T @ (maps @ matrix(maps.shape[3], width))
