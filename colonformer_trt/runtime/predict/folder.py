"""The output folder. One run holds it at a time, and only --overwrite replaces a result.

Each source's record (`regions/NAME.json`, or its `events.json`) is written first, and carries a
hash of the run. A file with no such record is not ours, and is never touched.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import check_writable
from colonformer_trt.data.images import list_images, list_visible
from colonformer_trt.runtime.predict.sources import Source
from colonformer_trt.runtime.predict.summary import EVENTS_JSON

LOCK = ".ctrt-predict.lock"

VideoFiles = tuple[Path, Path, Path]

_ASIDE = ".ctrt-predict.partial"
_EVENT_FILE = re.compile(r"events\.(html|csv)|[0-9]{4,}\.jpg")


class _Record(msgspec.Struct):
    source: str
    model: str
    run: str | None = None
    complete: bool = False

    @staticmethod
    def read(path: Path) -> "_Record | None":
        with suppress(OSError, msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(path.read_bytes(), type=_Record)
        return None


class OutputFolder:
    """`settings` holds all that shapes a result, other than its source."""

    def __init__(self, path: Path, settings: Sequence[object], *, overwrite: bool) -> None:
        self.path, self._settings, self.overwrite = path, repr(settings), overwrite

    def image_files(self, source: Source) -> tuple[Path, Path, Path]:
        """The mask, the overlay and the regions."""
        path, name = self.path, source.name
        return (
            path / f"masks/{name}.png",
            path / f"overlays/{name}.jpg",
            path / f"regions/{name}.json",
        )

    def video_files(self, source: Source) -> VideoFiles:
        """The line per frame, the overlay video, and the folder of events."""
        path, name = self.path, source.name
        return path / f"{name}.jsonl", path / f"overlays/{name}.mp4", path / f"events/{name}"

    def run_hash(self, source: Source) -> str:
        """With each file's size and time, since recorders give every card's first the same name."""
        place = Path(source.address).resolve()
        files = [] if source.kind == "camera" else list_images(place) if place.is_dir() else [place]
        stamps = [
            (each.st_size, each.st_mtime_ns) for each in map(os.stat, filter(Path.exists, files))
        ]
        once = os.urandom(16) if source.kind == "camera" else place
        return hashlib.sha256(ascii((self._settings, once, stamps)).encode()).hexdigest()

    @contextmanager
    def holding(self, sources: Sequence[Source]) -> Iterator[None]:
        """Take the lock, and refuse before any work if a result would replace anything."""
        check_writable(self.path / LOCK)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another ctrt-predict is writing in {self.path}. Wait, or choose another --out."
            ) from None
        with lock:
            self._check_free(sources)
            yield

    def is_finished(self, source: Source) -> bool:
        """After `holding`: whether an identical run reached this video's end."""
        record = _Record.read(self.video_files(source)[2] / EVENTS_JSON)
        return not self.overwrite and record is not None and record.complete

    @contextmanager
    def writing(self, source: Source, *, overlays: bool) -> Iterator[VideoFiles | None]:
        """After `holding`: where a video's results go, or None if they are all here.

        What a finished run has lost is made again aside, and added only once it is whole.
        """
        lines, overlay, _ = files = self.video_files(source)
        if not self.is_finished(source):
            self.clear(source)
            lines.parent.mkdir(parents=True, exist_ok=True)
            yield files
        elif is_written(lines) and (is_written(overlay) or not overlays):
            yield None
        else:
            aside = self.path / _ASIDE
            shutil.rmtree(aside, ignore_errors=True)  # what a kill left
            aside.mkdir()
            try:
                yield (drafts := (aside / "lines", aside / "overlay", aside))
                record = _Record.read(aside / EVENTS_JSON)
                for draft, path in zip(drafts, (lines, overlay), strict=False):
                    if record and record.complete and draft.exists() and not is_written(path):
                        path.parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(draft, path)
            finally:
                shutil.rmtree(aside)

    def clear(self, source: Source) -> None:
        """After `holding`: remove earlier results, so that none is mistaken for a new one."""
        for path in self._files(source):
            path.unlink(missing_ok=True)

    def _check_free(self, sources: Sequence[Source]) -> None:
        inputs = {os.path.realpath(source.address) for source in sources}
        foreign, earlier, folders = self._rival_masks(sources), [], set()
        for source in sources:
            files = self._files(source)
            folders |= {path.parent for path in files}
            if taken := list(filter(is_written, files)):
                record = _Record.read(files[-1])
                if record is None or inputs & set(map(os.path.realpath, taken)):
                    foreign += taken
                elif not self.overwrite and record.run != self.run_hash(source):
                    earlier.append(source.name)
        for folder in folders:
            check_writable(folder / LOCK)
        if foreign:
            names = name_some([path.relative_to(self.path).as_posix() for path in foreign], 3)
            raise InputError(
                f"{self.path} holds inputs, or files that ctrt-predict did not write, in the way: "
                f"{names}.\nChoose another --out, or move them. Nothing was changed."
            )
        if earlier:
            raise InputError(
                f"{self.path} has results for {name_some(earlier, 3)} from another file, model or "
                "options.\nChoose another --out, or give --overwrite. Nothing was changed."
            )

    def _files(self, source: Source) -> list[Path]:
        """The record comes last."""
        if source.kind == "image":
            return list(self.image_files(source))
        *files, events = self.video_files(source)
        inside = list_visible(events) if events.is_dir() else []
        return [*files, *(p for p in inside if _EVENT_FILE.fullmatch(p.name)), events / EVENTS_JSON]

    def _rival_masks(self, sources: Sequence[Source]) -> list[Path]:
        """In a data set's own folder, `masks/7.png` would land beside the true `masks/7.jpg`."""
        masks = {self.image_files(source)[0] for source in sources if source.kind == "image"}
        return [
            path
            for folder in filter(Path.is_dir, {mask.parent for mask in masks})
            for path in list_images(folder)
            if path.suffix != ".png" and path.with_suffix(".png") in masks
        ]


def is_written(path: Path) -> bool:
    """A power cut can leave a new file empty. With nothing to keep, it counts as absent."""
    return os.path.lexists(path) and path.lstat().st_size > 0


def is_partial(lines: Path) -> bool:
    """Whether the run that wrote a video's lines says that it did not reach the end."""
    stem = lines.absolute().with_suffix("")
    summaries = (out / "events" / stem.relative_to(out) / EVENTS_JSON for out in stem.parents)
    summary = next(filter(Path.is_file, summaries), None)
    return summary is not None and not ((record := _Record.read(summary)) and record.complete)
