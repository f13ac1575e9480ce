"""Outlines from annotation tools: COCO, YOLO and LabelMe. Each is drawn only when it is read."""

import base64
import hashlib
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import read_text
from colonformer_trt.core.frames import Size
from colonformer_trt.core.text import folded
from colonformer_trt.data.classes import yolo_names
from colonformer_trt.data.masks import Truth
from colonformer_trt.data.pairing import Pairing, pair_files

T = TypeVar("T")

_CIRCLE_POINTS = 72


class RunLengths(NamedTuple):
    counts: str | NDArray[np.int64]  # down each column in turn, from a run of background
    size: Size


class Patch(NamedTuple):
    png: bytes
    x: int
    y: int


# An array is a polygon's N×2 corners. Text names a shape that is no outline, such as a box.
Shape = NDArray[np.float64] | RunLengths | Patch | str


class Annotated(NamedTuple):
    """One image's shapes, each with its class."""

    shapes: list[tuple[str, Shape]]
    size: Size | None  # None if corners are shares of the picture's sides


class Annotations(NamedTuple):
    pairing: Pairing  # each image with the file that annotates it
    by_image: dict[Path, Annotated]
    classes: list[str]


@dataclass(frozen=True, eq=False)
class Outlines:
    """One image's truth."""

    size: Size
    polyps: Sequence[Shape]
    ignored: Sequence[Shape]
    source: str  # for messages

    def draw(self) -> Truth:
        polyp = self._filled(self.polyps)
        ignored = self._filled(self.ignored) & ~polyp if self.ignored else None
        return Truth(polyp * np.uint8(255), ignored)

    def sha256(self) -> str:
        return hashlib.sha256(
            b"".join(p.tobytes() for p in self.draw() if p is not None)
        ).hexdigest()

    def _filled(self, shapes: Sequence[Shape]) -> NDArray[np.bool_]:
        mask = np.zeros((self.size.height, self.size.width), np.bool_)
        for shape in shapes:
            try:
                mask |= _fill(shape, self.size)
            except (ValueError, OSError):
                raise InputError(f"{self.source} has a damaged mask. Export it again.") from None
        return mask


def _fill(shape: Shape, size: Size) -> NDArray[np.bool_]:
    from pycocotools import mask as coco

    if isinstance(shape, Patch):
        whole = Image.new("L", (size.width, size.height))
        whole.paste(Image.open(io.BytesIO(shape.png)).convert("L"), (shape.x, shape.y))
        return np.asarray(whole) > 0
    encoded: Any
    if isinstance(shape, np.ndarray):
        (encoded,) = coco.frPyObjects([shape.ravel().tolist()], size.height, size.width)
        return coco.decode(encoded) > 0
    assert isinstance(shape, RunLengths)
    counts = _unpacked(shape.counts) if isinstance(shape.counts, str) else shape.counts
    if shape.size != size or counts.sum() != size.width * size.height:
        raise ValueError("the runs do not cover the picture")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size.width, size.height).T


def _unpacked(text: str) -> NDArray[np.int64]:
    """COCO's packed runs. pycocotools would give stray memory for the part that they miss.

    Each number is five bits a letter, low first, with a bit for "more" and, last, a sign. From
    the fourth on, it is the change from the run two before.
    """
    counts: list[int] = []
    for letters in re.findall(r"[P-o]{0,7}[0-O]", text):
        value = sum((ord(letter) - 48 & 31) << 5 * place for place, letter in enumerate(letters))
        if letters[-1] >= "@":
            value -= 1 << 5 * len(letters)
        counts.append(value + (counts[-2] if len(counts) > 2 else 0))
    return np.array(counts, np.int64)


def annotation_kind(file: Path) -> str | None:
    """ "coco" or "labelme", for a JSON file of either."""
    data = file.read_bytes().replace(b"\0", b"")  # UTF-16 is named when it is read
    if b'"imagePath"' in data or b'"shapes"' in data:
        return "labelme"
    return "coco" if b'"annotations"' in data and b'"file_name"' in data else None


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: int
    height: int


class _CocoRuns(msgspec.Struct):
    counts: str | list[int]
    size: tuple[int, int]


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    segmentation: list[list[float]] | _CocoRuns | None = None


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str
    supercategory: str | None = None


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def read_coco(file: Path, images: Sequence[Path]) -> Annotations:
    """A listed image with no annotation is polyp-free. One that is not listed is left unpaired."""
    coco = _decode(file, _Coco)
    names = {category.id: category.name for category in coco.categories}
    entries = {each.id: Annotated([], Size(each.width, each.height)) for each in coco.images}
    if len(entries) < len(coco.images):
        raise InputError(f"{file} gives two images one id. Export it again, as one file.")
    for each in coco.annotations:
        if each.image_id not in entries or each.category_id not in names:
            raise InputError(
                f"{file} annotates image {each.image_id!r} as class {each.category_id!r}, and does "
                "not list both. Export it again."
            )
        shapes = _coco_shapes(each.segmentation, file) or ["a box"]
        entries[each.image_id].shapes.extend((names[each.category_id], shape) for shape in shapes)
    # Roboflow adds a parent class, named after the project, that nothing belongs to.
    used, parents = (
        {a.category_id for a in coco.annotations},
        {c.supercategory for c in coco.categories if c.supercategory != c.name},
    )
    classes = [c.name for c in coco.categories if c.id in used or c.name not in parents]

    by_name = defaultdict(list)
    for image in images:
        by_name[folded(image.name)].append(image)
    pairing, by_image = Pairing([], [], [], []), {}
    for entry in coco.images:
        parts = re.split(r"[/\\]", folded(entry.file_name))
        found = _closest(by_name[parts[-1]], parts, file)
        if not found:
            pairing.lone_partners.append(Path(entry.file_name))
        elif len(found) > 1 or found[0] in by_image:
            pairing.ambiguous.append([*found, file])
        else:
            pairing.pairs.append((found[0], file))
            by_image[found[0]] = entries[entry.id]
    return Annotations(pairing, by_image, classes)


