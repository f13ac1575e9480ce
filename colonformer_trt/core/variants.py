"""The family of networks, and what a set of weights says about itself."""

from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict, astuple, force_setattr

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.options import Record, choose

Variant = Literal["XXS", "XS", "S", "L", "XL", "XXL", "D"]
EncoderKind = Literal["mit", "pvt", "dinov2"]
DecoderKind = Literal["uper", "mlp", "shuffle"]
RefinementKind = Literal["ra-ra", "a-ra", "none"]

HEADS = (1, 2, 5, 8)
KEY_REDUCTIONS = (8, 4, 2, 1)
DEFAULT_SIZE = Size(352, 352)
MAX_NETWORK_SIDE = 2048
PATCH = 14  # the side of one of DINOv2's tokens

DATA_LICENCE = "The terms of the training data"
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


_CHOICES = {
    "variant": Variant,
    "encoder": EncoderKind,
    "decoder": DecoderKind,
    "refinement": RefinementKind,
}
_PARTS_OF_D = {"encoder": "dinov2", "decoder": "shuffle", "refinement": "none"}


def chosen_parts(**parts: str | None) -> dict[str, Any]:
    """Fields of Architecture as users type them. Those that are None are left out."""
    return {
        key: choose(key, text, _CHOICES[key]) for key, text in parts.items() if text is not None
    }


class Architecture(Record, frozen=True):
    """A variant, with the paper's ablations as options. The defaults are ColonFormer itself.

    D is not the paper's. Its own parts replace the defaults, and no other variant may have them.
    """

    variant: Variant = "L"
    encoder: EncoderKind = "mit"
    decoder: DecoderKind = "uper"
    refinement: RefinementKind = "ra-ra"

    def __post_init__(self) -> None:
        for (key, own), default in zip(_PARTS_OF_D.items(), ("mit", "uper", "ra-ra"), strict=True):
            given = getattr(self, key)
            if self.variant == "D" and given in (own, default):
                force_setattr(self, key, own)
            elif self.variant == "D" or given in ("dinov2", "shuffle"):
                raise InputError(f"Variant {self.variant} cannot have the {key} {given}.")
        if self.decoder == "mlp" and self.refinement != "none":
            raise InputError('The MLP decoder has no refinement. Set refinement to "none".')

    def changed(self, **parts: str | None) -> "Architecture":
        """A copy with `chosen_parts`."""
        wanted = chosen_parts(**parts)
        implied: dict[str, Any] = {"refinement": "none"} if wanted.get("decoder") == "mlp" else {}
        # D shares no part with the others.
        same_family = (wanted.get("variant", self.variant) == "D") == (self.variant == "D")
        result = Architecture(**(asdict(self) if same_family else {}) | implied | wanted)
        for key, value in wanted.items():
            if getattr(result, key) != value:
                raise InputError(f"Variant {result.variant} cannot have the {key} {value}.")
        return result

    @property
    def dimensions(self) -> Dimensions:
        return VARIANTS[self.variant]

    @property
    def feed_forward_ratios(self) -> tuple[int, ...]:
        return (8, 8, 4, 4) if self.encoder == "pvt" and self.variant != "XXL" else (4, 4, 4, 4)

    @property
    def default_size(self) -> Size:
        return Size(308, 308) if self.variant == "D" else DEFAULT_SIZE

    @property
    def size_step(self) -> int:
        """The encoder's coarsest stride. A side must be a multiple of it."""
        return PATCH if self.variant == "D" else 32

    def check_size(self, size: Size) -> None:
        step, usual = self.size_step, self.default_size.width
        if any(side % step or not step <= side <= MAX_NETWORK_SIDE for side in astuple(size)):
            raise InputError(
                f"The network's size must be a multiple of {step}, from {step} to "
                f"{MAX_NETWORK_SIDE}, such as {usual - step}, {usual} or {usual + step}; "
                f"not {size}."
            )

    def logits_size(self, size: Size) -> Size:
        cells = 8 if self.refinement == "none" and self.variant != "D" else 4
        return Size(*(side // self.size_step * cells for side in astuple(size)))

    def __str__(self) -> str:
        """A name fit for a folder: L, S-pvt, L-mlp, L-uper or L-a-ra."""
        if self.variant == "D":
            return "D"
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
        self.architecture.check_size(self.size)
        if min(self.std) <= 0:
            raise InputError(f"The input's std must be positive, not {self.std}.")
