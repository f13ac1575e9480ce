"""Reading masks. What their values mean is decided once for a set: docs/data.md has the rules."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.colours import (
    BLACK,
    NOISE,
    WHITE,
    Colour,
    Pixels,
    brightest_channel,
    class_colours,
    is_near,
)
from colonformer_trt.data.declaration import how_to_declare
from colonformer_trt.data.headers import read_header
from colonformer_trt.data.images import decode
from colonformer_trt.data.iteration import evenly, read_ahead

HALF = 127
SAMPLED = 64  # masks that decide for a set. Every other is held to the decision as it is read
_BRIGHT = 192  # a polyp drawn darker than this is measured against its own level


class Truth(NamedTuple):
    levels: NDArray[np.uint8]  # H×W: 0 for background and 255 for polyp, with any soft edge kept
    ignored: NDArray[np.bool_] | None = None  # their level is 0


@dataclass(frozen=True)
class MaskValues:
    """What a set's masks mean. Unless `declared`, one colour on black is all that counts."""

    folder: Path  # the set's
    polyp: tuple[Colour, ...] = (WHITE,)
    ignore: tuple[Colour, ...] = ()
    declared: bool = False

    def read(self, path: Path) -> Truth:
        return self.interpret(path, *_read_colours(path))

    def interpret(self, path: Path, pixels: Pixels, colours: list[Colour], lossy: bool) -> Truth:
        if self.declared:
            return self._by_nearest(pixels, colours, lossy)
        (own,) = self.polyp
        colours = _unlike(self.ignore, colours)
        if colours and not is_near(colours[0], own, lossy):
            colours.insert(0, own)
        if len(colours) > 1:
            raise _unclear(self.folder, f"{path} has, with the rest of its set,", colours)
        if self.ignore:
            return self._by_nearest(pixels, [], lossy)
        level = brightest_channel(pixels)
        peak = max(colours[0] if colours else own)
        if peak >= _BRIGHT:
            return Truth(level)
        if not colours and peak <= NOISE:  # noise must not pass for a class's number
            return Truth(np.zeros_like(level))
        return Truth(np.asarray(cv2.convertScaleAbs(level, alpha=255 / peak), np.uint8))

    def _by_nearest(self, pixels: Pixels, drawn: list[Colour], lossy: bool) -> Truth:
        """Each pixel takes the nearest colour's meaning. Undeclared colours are background."""
        named = self.polyp + self.ignore
        others = [
            c for c in (*drawn, BLACK) if not any(is_near(c, n) if lossy else c == n for n in named)
        ]
        rgb = pixels if pixels.ndim == 3 else cv2.merge([pixels] * 3)
        nearest, least = (
            np.zeros(rgb.shape[:2], np.uint8),
            np.full(rgb.shape[:2], np.inf, np.float32),
        )
        for colour in (*others, *named):
            gaps = cv2.absdiff(rgb, np.full_like(rgb, colour)).astype(np.float32)
            distance = cv2.transform(gaps * gaps, np.ones((1, 3)))
            if colour in named and max(colour) <= NOISE and not lossy:  # a number, not a shade
                distance[distance > 0] = np.inf
            kind = 1 if colour in self.polyp else 2 if colour in self.ignore else 0
            nearest[distance < least] = kind
            np.minimum(least, distance, out=least)
        return Truth((nearest == 1) * np.uint8(255), nearest == 2 if self.ignore else None)

    def __str__(self) -> str:
        ignored = f"; {_listed(self.ignore)} ignored" if self.ignore else ""
        return _listed(self.polyp) + ignored


def read_mask(path: Path) -> NDArray[np.bool_]:
    """True on the polyp. A set's masks are read through its samples; this is for a lone file."""
    return read_mask_levels(path) > HALF


def read_mask_levels(path: Path) -> NDArray[np.uint8]:
    path = Path(path)
    pixels, colours, lossy = _read_colours(path)
    if len(colours) > 1:
        raise _unclear(path.parent, f"{path} has", colours)
    own = colours[0] if colours else _speck_colour(pixels, lossy)
    return MaskValues(path.parent, (own,)).interpret(path, pixels, colours, lossy).levels


