"""An output folder that replaces only its own results.

A hidden ledger lists each file written, with its source, size and time. So a second run may
refresh a result, while an input, a mask corrected by hand or another source's result is safe.
"""

import json
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.images import list_images, list_visible
from colonformer_trt.report.outputs import check_output
from colonformer_trt.runtime.predict.sources import Source

LEDGER = ".ctrt-predict.jsonl"


class OutputFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._ledger = self.path / LEDGER
        check_output(self._ledger, [".jsonl"])
        self._lock = threading.Lock()
        self._written: dict[str, tuple[str, list[int] | None]] = {}
        with suppress(FileNotFoundError), self._ledger.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # a line cut short by a full disk
                    name, origin, stamp = json.loads(line)
                    self._written[name] = origin, stamp

    def image_files(self, source: Source) -> list[Path]:
        """The mask, the overlay and the regions."""
        names = ("masks/{}.png", "overlays/{}.jpg", "regions/{}.json")
        return [self.path / name.format(source.name) for name in names]

    def video_files(self, source: Source) -> list[Path]:
        """The line per frame, the overlay video, and the folder of events."""
        names = ("{}.jsonl", "overlays/{}.mp4", "events/{}")
        return [self.path / name.format(source.name) for name in names]

    def check_free(self, sources: Sequence[Source]) -> None:
        """Refuse, before any work, if a result would take the place of anything else."""
        wanted = [(path, source) for source in sources for path in self._files(source)]
        for folder in {path.parent for path, _ in wanted}:
            check_output(folder / LEDGER, [".jsonl"])
        clashes = [
            f"{self._name(path)} ({reason})"
            for path, source in wanted
            if (reason := self._objection(path, source))
        ]
        clashes += (f"{self._name(path)} (another mask)" for path in self._rival_masks(sources))
        if clashes:
            raise InputError(
                f"{self.path} holds files that are in the way: {name_some(clashes, 3)}.\n"
                "Choose another --out, or move them. Nothing was changed."
            )

    def clear(self, source: Source) -> None:
        """Remove the source's earlier results, so that none is mistaken for a new one."""
        for path in self._files(source):
            if not self._objection(path, source):
                path.unlink(missing_ok=True)

    @contextmanager
    def writing(self, source: Source, *paths: Path) -> Iterator[None]:
        """Enter `paths` first as unfinished, so that a run that is killed still owns them."""
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._enter(source, ((path, None) for path in paths))
        try:
            yield
        finally:
            self._enter(source, ((path, _stamp(path)) for path in paths))

    def _files(self, source: Source) -> list[Path]:
        if source.kind == "image":
            return self.image_files(source)
        *files, events = self.video_files(source)
        return files + (list_visible(events) if events.is_dir() else [events])

    def _objection(self, path: Path, source: Source) -> str | None:
        if not os.path.lexists(path):
            return None
        origin, stamp = self._written.get(self._name(path), (None, None))
        if origin is None:
            return "not written by ctrt-predict"
        if source.kind == "camera" or origin != _origin(source):
            return f"the result for {origin}"
        return "changed since it was written" if stamp not in (None, _stamp(path)) else None

    def _rival_masks(self, sources: Sequence[Source]) -> list[Path]:
        """In a data set's own folder, `masks/7.png` would land beside the true `masks/7.jpg`."""
        masks = {self.image_files(source)[0] for source in sources if source.kind == "image"}
        folders = filter(Path.is_dir, {mask.parent for mask in masks})
        present = (path for folder in folders for path in list_images(folder))
        return [path for path in present if path not in masks and path.with_suffix(".png") in masks]

    def _enter(self, source: Source, files: Iterable[tuple[Path, list[int] | None]]) -> None:
        origin = _origin(source)
        lines = [json.dumps([self._name(path), origin, stamp]) + "\n" for path, stamp in files]
        with self._lock, self._ledger.open("a") as ledger:
            ledger.write("".join(lines))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def _origin(source: Source) -> str:
    return source.label if source.kind == "camera" else os.path.realpath(source.address)


def _stamp(path: Path) -> list[int]:
    """Empty for a file that is not there."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        return [status.st_size, status.st_mtime_ns]
    return []
