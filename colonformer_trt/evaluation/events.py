"""Scoring alarms on videos: polyps found, how soon, and false alarms per minute."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from colonformer_trt.core import progress
from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import write_json
from colonformer_trt.core.progress import note
from colonformer_trt.core.text import folded
from colonformer_trt.data.video import is_video
from colonformer_trt.evaluation.frame_labels import FrameLabels, read_frame_labels
from colonformer_trt.evaluation.measures import LEAST_IOU
from colonformer_trt.evaluation.metrics import rate_interval
from colonformer_trt.evaluation.timeline import Timeline, read_timeline
from colonformer_trt.report.table import TextTable, write_csv, write_table
from colonformer_trt.runtime.loader import Model
from colonformer_trt.runtime.predict.folder import is_partial
from colonformer_trt.runtime.predict.run import predict
from colonformer_trt.runtime.predict.sources import find_sources
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.runtime.video.alarm import AlarmSettings

_MINUTE_MS = 60_000
_CURVE = [(on_ms, on) for on_ms in (0, 100, 300) for on in (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)]


class PolypScore(NamedTuple):
    video: str
    polyp: str
    first_frame: int
    frames: int
    detected_frames: int  # with an alarm on it or, if labels have no boxes, anywhere
    time_to_detection_ms: float | None  # from its first frame; None if it was missed
    start_ms: float
    end_ms: float


class VideoScore(NamedTuple):
    polyps: list[PolypScore]
    false_alarms_ms: list[float]  # the starts of alarms that were never on a polyp
    duration_ms: float
    polyp_free_ms: float
    false_alarm_ms: float  # polyp-free time with the alarm up
    unknown_frames: int  # stale, failed or without a picture
    has_positions: bool  # its labels have boxes


@dataclass
class EventScores:
    videos: dict[str, VideoScore]
    alarm: AlarmSettings | None  # None: as each video was run
    curve: list["EventScores"] = field(default_factory=list)  # the same, under other settings

    @property
    def has_positions(self) -> bool:
        return all(video.has_positions for video in self.videos.values())

    @property
    def polyps(self) -> list[PolypScore]:
        return [polyp for video in self.videos.values() for polyp in video.polyps]

    def summary(self, video: str | None = None) -> dict[str, Any]:
        """For one video, or all together. A measure with nothing to count is None."""
        videos = list(self.videos.values()) if video is None else [self.videos[video]]
        times = [polyp.time_to_detection_ms for each in videos for polyp in each.polyps]
        found = [time for time in times if time is not None]
        false_alarms = sum(len(each.false_alarms_ms) for each in videos)
        minutes = sum(each.duration_ms for each in videos) / _MINUTE_MS
        free_ms = sum(each.polyp_free_ms for each in videos)
        false_ms = sum(each.false_alarm_ms for each in videos)
        share = len(found) / len(times) if times else None
        # An alarm anywhere in the frame shows nothing of whether the polyp was found.
        located = bool(times) and all(each.has_positions for each in videos)
        polyps = [polyp for each in videos for polyp in each.polyps]
        hits, frames = sum(p.detected_frames for p in polyps), sum(p.frames for p in polyps)
        return {
            "minutes": minutes,
            "polyps": len(times),
            "detected": len(found),
            "alarm_while_in_view": None if located else share,
            "sensitivity": share if located else None,
            "sensitivity_interval": rate_interval(len(found), len(times)) if located else None,
            "frame_sensitivity": hits / frames if located else None,
            "median_time_to_detection_ms": median(found) if found else None,
            "worst_time_to_detection_ms": max(found, default=None),
            "false_alarms": false_alarms,
            "false_alarms_per_minute": false_alarms / minutes if minutes else None,
            "polyp_free_minutes": free_ms / _MINUTE_MS,
            "false_alarm_time_share": false_ms / free_ms if free_ms else None,
            "unknown_frames": sum(each.unknown_frames for each in videos),
        }

    def tables(self) -> list[TextTable]:
        from colonformer_trt.evaluation.alarm_report import alarm_tables

        return alarm_tables(self)

    def write_report(self, path: Path | str) -> None:
        """One HTML file: each video's timeline, the curve, and the tables."""
        from colonformer_trt.evaluation.alarm_report import write_report

        write_report(self, path)

    def write_table(self, path: Path | str) -> None:
        """A row for each video, as `.md`, `.tex` or `.csv`."""
        write_table(self.tables()[0], Path(path))

    def write_figures(self, folder: Path | str) -> None:
        """The report's plots, as PDF and PNG files."""
        from colonformer_trt.evaluation.alarm_report import plots
        from colonformer_trt.report.page import save_figures

        save_figures(plots(self), Path(folder))

    def write_json(self, path: Path | str) -> None:
        results = {
            "all": self.summary(),
            "videos": {name: self.summary(name) for name in self.videos},
            "polyps": [polyp._asdict() for polyp in self.polyps],
            "false_alarms_ms": {name: each.false_alarms_ms for name, each in self.videos.items()},
            "alarm": self.alarm and msgspec.structs.asdict(self.alarm),
            "curve": [{"alarm": each.alarm, **each.summary()} for each in self.curve],
        }
        write_json(Path(path), results)

    def write_csv(self, path: Path | str) -> None:
        """One row for each polyp."""
        write_csv(Path(path), PolypScore._fields, self.polyps)


