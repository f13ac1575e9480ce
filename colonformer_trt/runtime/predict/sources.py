"""What the user asked to predict: images, videos, folders of them, or a camera."""

import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import absolute
from colonformer_trt.core.progress import note
from colonformer_trt.data.images import is_image, list_images, list_visible
from colonformer_trt.data.layouts import find_layouts
from colonformer_trt.data.pairing import split_mixed
from colonformer_trt.data.video import is_video
from colonformer_trt.runtime.predict.names import File, result_names

Kind = Literal["image", "video", "camera"]

_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".gif", ".jp2", ".jxl")
_STREAM = re.compile(r"(rtsps?|rtmp|rtp|udp|tcp|srt|https?)://([^/?#]*)(.*)", re.IGNORECASE)


class Source(NamedTuple):
    kind: Kind
    address: str  # a path, a camera's number or a stream's URL
    name: str  # its results' path inside the output folder, without a suffix

    @property
    def label(self) -> str:
        """The address without any password or token, for messages and result files."""
        stream = _STREAM.match(self.address) if self.kind == "camera" else None
        if not stream:
            return self.address
        # An @ further on may end a password that holds a slash.
        return f"{stream[1]}://{'' if '@' in stream[3] else stream[2].rpartition('@')[2]}"


def find_sources(given: Iterable[Path | str], *, frame_folders: bool = False) -> list[Source]:
    """Expand folders, and drop repeats. No two sources get the same name.

    With `frame_folders`, a folder of images is one recording.
    """
    files: dict[str, File] = {}
    cameras = []
    addresses = list(map(str, given))
    for address in addresses:
        if _is_camera(address):
            cameras.append(address)
            continue
        if frame_folders and (folders := _frame_folders(Path(address))):
            for path in folders:
                place = absolute(path)
                name = place.name.removesuffix("_frames") or place.name  # as REAL-Colon has it
                files.setdefault(str(place), File(str(path), str(place.parent), name))
            if not any(map(is_video, list_visible(Path(address)))):
                continue
        for path, set_name in _files(Path(address), several=len(addresses) > 1):
            place = absolute(path)
            file = File(str(path), sys.intern(str(place.parent)), set_name + place.stem)
            if not (frame_folders and path != Path(address) and is_image(path)):
                files.setdefault(str(place), file)
    if cameras and len(cameras) + len(files) > 1:
        raise InputError("A camera runs until it is stopped, so it must be the only source.")
    if cameras:
        # A live run cannot be repeated, so it never takes the name of an earlier one.
        return [Source("camera", cameras[0], time.strftime("camera-%Y%m%d-%H%M%S"))]
    if not files:
        raise InputError("Give an image, a video, a folder or a camera.")
    return [
        Source(_kind(Path(file.address)), file.address, name)
        for file, name in zip(files.values(), result_names(files.values()), strict=True)
    ]


def _kind(path: Path) -> Kind:
    return "image" if is_image(path) and not path.is_dir() else "video"


def _frame_folders(path: Path) -> list[Path]:
    """The folder itself if it holds images, or else those in it that do."""
    if not path.is_dir():
        return []
    if sets := [each for each in find_layouts(path) if each.is_labelled]:  # leave their masks out
        return sorted({image.parent for each in sets for image in each.images})
    inside = (each for each in list_visible(path) if each.is_dir())
    return [path] if list_images(path) else list(filter(list_images, inside))


def _is_camera(address: str) -> bool:
    path = Path(address)
    if _STREAM.match(address) or path.is_char_device() or path.is_fifo():
        return True
    if sys.platform == "win32" and address.startswith("video="):
        return True
    return bool(re.fullmatch(r"[0-9]{1,3}", address)) and not path.exists()


def _files(path: Path, *, several: bool) -> list[tuple[Path, str]]:
    """Each file, and the sub-folder that its results go in."""
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        if not _is_media(path):
            raise InputError(
                f"{path} is not named as an image (.jpg, .png, .tif, ...) or a video (.mp4, .avi, "
                ".mkv, ...). If it is a model, put --model before it."
            )
        return [(path, "")]
    entries = list_visible(path)
    files = [entry for entry in entries if _is_media(entry) and not entry.is_dir()]
    images = split_mixed(list(filter(is_image, files)))[0]
    folders = [entry for entry in entries if entry.is_dir() and not _holds_results(entry, path)]
    _leave_out("in another format", (e for e in entries if e.suffix.lower() in _UNREAD_SUFFIXES))
    _leave_out("as masks, by their names", sorted(set(filter(is_image, files)) - set(images)))
    if files := images + list(filter(is_video, files)):
        _leave_out("as sub-folders", folders)
        return [(file, "") for file in files]
    groups = [each for each in find_layouts(path) if not _holds_results(each.folder, path)]
    if sets := [each for each in groups if each.is_labelled and each.images]:
        _leave_out(
            "beside the labelled sets", (each.folder for each in groups if not each.is_labelled)
        )
        own_name = (path.absolute().name,) * several
        return [
            (image, "".join(f"{part}/" for part in each.folder.relative_to(path).parts or own_name))
            for each in sets
            for image in each.images
        ]
    cure = f" Sub-folders are not searched: name one ({name_some(folders, 3)})."
    cure = f"{cure} If each holds a recording's frames, give --fps." if folders else ""
    raise InputError(f"{path} holds no images or videos.{cure}")


def _holds_results(folder: Path, top: Path) -> bool:
    """Overlays beside their masks would pass for a labelled set."""
    places = (place for place in (folder, *folder.parents) if place.is_relative_to(top))
    return any(
        ((place / "events").is_dir() and any(place.glob("*.jsonl")))
        or ((place / "regions").is_dir() and (place / "masks").is_dir())
        for place in places
    )


def _leave_out(why: str, paths: Iterable[Path]) -> None:
    if names := list(paths):
        note(f"Left out {why}: {name_some(names, 3)}")


def _is_media(path: Path) -> bool:
    return is_image(path) or is_video(path)
