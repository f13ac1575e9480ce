"""What the gate allows. docs/verify.md gives the reasons."""

from collections.abc import Collection, Mapping
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from colonformer_trt.core.manifest import SCORE_TOLERANCE, THUMBNAIL_TOLERANCE, Manifest, Precision
from colonformer_trt.core.options import Record

_Share = Annotated[float, Meta(ge=0, le=1)]
_Count = Annotated[int, Meta(ge=0)]

# These must reach their limits. Every other measure must stay within its own.
AT_LEAST = ("mean_agreement", "worst_agreement", "lesion_frames")

_DEFAULTS: dict[str, tuple[float, float, float]] = {  # FP32, FP16, INT8
    "mean_agreement": (0.999, 0.995, 0.98),
    "worst_agreement": (0.99, 0.95, 0.75),
    "lesions_lost": (0, 0, 0),
    "lesions_added": (0, 0, 0),
    "dice_loss": (0.0002, 0.001, 0.003),
    "small_dice_loss": (0.0005, 0.002, 0.01),
    "checkpoint_dice_loss": (0.01, 0.01, 0.01),
    "speck_margin": (0.02, 0.2, 1.0),
    "lesion_frames": (1, 1, 1),
    # No profile can change these.
    "non_finite_frames": (0, 0, 0),
    "stray_pixels": (0, 0, 0),
    "score_error": (SCORE_TOLERANCE,) * 3,
    "thumbnail_error": (THUMBNAIL_TOLERANCE,) * 3,
    "damaged_videos": (0, 0, 0),
}


class GateLimits(Record, frozen=True):
    """The gate's limits, as in a profile's `[gate]` table. None keeps the precision's default.

    Args:
        mean_agreement: The least mean Dice between the two models' masks.
        worst_agreement: The same, on the worst frame.
        lesions_lost: The most regions of the reference's that the bundle may miss.
        lesions_added: The most that it may add.
        dice_loss: The most that mean Dice against the ground truth may fall, on any set.
        small_dice_loss: The same, for polyps under 5% of the frame.
        checkpoint_dice_loss: The same, against the checkpoint at its own size and threshold.
        speck_margin: How far a tiny region's logits may move before it counts as a lesion.
        lesion_frames: The fewest frames in which the reference must see a lesion.
    """

    mean_agreement: _Share | None = None
    worst_agreement: _Share | None = None
    lesions_lost: _Count | None = None
    lesions_added: _Count | None = None
    dice_loss: _Share | None = None
    small_dice_loss: _Share | None = None
    checkpoint_dice_loss: _Share | None = None
    speck_margin: Annotated[float, Meta(ge=0, le=10)] | None = None
    lesion_frames: _Count | None = None

    @property
    def given(self) -> dict[str, float]:
        return {name: float(limit) for name, limit in asdict(self).items() if limit is not None}


def default_limits(precision: Precision) -> dict[str, float]:
    column = ("fp32", "fp16", "int8").index(precision)
    return {name: float(limits[column]) for name, limits in _DEFAULTS.items()}


def bundle_limits(manifest: Manifest, overrides: Mapping[str, float]) -> dict[str, float]:
    """The precision's defaults, then the manifest's own limits, then `overrides`."""
    given = manifest.gate_limits | dict(overrides)
    limits = default_limits(manifest.precision) | given
    if "checkpoint_dice_loss" not in given:  # it includes what rounding costs
        limits["checkpoint_dice_loss"] = max(limits["checkpoint_dice_loss"], limits["dice_loss"])
    return limits | {"known_answer_error": manifest.known_answer_tolerance}


def within(name: str, value: float, limit: float) -> bool:
    """NaN is never within a limit."""
    return value >= limit if name in AT_LEAST else value <= limit


def is_disagreement(breached: Collection[str]) -> bool:
    """Too few lesions and damaged videos are the data's faults, and prove nothing of the bundle."""
    return any(name not in ("lesion_frames", "damaged_videos") for name in breached)


def breaches(measured: Mapping[str, float], limits: Mapping[str, float]) -> list[str]:
    """The names of the measures that are past their limits."""
    return [
        name
        for name, limit in limits.items()
        if name in measured and not within(name, measured[name], limit)
    ]