def evaluate_events(
    predictions: Path | str,
    labels: Path | str,
    *,
    alarm: AlarmSettings | None = None,
    curve: bool = False,
) -> EventScores:
    """Score what `ctrt-predict` wrote: its output folder, or one video's `.jsonl`.

    With `alarm`, those settings are tried on the stored scores, and no model is run. With
    `curve`, so is a grid of others.
    """
    labelled, path = read_frame_labels(labels), Path(predictions)
    if path.is_file():
        results = {path.stem: path}
    else:
        names = (file.relative_to(path) for file in sorted(path.rglob("*.jsonl")))
        visible = (name for name in names if not any(part[0] == "." for part in name.parts))
        results = {name.with_suffix("").as_posix(): path / name for name in visible}
    matched = _match(labelled, results, path)
    if partial := [name for name in matched if is_partial(results[name])]:
        raise InputError(
            f"The results for {name_some(partial)} do not cover the whole video: the run was "
            "stopped, or the file is damaged. Run ctrt-predict again."
        )
    return _scored(results, matched, alarm, curve)


def evaluate_videos(
    model: Model,
    videos: Path | str,
    labels: Path | str,
    *,
    alarm: AlarmSettings | None = None,
    backend: str = "auto",
    fps: float | None = None,
    threshold: float | None = None,
    curve: bool = False,
) -> EventScores:
    """Run `model` over a video, or a folder of them, as `ctrt-predict` does, and score it.

    With `fps`, each folder of numbered images is a recording at that rate.
    """
    sources = find_sources([videos], frame_folders=bool(fps))
    found = {each.name: each.address for each in sources if each.kind == "video"}
    labelled = _match(read_frame_labels(labels), found, Path(videos))
    results = {}
    with Segmenter(model, backend, threshold=threshold) as segment, TemporaryDirectory() as top:
        for number, name in enumerate(labelled):
            out = Path(top, str(number))
            done = predict(found[name], segment, out, alarm=alarm, overlays=False, fps=fps)
            for error in done.errors:
                if isinstance(error, InputError):  # frames that failed are scored as such
                    raise error
            if done.interrupted:
                raise KeyboardInterrupt
            results[name] = out / f"{done.videos[0].name}.jsonl"
        return _scored(results, labelled, alarm or AlarmSettings(), curve)


def _scored(
    results: dict[str, Path],
    labels: dict[str, FrameLabels],
    alarm: AlarmSettings | None,
    curve: bool,
) -> EventScores:
    base = alarm or AlarmSettings()
    others = [replace(base, on=on, off=min(on, base.off), on_ms=on_ms) for on_ms, on in _CURVE]
    first, *rest = every = [EventScores({}, each) for each in (alarm, *(others if curve else ()))]
    for name, truth in progress.track(labels.items(), "Scoring alarms", len(labels)):
        for scores in every:
            scores.videos[name] = score_video(
                name, read_timeline(results[name], scores.alarm), truth
            )
    first.curve = rest
    return first


