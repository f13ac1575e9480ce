"""An output folder that replaces only its own results.

A second run may refresh a result, while an input, a mask corrected by hand or another source's
result is safe.
"""

import os
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import check_output
from colonformer_trt.core.progress import note
from colonformer_trt.data.images import list_images, list_visible
from colonformer_trt.runtime.predict.ledger import LEDGER, Entry, Ledger, Stamp, stamp_of
from colonformer_trt.runtime.predict.sources import Source
from colonformer_trt.runtime.predict.summary import EVENTS_JSON, Coverage
from colonformer_trt.runtime.video.interruption import interruption

_EVENT_FILE = re.compile(r"events\.(json|html|csv)|[0-9]{4,}\.jpg")


class OutputFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._ledger = Ledger(self.path)
        check_output(self._ledger.path, [".jsonl"])
        self.discarded = False  # a draft that did not replace the earlier results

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
        entries, folders, clashes = self._ledger.latest_lines(), set(), []
        for source in sources:
            for path in self._files(source):
                folders.add(path.parent)
                if os.path.lexists(path):
                    name = self._name(path)
                    if reason := self._objection(path, source, entries.get(name)):
                        clashes.append(f"{name} ({reason})")
        del entries  # before the folders are listed
        for folder in folders:
            check_output(folder / LEDGER, [".jsonl"])
        clashes += (f"{self._name(path)} (another mask)" for path in self._rival_masks(sources))
        if clashes:
            raise InputError(
                f"{self.path} holds files that are in the way: {name_some(clashes, 3)}.\n"
                "Choose another --out, or move them. Nothing was changed."
            )

    def clear(self, source: Source) -> None:
        """After `check_free`: remove earlier results, so that none is mistaken for a new one."""
        for path in self._files(source):
            if not path.is_dir():
                path.unlink(missing_ok=True)

    @contextmanager
    def renewing(self, source: Source) -> Iterator["OutputFolder"]:
        """Where to record a video. Results give way only to ones that cover as much of it."""
        earlier = self._coverage(source)
        if not earlier.usable:
            self.clear(source)
            yield self
            return
        draft = OutputFolder(self.path / f".draft-{zlib.crc32(os.fsencode(source.name)):08x}")
        shutil.rmtree(draft.path, ignore_errors=True)  # left by a kill
        try:
            yield draft
            if draft._coverage(source).supersedes(earlier):
                self._adopt(draft, source)
            else:
                draft.discarded = True
                note(
                    f"The earlier results for {source.label} cover more of it, and are kept. "
                    "To store such a run too, give another --out."
                )
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)

    @contextmanager
    def writing(self, source: Source, *paths: Path) -> Iterator[None]:
        """Enter `paths` first as unfinished, so that a run that is killed still owns them."""
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        origin, names = _origin(source), {self._name(path): path for path in paths}
        self._ledger.add(Entry(name, None, *origin) for name in names)
        try:
            yield
        finally:
            self._ledger.add(Entry(name, stamp_of(path), *origin) for name, path in names.items())

    def _files(self, source: Source) -> list[Path]:
        if source.kind == "image":
            return self.image_files(source)
        *files, events = self.video_files(source)
        if not events.is_dir():
            return [*files, events]
        return files + [path for path in list_visible(events) if _EVENT_FILE.fullmatch(path.name)]

    def _coverage(self, source: Source) -> Coverage:
        return Coverage.read(self.video_files(source)[2] / EVENTS_JSON)

    def _adopt(self, draft: "OutputFolder", source: Source) -> None:
        with interruption() as stop:  # halfway, neither run's results would be whole
            self.clear(source)
            for file in filter(Path.is_file, draft._files(source)):
                with self.writing(source, target := self.path / draft._name(file)):
                    shutil.move(file, target)
        if stop.is_set():
            raise KeyboardInterrupt

    def _objection(self, path: Path, source: Source, line: bytes | None) -> str | None:
        if line is None:
            return "not written by ctrt-predict"
        _, stamp, origin, origin_stamp = Entry.parse(line)
        now, stamp_now = _origin(source)
        if source.kind == "camera" or origin != now:
            return f"the result for {origin}"
        # A recording that was cut short is meant to be copied again.
        grown = source.kind == "video" and stamp_now[:1] > origin_stamp[:1]
        if origin_stamp != stamp_now and (not grown or self._coverage(source).complete):
            return f"the result for an earlier file at {origin}"
        return "changed since it was written" if stamp not in (None, stamp_of(path)) else None

    def _rival_masks(self, sources: Sequence[Source]) -> list[Path]:
        """In a data set's own folder, `masks/7.png` would land beside the true `masks/7.jpg`."""
        names = {f"masks/{source.name}.png" for source in sources if source.kind == "image"}
        folders = filter(Path.is_dir, {(self.path / name).parent for name in names})
        return [
            path
            for folder in folders
            for path in list_images(folder)
            if path.suffix != ".png" and self._name(path.with_suffix(".png")) in names
        ]

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def is_partial(lines: Path) -> bool:
    """Whether the run that wrote a video's lines says that it did not reach the end."""
    stem = lines.absolute().with_suffix("")
    summaries = (out / "events" / stem.relative_to(out) / EVENTS_JSON for out in stem.parents)
    summary = next(filter(Path.is_file, summaries), None)
    return summary is not None and not Coverage.read(summary).complete


def _origin(source: Source) -> tuple[str, Stamp]:
    """With its size and time, since recorders give each card's first file the same name."""
    if source.kind == "camera":
        return source.label, []
    path = os.path.realpath(source.address)
    return path, stamp_of(path)
