"""Deployment settings, from a profile's TOML file and from options."""

from pathlib import Path
from typing import Any

import msgspec

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import (
    YUV_FORMATS,
    Box,
    Color,
    FrameFormat,
    PixelFormat,
    Size,
    is_hd,
)
from colonformer_trt.core.manifest import CalibrationMethod, Contract, Precision, make_contract
from colonformer_trt.core.options import Record, convert, read_toml
from colonformer_trt.core.packaged import settings_file
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.engine.targets import parse_target
from colonformer_trt.evaluation.gate.limits import GateLimits


class Profile(Record, frozen=True):
    """docs/export.md describes each key."""

    precision: Precision = "fp32"
    size: int | str | None = None
    batch: int = 1
    frame: str | None = None
    pixel_format: PixelFormat | None = None
    color: Color | None = None
    crop: str | tuple[int, int, int, int] | None = None
    interlaced: bool = False
    threshold: float = 0.5
    engine: bool = True
    target: str | None = None
    calib_method: CalibrationMethod | None = None
    gate: GateLimits = GateLimits()

    @classmethod
    def load(cls, path: Path | str | None = None, **options: Any) -> "Profile":
        """Read a profile, if given, and let the options that are not None override it."""
        values = msgspec.to_builtins(
            read_toml(settings_file("profile", path), cls) if path else cls()
        )
        given = {key: value for key, value in options.items() if value is not None}
        if "target" in given:
            values["engine"] = True
        if given.get("engine") is False:
            values["target"] = None
        if str(given.get("pixel_format", "uyvy")).lower() not in YUV_FORMATS:
            values["color"] = None
        profile = convert(values | given, cls, "options")
        if profile.target is not None:
            parse_target(profile.target)
            if not profile.engine:
                raise InputError("A target is for building an engine. Drop it, or --no-engine.")
        return profile

    def contract(self, weights: WeightsInfo) -> Contract:
        size = None if self.size is None else Size.parse(self.size)
        return make_contract(weights, size, self.frame_format(), self.batch, self.threshold)

    def frame_format(self) -> FrameFormat | None:
        if self.frame is None:
            if self.pixel_format or self.color or self.crop or self.interlaced:
                raise InputError(
                    "--pixel-format, --color, --crop and --interlaced need --frame WxH."
                )
            return None
        size = Size.parse(self.frame)
        layout = self.pixel_format or "rgb"
        color = self.color
        if color is None and layout in YUV_FORMATS:
            color = "bt709-limited" if is_hd(size) else "bt601-limited"
        crop = None if self.crop is None or self.crop == "none" else Box.parse(self.crop)
        if crop == size.whole:
            crop = None
        return FrameFormat(size, layout, color, crop, self.interlaced)
