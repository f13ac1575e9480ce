import math

import cv2
import numpy as np
import pytest
import torch

from colonformer_trt.training.loss import segmentation_loss


def by_the_equations(logits, mask):
    """Equations 1 to 5 for one map of one image, pixel by pixel."""
    height, width = mask.shape
    logits = cv2.resize(logits, (width, height))
    focal = weights = overlap = union = 0
    for i, j in np.ndindex(height, width):
        g, p = mask[i, j], 1 / (1 + math.exp(-logits[i, j]))
        beta = abs(mask[max(i - 15, 0) : i + 16, max(j - 15, 0) : j + 16].sum() / 31**2 - g)
        q, weight = p if g else 1 - p, 1 + 5 * beta
        focal -= weight * 0.25 * (1 - q) ** 2 * math.log(q)
        weights += weight
        overlap += g * p * weight
        union += (g + p - g * p) * weight
    return (focal / weights + 1 - (overlap + 1) / (union + 1)) / 2


def test_the_loss_equals_the_equations():
    random = np.random.default_rng(0)
    masks = np.zeros((3, 1, 32, 64))
    masks[0, 0, 8:25, 20:47] = masks[1, 0, :9, 50:] = 1
    maps = [3 * random.normal(size=(3, 1, 32 // s, 64 // s)) for s in (4, 32, 16, 8)]
    expected = sum(by_the_equations(m[i, 0], masks[i, 0]) for m in maps for i in range(3)) / 3
    loss = segmentation_loss(list(map(torch.tensor, maps)), torch.tensor(masks))
    assert loss.item() == pytest.approx(expected, rel=1e-7)


def test_an_undecided_map_on_an_empty_mask():
    focal, iou = 0.25 * 0.5**2 * math.log(2), 1 - 1 / (0.5 * 32 * 32 + 1)
    loss = segmentation_loss([torch.zeros(1, 1, 4, 4)], torch.zeros(1, 1, 32, 32))
    assert loss.item() == pytest.approx((focal + iou) / 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("label", [0.0, 1.0])
@pytest.mark.parametrize("logit", [-1e30, -100.0, 100.0, 1e30])
def test_extremes_stay_finite(dtype, label, logit):
    logits = torch.full((2, 1, 4, 4), logit, dtype=dtype, requires_grad=True)
    loss = segmentation_loss([logits], torch.full((2, 1, 32, 32), label))
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()
    assert (loss < 1e-6) == ((logit > 0) == label)
