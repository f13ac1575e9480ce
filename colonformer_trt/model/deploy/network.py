"""The model as it is deployed: a frame's bytes in; mask, logits, score, area and thumbnail out."""

import torch
from torch import Tensor, nn

from colonformer_trt.core.manifest import Contract
from colonformer_trt.model import decoder as plain
from colonformer_trt.model import dino as plain_dino
from colonformer_trt.model.checkpoint import Checkpoint
from colonformer_trt.model.deploy import dino
from colonformer_trt.model.deploy.decoder import MlpDecoder, SparseUPerDecoder, UPerDecoder
from colonformer_trt.model.deploy.encoder import rewrite_encoder
from colonformer_trt.model.deploy.frames import Postprocess, Preprocess, Thumbnail
from colonformer_trt.model.deploy.refinement import rewrite_refiners
from colonformer_trt.model.network import ColonFormer


class Deployed(nn.Module):
    """Computes the checkpoint's function, at the contract's size only. The source is untouched."""

    def __init__(self, checkpoint: Checkpoint, contract: Contract, rewrite: bool = True) -> None:
        """`rewrite=False` keeps the plain network, as the reference to compare against."""
        super().__init__()
        self.preprocess = Preprocess(contract, checkpoint.info)
        self.network = _rewritten(checkpoint.network, contract) if rewrite else checkpoint.network
        self.postprocess = Postprocess(contract)
        self.thumbnail = Thumbnail(contract, checkpoint.info) if contract.has_thumbnail else None
        self.eval()

    def forward(self, frame: Tensor) -> tuple[Tensor, ...]:
        dtype = next(self.network.parameters()).dtype
        image = self.preprocess(frame)
        logits = self.network(image.to(dtype))[-1].float()
        mask, score, area = self.postprocess(logits)
        return mask, logits, score, area, *([self.thumbnail(image)] if self.thumbnail else [])


@torch.no_grad()
def _rewritten(source: ColonFormer, contract: Contract) -> ColonFormer:
    size, step = contract.network_size, source.architecture.size_step
    rows, columns = size.height // step, size.width // step
    with torch.device("meta"):
        network = ColonFormer(source.architecture)
    encoder: nn.Module
    decoder: nn.Module
    if isinstance(source.encoder, plain_dino.Encoder):
        encoder = dino.Encoder(source.encoder, rows, columns)
    else:
        encoder = rewrite_encoder(source.encoder)
    if isinstance(source.decoder, plain_dino.Decoder):
        assert isinstance(source.encoder, plain_dino.Encoder)
        decoder = dino.Decoder(source.encoder.norm, source.decoder, rows)
    elif isinstance(source.decoder, plain.MlpDecoder):
        decoder = MlpDecoder(source.decoder)
    elif source.refiners:
        decoder = SparseUPerDecoder(source.decoder, rows, columns)
    else:
        decoder = UPerDecoder(source.decoder, rows, columns, tiled=False)
    network.register_module("encoder", encoder)
    network.register_module("decoder", decoder)
    network.refiners = rewrite_refiners(source.refiners)
    return network.requires_grad_(False)
