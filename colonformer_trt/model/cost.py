"""What the plain network costs."""

from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import Architecture
from colonformer_trt.model.network import ColonFormer


class PlainCost(NamedTuple):
    parameters: int
    macs: int
    macs_without_attention: int  # the paper's count


def plain_cost(architecture: Architecture, size: Size) -> PlainCost:
    # On the meta device nothing is computed, and attention shows up as its two batched products.
    with torch.device("meta"), torch.no_grad():
        network = ColonFormer(architecture).eval().requires_grad_(False)
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, 3, size.height, size.width))
    total = counter.get_total_flops() // 2
    attention = counter.get_flop_counts()["Global"][torch.ops.aten.bmm] // 2
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return PlainCost(parameters, total, total - attention)