def decide_values(
    files: Sequence[Path], folder: Path, polyp: Sequence[Colour], ignore: Sequence[Colour]
) -> MaskValues:
    """The declared values, or else the one colour that the masks have on black."""
    if polyp:
        return MaskValues(folder, tuple(polyp), tuple(ignore), declared=True)
    drawn, cornered, fallback = [], [], WHITE
    for pixels, colours, lossy in _drawn_masks(files):
        drawn.append(_unlike(ignore, colours))
        corners = brightest_channel(pixels)[[0, 0, -1, -1], [0, -1, 0, -1]]
        cornered.append(not ignore and np.count_nonzero(corners > pixels.max() // 2) >= 3)
        if not colours:
            fallback = _speck_colour(pixels, lossy)
    plain = [own for own in drawn if len(own) <= 1]
    found: list[Colour] = []
    # A few odd files do not make the set unclear: each is refused by name when it is read.
    for own in plain if 2 * len(plain) > len(drawn) and not ignore else drawn:
        found += _unlike(found, own)
    if len(found) > 1:
        raise _unclear(folder, f"The masks of {folder} have", sorted(found))
    if sum(cornered) > len(cornered) / 2:
        raise InputError(
            f"In the masks of {folder}, {_listed(found)} fills the corners as a background would. "
            "The values found are that and 0. Which is the polyp? "
            + how_to_declare(folder, "polyp = [0]")
        )
    return MaskValues(folder, tuple(found or [fallback]), tuple(ignore))


def check_class_number(values: object, seen: dict[Colour, Path]) -> None:
    """Neighbouring sets whose masks hold only 1 and only 2 show two classes, not two styles."""
    if isinstance(values, MaskValues) and not values.declared and max(values.polyp[0]) <= NOISE:
        seen.setdefault(values.polyp[0], values.folder)
        if len(seen) > 1:
            subject = f"The masks of {name_some(list(seen.values()))} have"
            raise _unclear(values.folder.parent, subject, sorted(seen))


def _unlike(known: Sequence[Colour], colours: Sequence[Colour]) -> list[Colour]:
    return [c for c in colours if not any(is_near(c, each) for each in known)]


def _speck_colour(pixels: Pixels, lossy: bool) -> Colour:
    """For a polyp too small to have a flat area: white, unless it is clearly a darker colour."""
    level = brightest_channel(pixels)
    if not (2 * NOISE < level.max() < _BRIGHT and (lossy or pixels.ndim == 3)):
        return WHITE
    median = np.median(pixels[level > level.max() // 2], axis=0)
    return tuple(np.broadcast_to(median, 3).astype(int).tolist())


def values_found(files: Sequence[Path]) -> str:
    return _listed(list({c: None for _, colours, _ in _drawn_masks(files) for c in colours})) or "0"


def _drawn_masks(files: Sequence[Path]) -> Iterator[tuple[Pixels, list[Colour], bool]]:
    """Of an even sample or, if those are all empty, the first that is not."""

    def read(file: Path) -> tuple[Pixels, list[Colour], bool] | None:
        with suppress(InputError):  # it is reported when it is used
            mask = pixels, colours, _ = _read_colours(file)
            return mask if colours or pixels.max() > 2 * NOISE else None
        return None

    sample = filter(None, read_ahead(read, (files[index] for index in evenly(SAMPLED, len(files)))))
    if first := next(sample, None) or next(filter(None, map(read, files)), None):
        yield from chain([first], sample)


def _read_colours(path: Path) -> tuple[Pixels, list[Colour], bool]:
    stored, lossy = read_stored(path)
    pixels = _eight_bit(stored)
    if lossy and 0 < pixels.max() <= 3 and _is_shape(brightest_channel(pixels) > 0):
        raise InputError(
            f"{path} looks like a 0/1 mask, which lossy compression destroys. "
            "Save it as PNG, or as 0 and 255."
        )
    return pixels, class_colours(pixels, lossy), lossy


def _unclear(folder: Path, subject: str, colours: Sequence[Colour]) -> InputError:
    lines = "polyp = []   # its values, of those above", "ignore = []  # any that should not count"
    return InputError(
        f"{subject} several class colours ({_listed(colours)}). Which is the polyp? "
        + how_to_declare(folder, *lines)
    )


def _listed(colours: Sequence[Colour]) -> str:
    """As TOML has them."""
    return name_some([c[0] if len(set(c)) == 1 else list(c) for c in colours], most=12)


def read_stored(path: Path) -> tuple[Pixels, bool]:
    """A mask or map at its own depth, H×W unless it has colour; and whether the file is lossy."""
    header = read_header(path)
    pixels = decode(path, header, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if pixels.dtype.kind != "u" and not (np.isfinite(pixels).all() and pixels.min() >= 0):
        raise InputError(f"{path} holds negative or undefined values. Save it as 0 to 255.")
    if header.transparent:
        pixels = _on_black(pixels, path)
    return _merge_equal_channels(pixels), header.lossy


def _merge_equal_channels(pixels: Pixels) -> Pixels:
    """Grey that was stored as RGB becomes H×W."""
    if pixels.ndim == 2:
        return pixels
    red, green, blue = cv2.split(pixels)
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else pixels


def _on_black(pixels: Pixels, path: Path) -> Pixels:
    """Transparent is background, whatever colour it hides."""
    with Image.open(path) as image:
        alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA").getchannel("A"))
    if alpha.min() == alpha.max() > 0:
        return pixels
    if not pixels[alpha > 0].any():  # drawn in black on a clear layer
        return alpha
    opacity = alpha / alpha.max()
    return np.rint(_eight_bit(pixels).T * opacity.T).T.astype(np.uint8, order="C")


def _eight_bit(pixels: Pixels) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        return pixels
    peak = float(pixels.max())
    if pixels.dtype.kind == "f" and peak <= 1:
        full = 1.0
    elif (pixels[pixels > 255] == peak).all():  # 8-bit values, and at most one deep one
        full, pixels = 255.0, np.minimum(pixels, np.uint8(255))
    else:  # 12- or 16-bit values
        full = 2.0 ** int(peak).bit_length() - 1
    return np.rint(pixels * (255 / full)).astype(np.uint8)


def _is_shape(drawn: NDArray[np.bool_]) -> bool:
    """Whether both sides are mostly solid areas wider than a JPEG block, as noise never is."""
    patch = np.ones((9, 9), np.uint8)
    sides = drawn.view(np.uint8), (~drawn).view(np.uint8)
    return all(cv2.morphologyEx(s, cv2.MORPH_OPEN, patch).sum() > 0.7 * s.sum() for s in sides)
