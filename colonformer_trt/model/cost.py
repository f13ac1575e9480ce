"""What the plain network costs."""

from typing import NamedTuple

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from colonformer_trt.core.frames import Size
from colonformer_trt.core.variants import Architecture
from colonformer_trt.model.network import ColonFormer


class PlainCost(NamedTuple):
    parameters: int
    macs: int
    macs_without_attention: int  # the paper's count


def plain_cost(architecture: Architecture, size: Size) -> PlainCost:
    # On the meta device nothing is computed.
    with torch.device("meta"), torch.no_grad():
        network = ColonFormer(architecture).eval().requires_grad_(False)
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, 3, size.height, size.width))
    total = counter.get_total_flops() // 2
    # The paper counts layers with weights, which leaves out attention's products.
    counts = counter.get_flop_counts()
    layers = (n for n, each in network.named_modules() if isinstance(each, nn.Conv2d | nn.Linear))
    weighted = sum(sum(counts[f"ColonFormer.{name}"].values()) for name in layers) // 2
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return PlainCost(parameters, total, weighted)