def _closest(images: list[Path], parts: list[str], file: Path) -> list[Path]:
    """Of images with one name, those whose folders the entry, or else the file's name, names."""
    hints = set(re.split(r"[_. -]", folded(file.stem)))

    def closeness(image: Path) -> tuple[int, bool]:
        own = [folded(part) for part in image.parts]
        shared = max(n for n in range(1, len(parts) + 1) if own[-n:] == parts[-n:])
        return shared, folded(image.parent.name) in hints

    best = max(map(closeness, images), default=None)
    return [image for image in images if closeness(image) == best]


def _coco_shapes(given: list[list[float]] | _CocoRuns | None, file: Path) -> list[Shape]:
    if isinstance(given, _CocoRuns):
        counts = given.counts if isinstance(given.counts, str) else np.array(given.counts, np.int64)
        return [RunLengths(counts, Size(*given.size[::-1]))]
    return [_corners(part, file) for part in given or () if len(part) >= 6]


class _LabelMeShape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    shapes: list[_LabelMeShape]
    image_width: int
    image_height: int


def read_labelme(files: Sequence[Path], images: Sequence[Path]) -> Annotations:
    pairing, by_image = pair_files(images, files), {}
    for image, file in pairing.pairs:
        found = _decode(file, _LabelMe)
        shapes = [(each.label, _labelme_shape(each, file)) for each in found.shapes]
        by_image[image] = Annotated(shapes, Size(found.image_width, found.image_height))
    return Annotations(pairing, by_image, _used_classes(by_image.values()))


def _labelme_shape(shape: _LabelMeShape, file: Path) -> Shape:
    points, kind = np.array(shape.points), shape.shape_type or "polygon"
    if kind == "polygon" and len(points) >= 3:
        return points
    if kind == "circle" and len(points) == 2:
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_POINTS, endpoint=False)
        radius = np.linalg.norm(points[1] - points[0])
        return points[0] + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    if kind == "mask" and shape.mask and len(points):
        try:
            return Patch(base64.b64decode(shape.mask), int(points[0, 0]), int(points[0, 1]))
        except ValueError:
            raise InputError(f"{file} has a damaged mask. Save it again.") from None
    return f"a {kind} of {len(points)} points"


def read_yolo(files: Sequence[Path], images: Sequence[Path], folder: Path) -> Annotations:
    """By YOLO's convention, an image with no label file is polyp-free."""
    names, pairing = yolo_names(folder), pair_files(images, files)
    by_image = {
        image: Annotated(list(_yolo_shapes(file, names)), None) for image, file in pairing.pairs
    }
    by_image |= {image: Annotated([], None) for image in pairing.lone_images}
    labelled = dict(pairing.pairs)
    pairs = [(image, labelled.get(image, files[0].parent)) for image in images if image in by_image]
    classes = list(names.values()) or _used_classes(by_image.values())
    return Annotations(pairing._replace(pairs=pairs, lone_images=[]), by_image, classes)


def _yolo_shapes(file: Path, names: Mapping[int, str]) -> Iterator[tuple[str, Shape]]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        where = f"{file}, line {number},"
        try:
            index, *values = map(float, line.split())
        except ValueError:
            raise InputError(f"{where} is not a class's number and its corners.") from None
        if not index.is_integer() or (names and index not in names):
            raise InputError(
                f"{where} has class {index:g}, which is not in {name_some(list(names))}."
            )
        if len(values) < 4 or not all(-0.1 <= value <= 1.1 for value in values):
            raise InputError(f"{where} needs corners as shares of the picture, from 0 to 1.")
        shape = _corners(values, where) if len(values) > 5 else "a box"
        yield names.get(int(index), f"{index:.0f}"), shape


def _corners(values: Sequence[float], where: object) -> NDArray[np.float64]:
    if len(values) % 2:
        raise InputError(f"{where} has a polygon with an x and no y. Export it again.")
    return np.array(values, np.float64).reshape(-1, 2)


def _used_classes(images: Iterable[Annotated]) -> list[str]:
    return list({name: None for image in images for name, _ in image.shapes})


def _decode(file: Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(read_text(file), type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file} is not as its annotation tool writes it: {error}.") from None
