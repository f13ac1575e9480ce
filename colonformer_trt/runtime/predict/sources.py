"""What the user asked to predict, and the name that each source's results get."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.images import is_image, list_visible
from colonformer_trt.data.video import is_video

Kind = Literal["image", "video", "camera"]

_STREAM = re.compile(r"(rtsps?|rtmp|rtp|udp|tcp|srt|https?)://(?:[^/]*@)?([^/?]*)", re.IGNORECASE)


class Source(NamedTuple):
    kind: Kind
    address: str  # a path, a camera's number or a stream's URL
    name: str  # its results' path inside the output folder, without a suffix

    @property
    def label(self) -> str:
        """The address without any password or token, for messages and result files."""
        stream = _STREAM.match(self.address) if self.kind == "camera" else None
        return f"{stream[1]}://{stream[2]}" if stream else self.address


def find_sources(given: Iterable[Path | str]) -> list[Source]:
    """Expand folders, and drop repeats. No two sources get the same name."""
    files: dict[Path, Path] = {}
    cameras = []
    for address in map(str, given):
        if _is_camera(address):
            cameras.append(address)
            continue
        for path in _files(Path(address)):
            files.setdefault(Path(os.path.abspath(path)), path)  # noqa: PTH100 (keeps links)
    if cameras and len(cameras) + len(files) > 1:
        raise InputError("A camera runs until it is stopped, so it must be the only source.")
    if cameras:
        # A live run cannot be repeated, so it never takes the name of an earlier one.
        return [Source("camera", cameras[0], time.strftime("camera-%Y%m%d-%H%M%S"))]
    if not files:
        raise InputError("Give an image, a video, a folder or a camera.")
    return [
        Source("image" if is_image(path) else "video", str(path), name)
        for path, name in zip(files.values(), _names(list(files)), strict=True)
    ]


def _is_camera(address: str) -> bool:
    path = Path(address)
    if _STREAM.match(address) or path.is_char_device() or path.is_fifo():
        return True
    return bool(re.fullmatch(r"[0-9]{1,3}", address)) and not path.exists()


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        if not _is_media(path):
            raise InputError(
                f"{path} is not named as an image (.jpg, .png, .tif, ...) or a video (.mp4, .avi, "
                ".mkv, ...). If it is a model, put --model before it."
            )
        return [path]
    entries = list_visible(path)
    if files := [entry for entry in entries if _is_media(entry) and not entry.is_dir()]:
        return files
    folders = [entry for entry in entries if entry.is_dir()]
    cure = f" Sub-folders are not searched: name one ({name_some(folders, 3)})." if folders else ""
    raise InputError(f"{path} holds no images or videos.{cure}")


def _is_media(path: Path) -> bool:
    return is_image(path) or is_video(path)


def _names(paths: Sequence[Path]) -> list[str]:
    """Stems. Where those clash, folders tell files apart, then suffixes, then numbers."""
    stems = {(path.parent, path.stem.casefold()) for path in paths}
    across_folders = len({stem for _, stem in stems}) < len(stems)
    prefixes = _telling_parts({path.parent for path in paths}) if across_folders else {}
    short = [prefixes.get(path.parent, "") + path.stem for path in paths]
    uses = Counter(name.casefold() for name in short)
    names, taken = [], set()
    for path, name in zip(paths, short, strict=True):
        unique = name = name + path.suffix if uses[name.casefold()] > 1 else name
        number = 1
        while unique.casefold() in taken:  # many file systems ignore letter case
            number += 1
            unique = f"{name}-{number}"
        taken.add(unique.casefold())
        names.append(unique)
    return names


def _telling_parts(folders: set[Path]) -> dict[Path, str]:
    """Each folder without the start and end that all share: `A/images`, `B/images` give A/, B/."""
    parts = {folder: list(folder.parts[1:]) for folder in folders}
    for end in (0, -1):
        while all(parts.values()) and len({each[end] for each in parts.values()}) == 1:
            for each in parts.values():
                del each[end]
    return {folder: "".join(f"{part}/" for part in each) for folder, each in parts.items()}
