"""What a recipe file holds."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.options import Record, convert, read_toml
from colonformer_trt.core.packaged import settings_file
from colonformer_trt.core.variants import Architecture, WeightsInfo

Share = Annotated[float, Meta(ge=0, le=1)]
ProperShare = Annotated[float, Meta(ge=0, lt=1)]
Factor = Annotated[float, Meta(ge=1, le=8)]
Scale = Annotated[float, Meta(ge=0.1, le=8)]
Limit = Annotated[float, Meta(ge=0, le=1000)]
Deviation = Annotated[float, Meta(gt=0, le=1)]


class Augmentation(Record, frozen=True):
    """Drawn afresh for each image. A factor f means from 1/f to f. The defaults change nothing."""

    flip: bool = False
    rotation: Annotated[float, Meta(ge=0, le=180)] = 0  # degrees, either way
    zoom: tuple[Scale, Scale] = (1, 1)  # below 1, the picture shrinks
    aspect: Factor = 1
    shift: Share = 0  # of the picture's side
    warp: Share = 0  # smooth displacement, as a share of the side
    polyp_free: Share = 0  # the share of images cropped so as to miss the polyp
    brightness: Factor = 1
    shading: Factor = 1  # brightness that varies across the picture
    tint: Factor = 1  # each channel's own gain
    gamma: Factor = 1
    contrast: Factor = 1
    saturation: Factor = 1
    hue: Annotated[float, Meta(ge=0, le=180)] = 0  # degrees, either way
    blur: Share = 0  # the share of images blurred or sharpened
    noise: Share = 0  # the largest standard deviation, on the 0 to 1 scale
    # Video effects. Each is the share of images that get it.
    motion_blur: Share = 0
    compression: Share = 0
    border: Share = 0
    inset: Share = 0
    screen: Share = 0  # replaced by colour bars or a flat colour


class EarlyStage(Record, frozen=True):
    """Train at one smaller scale until a share of the epochs has passed."""

    until: ProperShare
    scale: Scale


class Recipe(Record, frozen=True):
    """How to train. The defaults are the paper's, and docs/training.md explains each field."""

    model: Architecture | None = None  # L, or what the starting checkpoint holds
    start: Literal["imagenet", "scratch", "checkpoint"] = "imagenet"
    weights: str | None = None  # the encoder's name or file, or the starting checkpoint
    size: int | str | None = None  # the variant's, or the starting checkpoint's
    scales: Annotated[tuple[Scale, ...], Meta(min_length=1)] = (0.75, 1, 1.25)
    early: tuple[EarlyStage, ...] = ()
    mean: tuple[Share, Share, Share] = (0, 0, 0)
    std: tuple[Deviation, Deviation, Deviation] = (1, 1, 1)
    epochs: Annotated[int, Meta(ge=1, le=1_000_000)] = 20
    batch: Annotated[int, Meta(ge=2, le=4096)] = 8  # BatchNorm on a pooled 1×1 map needs two
    learning_rate: Deviation = 1e-4
    final_learning_rate: Share = 1e-7
    # For an encoder that is not random: its top block's rate, and the fall from block to block.
    encoder_rate: Deviation = 1  # as a share of the learning rate
    block_decay: Deviation = 1
    frozen_blocks: Annotated[int, Meta(ge=0)] = 0
    freeze_statistics: bool | None = None  # BatchNorm's; by default, when fine-tuning
    warmup: ProperShare = 0.05
    weight_decay: Limit = 0
    clip_value: Limit = 0.5  # 0 turns either clipping off
    clip_norm: Limit = 0
    averaging: ProperShare = 0  # the decay of the weights' moving average; 0 keeps the last
    mixed_precision: bool = True
    loss: Literal["paper", "video"] | None = None  # by default, the paper's where it is enough
    peak_penalty: Limit = 0.1
    polyp_free_share: Annotated[float, Meta(gt=0, lt=1)] = 0.25  # of each batch
    teacher: str | None = None
    teacher_share: Annotated[float, Meta(ge=0, lt=0.5)] = 0.3  # of a labelled image's target
    validation: ProperShare = 0
    hold_out: tuple[str, ...] = ()  # patterns for the names of sets, or of set/image
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    augmentation: Augmentation | None = None
    licence: str | None = None
    store_fp16: bool = False

    def __post_init__(self) -> None:
        if self.size is not None:
            Size.parse(self.size)
        if self.start == "scratch" and self.weights:
            raise InputError("A run from scratch takes no weights. Remove one of the two.")
        if (ends := [stage.until for stage in self.early]) != sorted(ends):
            raise InputError("The early stages must be in the order of their `until`.")

    @classmethod
    def load(cls, name: Path | str) -> "Recipe":
        """Read a file, or an installed recipe such as "finetune"."""
        return read_toml(settings_file("recipe", name), cls)

    @property
    def keeps_statistics(self) -> bool:
        """A few dozen frames would replace statistics that were measured on thousands."""
        return (
            self.start == "checkpoint" if self.freeze_statistics is None else self.freeze_statistics
        )

    def changed(self, **changes: Any) -> "Recipe":
        """A checked copy, with each change that is not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        if changes.get("hold_out") and "validation" not in given:
            given["validation"] = 0  # images held out at random would flatter the score
        values = msgspec.to_builtins(self) | msgspec.to_builtins(given)
        return convert(values, Recipe, "Bad option")

    def with_model(self, variant: str | None, encoder: str | None) -> "Recipe":
        if variant is None and encoder is None:
            return self
        model = self.model or Architecture()
        return replace(self, model=model.changed(variant=variant, encoder=encoder))

    def with_start(
        self, encoder_weights: str | None, checkpoint: str | None, scratch: bool
    ) -> "Recipe":
        if sum(map(bool, (encoder_weights, checkpoint, scratch))) > 1:
            raise InputError("Give only one of --encoder-weights, --checkpoint and --scratch.")
        if scratch:
            return replace(self, start="scratch", weights=None)
        if checkpoint:
            return replace(self, start="checkpoint", weights=checkpoint)
        return replace(self, start="imagenet", weights=encoder_weights) if encoder_weights else self

    @classmethod
    def choose(
        cls,
        given: "Recipe | Path | str | None",
        *,
        checkpoint: bool,
        variant: str | None,
        teacher: bool,
        polyp_free: bool,
    ) -> "Recipe":
        """`given`, or else the installed recipe that suits the run."""
        if isinstance(given, Recipe):
            return given
        defaults = (
            (checkpoint, "finetune"),
            (str(variant).upper() == "D", "video"),
            (teacher, "distil"),
            (polyp_free, "video"),
        )
        return cls.load(given or next((name for applies, name in defaults if applies), "paper"))

    def sizes(self, info: WeightsInfo, epoch: int) -> list[Size]:
        """The sizes at which each batch of an epoch (from 0) takes an optimiser step."""
        early = [stage.scale for stage in self.early if epoch + 1 <= stage.until * self.epochs]
        return [_scaled(info, scale) for scale in early[:1] or self.scales]

    def learning_rate_at(self, batch: int, batches: int) -> float:
        """Linear warm-up, then cosine decay, over a run's batches (from 0)."""
        warmup = round(self.warmup * batches)
        if batch < warmup:
            return self.learning_rate * (batch + 1) / warmup
        final = min(self.final_learning_rate, self.learning_rate)
        remaining = (1 + math.cos(math.pi * (batch - warmup) / max(batches - warmup - 1, 1))) / 2
        return final + (self.learning_rate - final) * remaining


def _scaled(info: WeightsInfo, scale: float) -> Size:
    step, sides = info.architecture.size_step, (info.size.width, info.size.height)
    return Size(*(step * max(round(side * scale / step), 1) for side in sides))