def score_video(name: str, timeline: Timeline, labels: FrameLabels) -> VideoScore:
    # An alarm that lingers from one polyp outlines nothing, and must not find the next.
    detecting = timeline.raised & timeline.marked
    present, polyps = np.zeros(len(detecting), np.bool_), []
    in_view = labels.polyps(name, len(detecting))
    on_polyp, true_tracks = _marks_on_polyps(timeline, labels)
    for polyp, frames in in_view.items():
        present[frames] = True
        hits, delay = frames[detecting[frames]], None
        if labels.has_positions:  # an unnamed polyp is a run of frames
            hits = np.intersect1d(
                frames, on_polyp.get(polyp if polyp in labels.named else "", frames[:0])
            )
        if len(hits):
            delay = round(float(timeline.shown_ms[hits[0]] - timeline.time_ms[frames[0]]), 3)
        polyps.append(
            PolypScore(
                name,
                polyp,
                int(frames[0]),
                len(frames),
                len(hits),
                delay,
                *timeline.time_ms[frames[[0, -1]]].tolist(),
            )
        )
    # Only a clear frame ends an alarm: a stale or failed one does not make it two.
    alarms = np.cumsum(~timeline.raised & ~timeline.unknown)
    false_alarms = np.setdiff1d(alarms[timeline.raised], alarms[timeline.raised & present])
    false_starts = np.searchsorted(alarms[timeline.raised], false_alarms)
    false_ms = timeline.time_ms[timeline.raised][false_starts].tolist()
    if labels.has_positions:
        starts = {
            track: frame for frame in reversed(timeline.marks) for track in timeline.marks[frame]
        }
        if starts and None not in starts:  # each track is an alarm of its own
            false_ms = sorted(
                float(timeline.time_ms[starts[t]]) for t in starts.keys() - true_tracks
            )
    duration = timeline.duration_ms
    return VideoScore(
        polyps,
        false_ms,
        float(duration.sum()),
        float(duration[~present].sum()),
        float(duration[~present & timeline.raised].sum()),
        int(timeline.unknown.sum()),
        labels.has_positions,
    )


def _marks_on_polyps(
    timeline: Timeline, labels: FrameLabels
) -> tuple[dict[str, NDArray[np.intp]], set[int | None]]:
    """The frames in which each polyp is marked, by its name; and the tracks that ever mark one."""
    frames: dict[str, list[int]] = {}
    tracks: set[int | None] = set()
    origin = labels.origin(len(timeline.time_ms))
    for (first, last), name, box in labels.boxes:
        for frame in range(first - origin, last - origin + 1):
            for track, mark in timeline.marks.get(frame, {}).items():
                if mark.iou(box) >= LEAST_IOU:
                    frames.setdefault(name, []).append(frame)
                    tracks.add(track)
    return {name: np.array(each, np.intp) for name, each in frames.items()}, tracks


def _match(
    labelled: dict[str, FrameLabels], videos: Collection[str], where: Path
) -> dict[str, FrameLabels]:
    """The labels, by the name of their video's results."""
    if not videos:
        raise InputError(
            f"There are no videos, or their results, at {where}. For numbered frames, give --fps."
        )
    by_name = {folded(video): video for video in videos}
    matched: dict[str, FrameLabels] = {}
    for name, labels in labelled.items():
        stem = name.rpartition(".")[0] if is_video(name) else name
        video = by_name.get(folded(name)) or by_name.get(folded(stem))
        # A column that was not read might tell several videos apart.
        unnamed = name == labels.file.stem and folded(name) == "labels" and not labels.ignored
        if unnamed and len(labelled) == len(videos) == 1:
            (video,) = videos
        if video is None:
            cure = "Run that video too, or remove its rows"
            if name == labels.file.stem:
                cure = "Name the file after its video, or give it a column video"
            raise InputError(
                f"{labels.file} labels the video {name!r}, but {where} has only "
                f"{name_some(list(videos))}. {cure}."
            )
        if matched.setdefault(video, labels) is not labels:
            raise InputError(f"{labels.file} has a second name for {video}, {name!r}. Use one.")
    if (
        len({labels.has_positions for labels in matched.values() if labels.named or labels.unnamed})
        > 1
    ):
        raise InputError("The labels have boxes for only some videos. Score each kind on its own.")
    if ignored := {heading: None for labels in matched.values() for heading in labels.ignored}:
        note(f"Columns not read: {name_some(list(ignored))}")
    if unlabelled := [video for video in videos if video not in matched]:
        note(f"Not scored, for want of labels: {name_some(unlabelled)}")
    return {video: matched[video] for video in videos if video in matched}
