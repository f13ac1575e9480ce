"""What a run over one video or camera came to, as JSON and as a page."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from pathlib import Path
from urllib.parse import quote

import msgspec

from colonformer_trt.core.errors import CheckFailed, CtrtError
from colonformer_trt.core.files import atomic_file
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.data.video import clock_text
from colonformer_trt.report.table import write_csv
from colonformer_trt.runtime.video.alarm import AlarmSettings, State
from colonformer_trt.runtime.video.events import Event
from colonformer_trt.runtime.video.streams import Step

EVENTS_JSON, EVENTS_PAGE, EVENTS_CSV = "events.json", "events.html", "events.csv"


@dataclass
class VideoSummary:
    source: str
    name: str
    model: str
    model_sha256: str | None
    run: str  # a hash of the source, the model and the options
    size: Size  # of the first frame
    view: Box  # of the last frame of that size
    fps: float
    alarm: AlarmSettings
    live: bool
    full_frame: bool
    frames: int = 0  # that the model was given
    dropped: int = 0
    stale: int = 0  # frames whose result came too late to count
    failed: int = 0
    no_picture: int = 0
    frozen: int = 0
    end_ms: float = 0.0
    seconds: float = 0.0  # that the run took
    interrupted: bool = False
    complete: bool = False  # the whole recording was read, or the camera ran until it was stopped
    overlay: str | None = None  # its path in the output folder
    events: list[Event] = field(default_factory=list)
    errors: list[CtrtError] = field(default_factory=list)
    _ages: Counter[int] = field(default_factory=Counter)  # by tenths of a millisecond

    def count(self, step: Step) -> None:
        self.end_ms = max(self.end_ms, step.time_ms)
        if step.frame is None:
            return
        self.frames += 1
        self.dropped += step.dropped
        self.stale += step.state is State.STALE
        self.no_picture += step.state is State.NO_PICTURE
        self.frozen += step.frozen
        if step.view and step.frame.size == self.size:
            self.view = step.view.seen
        if step.age_ms is not None:
            self._ages[round(10 * step.age_ms)] += 1
        if isinstance(step.result, CheckFailed):
            if not self.failed:
                where = f"{self.source}, first at {clock_text(step.time_ms)}"
                self.errors.append(CheckFailed(f"{where}: {step.result}"))
            self.failed += 1

    @property
    def age_ms(self) -> dict[str, float] | None:
        """For a live source, the masks' age: p50, p99 and worst."""
        if not self._ages:
            return None
        ages = sorted(self._ages)
        ranks = list(zip(accumulate(self._ages[age] for age in ages), ages, strict=True))
        return {
            name: next(age for rank, age in ranks if rank >= share * self.frames) / 10
            for name, share in (("p50", 0.5), ("p99", 0.99), ("worst", 1))
        }

    def facts(self) -> list[tuple[str, str]]:
        """Labelled lines, for the terminal and the page alike."""
        counts = {"dropped": self.dropped, "stale": self.stale, "failed": self.failed}
        counts |= {"with no picture": self.no_picture, "frozen": self.frozen}
        lost = "".join(f", {count} {what}" for what, count in counts.items() if count)
        stopped = ", then stopped" if self.interrupted else ""
        rate = self.frames / self.seconds if self.seconds else 0
        facts = [
            ("Source", f"{self.source} ({self.size}, {self.fps:.4g} frames/s)"),
            ("View", f"--crop {self.view}"),
            ("Frames", f"{self.frames} up to {clock_text(self.end_ms)}{stopped}{lost}"),
            ("Speed", f"{rate:.1f} frames/s"),
        ]
        if ages := self.age_ms:
            facts.append(("Mask age", ", ".join(f"{k} {v:.1f} ms" for k, v in ages.items())))
        doubt = ""
        if blind := self.stale + self.failed + self.no_picture:
            doubt = f", but {blind} frames had no picture, or no timely, usable result"
        return [*facts, ("Events", f"{len(self.events)}{doubt}")]

    def _write_json(self, folder: Path) -> None:
        record = {name: value for name, value in vars(self).items() if name[0] != "_"} | {
            "size": msgspec.structs.astuple(self.size),
            "view": msgspec.structs.astuple(self.view),
            "alarm": msgspec.structs.asdict(self.alarm),
            "age_ms": self.age_ms,
            "events": list(map(asdict, self.events)),
            "errors": list(map(str, self.errors)),
        }
        with atomic_file(folder / EVENTS_JSON) as partial:
            partial.write_text(json.dumps(record, indent=2) + "\n")

    def write(self, folder: Path) -> None:
        from colonformer_trt.report.page import write_page  # still images need no Jinja

        self._write_json(folder)
        rows = (
            (number, each.start_ms / 1000, each.end_ms / 1000, each.start_frame, each.end_frame)
            for number, each in enumerate(self.events, start=1)
        )
        header = "event", "start_s", "end_s", "start_frame", "end_frame"
        write_csv(folder / EVENTS_CSV, header, rows)
        write_page(
            folder / EVENTS_PAGE,
            __package__,
            "events.html",
            title=f"Polyp events: {self.name}",
            summary=self,
            clock=clock_text,
            video=self.overlay
            and quote(os.fsencode("../" * (self.name.count("/") + 2) + self.overlay)),
        )
