"""The family of networks, and what a set of weights says about itself."""

from typing import Literal, NamedTuple

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size, check_network_size
from colonformer_trt.core.options import Record

Variant = Literal["XXS", "XS", "S", "L", "XL", "XXL"]
EncoderKind = Literal["mit", "pvt"]
DecoderKind = Literal["uper", "mlp"]
RefinementKind = Literal["ra-ra", "a-ra", "none"]

HEADS = (1, 2, 5, 8)
KEY_REDUCTIONS = (8, 4, 2, 1)
DEFAULT_SIZE = Size(352, 352)

RUN_CHECKPOINT = "model.safetensors"  # in a finished run's folder


class Dimensions(NamedTuple):
    encoder_scale: int  # the n of MiT-Bn and PVTv2-Bn
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    decoder_width: int


VARIANTS: dict[Variant, Dimensions] = {
    "XXS": Dimensions(0, (32, 64, 160, 256), (2, 2, 2, 2), 64),
    "XS": Dimensions(1, (64, 128, 320, 512), (2, 2, 2, 2), 128),
    "S": Dimensions(2, (64, 128, 320, 512), (3, 4, 6, 3), 128),
    "L": Dimensions(3, (64, 128, 320, 512), (3, 4, 18, 3), 128),
    "XL": Dimensions(4, (64, 128, 320, 512), (3, 8, 27, 3), 128),
    "XXL": Dimensions(5, (64, 128, 320, 512), (3, 6, 40, 3), 128),
}


class Architecture(Record, frozen=True):
    """A variant, with the paper's ablations as options. The defaults are ColonFormer itself."""

    variant: Variant = "L"
    encoder: EncoderKind = "mit"
    decoder: DecoderKind = "uper"
    refinement: RefinementKind = "ra-ra"

    def __post_init__(self) -> None:
        if self.decoder == "mlp" and self.refinement != "none":
            raise InputError('The MLP decoder has no refinement. Set refinement to "none".')

    @property
    def dimensions(self) -> Dimensions:
        return VARIANTS[self.variant]

    @property
    def feed_forward_ratios(self) -> tuple[int, ...]:
        return (8, 8, 4, 4) if self.encoder == "pvt" and self.variant != "XXL" else (4, 4, 4, 4)

    @property
    def logits_stride(self) -> int:
        return 4 if self.refinement == "none" else 8

    def __str__(self) -> str:
        """A name fit for a folder: L, S-pvt, L-mlp, L-uper or L-a-ra."""
        ablation = {"ra-ra": None, "a-ra": "a-ra", "none": self.decoder}[self.refinement]
        encoder = None if self.encoder == "mit" else self.encoder
        return "-".join(filter(None, (self.variant, encoder, ablation)))


class WeightsInfo(Record, frozen=True):
    """Stored in every checkpoint, and carried on into its bundles."""

    architecture: Architecture
    origin: str
    licence: str
    size: Size = DEFAULT_SIZE
    # The network's input is (RGB / 255 - mean) / std.
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    trained: bool = True

    def __post_init__(self) -> None:
        check_network_size(self.size)
        if min(self.std) <= 0:
            raise InputError(f"The input's std must be positive, not {self.std}.")
