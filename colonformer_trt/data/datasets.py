"""Data sets: images paired with their labels, checked before any long work."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import absolute
from colonformer_trt.data.annotations import Outlines
from colonformer_trt.data.colours import Colour
from colonformer_trt.data.declaration import how_to_declare
from colonformer_trt.data.groups import with_declared_groups
from colonformer_trt.data.headers import FORMATS, read_header, turned
from colonformer_trt.data.labelling import Paired, class_names, label_samples, pair_layout
from colonformer_trt.data.layouts import Layout, find_layouts
from colonformer_trt.data.masks import check_class_number
from colonformer_trt.data.pairing import Pairing, describe_ambiguous
from colonformer_trt.data.samples import DataSet, Sample


class FoundSet(NamedTuple):
    """A set as it lies on disk, faults and all."""

    dataset: DataSet
    folder: Path
    pairing: Pairing
    meaning: str  # what counts as polyp
    unclear: InputError | None = None  # why its samples cannot be used


def find_datasets(folder: Path | str) -> list[DataSet]:
    """The set in `folder`, or one for each sub-folder.

    Raises InputError, naming the files, unless every image has one truth of its own size.
    """
    found = find_sets(folder, strict=True)
    for each in found:
        if each.unclear:
            raise each.unclear
        _check_sizes(each.dataset)
    return [each.dataset for each in found]


def find_frames(folder: Path | str) -> list[DataSet]:
    """Pictures with no masks, as one set for each folder that holds some."""
    root = Path(folder)
    layouts = _layouts(root)
    if any(each.masks for each in layouts):
        raise InputError(f"{root} holds masks. Give it as --data, or give only its images.")
    sets = [
        DataSet(
            _name(each.folder, root),
            [Sample(file.stem, file, None, group=each.group) for file in each.images],
        )
        for each in layouts
    ]
    return with_declared_groups(sets, [each.folder for each in layouts])


def find_images(folder: Path | str) -> list[Path]:
    """Every picture in or under `folder`, labelled or not, without masks and contours."""
    images = [image for layout in _layouts(Path(folder)) for image in layout.images]
    if not images:
        raise InputError(f"{folder} holds masks but no images.")
    return images


def has_masks(folder: Path | str) -> bool:
    """Whether anything in or under `folder` is labelled, paired or not."""
    return any(layout.is_labelled for layout in _layouts(Path(folder)))


def find_sets(folder: Path | str, *, strict: bool = False) -> list[FoundSet]:
    """What `find_datasets` sees. Unless `strict`, unpaired files are listed, not refused."""
    root = Path(folder)
    layouts = _layouts(root)
    # A figure beside the sets' folders is no set.
    parents = {parent for each in layouts if each.is_labelled for parent in each.folder.parents}
    wholes: dict[object, list[Paired]] = {}
    for layout in (each for each in layouts if each.is_labelled or each.folder not in parents):
        for paired in pair_layout(layout):
            if strict:
                _check_pairing(paired)
            wholes.setdefault(layout.whole or paired.layout.folder, []).append(paired)
    found, numbers = [], dict[Colour, Path]()
    names = class_names(chain(*wholes.values()))
    for clips in wholes.values():
        try:
            samples, meaning, unclear = *label_samples(clips, names), None
            check_class_number(next((s.labels for s in chain(*samples)), None), numbers)
        except InputError as error:
            samples, meaning, unclear = list(map(_unlabelled, clips)), "unclear", error
        for (layout, pairing, _), own in zip(clips, samples, strict=True):
            whole = _name(layout.whole, root) if layout.whole and len(layouts) > 1 else None
            dataset = DataSet(_name(layout.folder, root), own, whole)
            found.append(FoundSet(dataset, layout.folder, pairing, meaning, unclear))
            unclear = None  # once for all its clips
    sets = with_declared_groups([each.dataset for each in found], [each.folder for each in found])
    return [each._replace(dataset=own) for each, own in zip(found, sets, strict=True)]


def _unlabelled(paired: Paired) -> list[Sample]:
    """So that its other faults can still be found."""
    is_picture = paired.layout.kind == "masks"
    return [Sample(i.stem, i, mask if is_picture else None) for i, mask in paired.pairing.pairs]


def _layouts(folder: Path) -> list[Layout]:
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    if layouts := find_layouts(folder):
        return layouts
    raise InputError(f"{folder} holds no images ({FORMATS}).")


def _name(folder: Path, root: Path) -> str:
    if folder == root:
        return absolute(root).name
    return folder.relative_to(root).as_posix()


def _check_pairing(found: Paired) -> None:
    _, images, masks, ambiguous = found.pairing
    if images and not (masks or ambiguous or found.pairing.pairs):
        raise InputError(
            f"Found no masks for the images in {images[0].parent} "
            f"({name_some([path.name for path in images])}). "
            "Give the folder that holds both images/ and masks/. "
            "Or are these frames polyp-free? "
            + how_to_declare(images[0].parent.parent, f'polyp_free = ["{images[0].parent.name}"]')
        )
    faults = [
        f"{what} {name_some([path.name for path in files])}"
        for what, files in (("no mask for", images), ("no image for", masks))
        if files
    ]
    if ambiguous:
        faults.append(f"more than one candidate among {describe_ambiguous(ambiguous)}")
    if faults:
        raise InputError(
            f"{found.layout.folder} has {'; '.join(faults)}. "
            "Give each image one mask of the same name "
            "(all black if it shows no polyp); ctrt-data lists every fault."
        )


def _check_sizes(dataset: DataSet) -> None:
    faults = []
    for sample in dataset.samples:
        image = mask = read_header(sample.image).size
        if sample.mask:
            drawn = (
                sample.labels.size
                if isinstance(sample.labels, Outlines)
                else read_header(sample.mask).size
            )
            mask = turned(drawn, sample.orientation)
        if image != mask:
            faults.append(f"{sample.image} is {image} but {sample.mask} is {mask}")
    if faults:
        raise InputError(
            f"Sizes differ: {name_some(faults, most=3)}. Save each mask at its image's size."
        )
