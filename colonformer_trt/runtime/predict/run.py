"""`predict`: from sources to a folder of results."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from colonformer_trt.core.errors import CtrtError, InputError, name_some
from colonformer_trt.core.frames import BoxLike, Size
from colonformer_trt.core.progress import note, track
from colonformer_trt.data.field_of_view import (
    field_of_view_of_files,
)
from colonformer_trt.data.video import VideoFile
from colonformer_trt.runtime.loader import Model
from colonformer_trt.runtime.predict.crops import Crop, choose_view, parse_crop
from colonformer_trt.runtime.predict.folder import OutputFolder
from colonformer_trt.runtime.predict.images import ImageSummary, StillCrop, predict_images
from colonformer_trt.runtime.predict.sources import Source, find_sources
from colonformer_trt.runtime.predict.summary import VideoSummary
from colonformer_trt.runtime.predict.videos import Recorder
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.runtime.video.alarm import Alarm, AlarmSettings, recording_alarm
from colonformer_trt.runtime.video.camera import Camera, LiveSource, Playback
from colonformer_trt.runtime.video.streams import file_steps, live_steps
from colonformer_trt.runtime.video.window import check_window

DEFAULT_OUT = Path("predictions")


@dataclass
class Predictions:
    out: Path
    model: str  # which model ran, on what
    images: list[ImageSummary] = field(default_factory=list)
    image_seconds: float = 0.0
    videos: list[VideoSummary] = field(default_factory=list)
    errors: list[CtrtError] = field(default_factory=list)  # sources not done, or not in full
    interrupted: bool = False  # before the last file was done


@dataclass(frozen=True)
class _Options:
    crop: Crop
    alarm: AlarmSettings
    overlays: bool
    live: bool
    show: bool
    camera_size: Size | None


def predict(
    sources: Path | str | Sequence[Path | str],
    model: Segmenter | Model | None = None,
    out: Path | str = DEFAULT_OUT,
    *,
    backend: str = "auto",
    crop: BoxLike | None = None,
    alarm: AlarmSettings | None = None,
    overlays: bool = True,
    live: bool = False,
    show: bool = False,
    camera_size: Size | None = None,
) -> Predictions:
    """Segment images, videos, folders of them or one camera, and write the results in `out`.

    Bad options, and files that are in the way, raise InputError before any work. A source that
    cannot be read does not stop the others: look in the result's `errors`.

    Args:
        sources: Files and folders, or a camera's number, device or URL.
        model: An open Segmenter, or what one takes. The default is the packaged model.
        out: The results' folder.
        backend: As for Segmenter.
        crop: (x, y, w, h), "X,Y,W,H", "auto" or "none". By default a `--frame` bundle uses its
            own crop on frames of its size; otherwise recordings get "auto", and the rest "none".
        alarm: When a video's alarm rises and falls.
        overlays: Write overlay images and videos.
        live: Play video files at their own pace, as if from a camera.
        show: Display videos and cameras in a window.
        camera_size: The frame size to ask a camera for. The default is a `--frame` bundle's.
    """
    found = find_sources([sources] if isinstance(sources, Path | str) else sources)
    images = [source for source in found if source.kind == "image"]
    moving = [source for source in found if source.kind != "image"]
    options = _Options(
        parse_crop(crop), alarm or AlarmSettings(), overlays, live, show, camera_size
    )
    if (show or live) and not moving:
        raise InputError("--show and --live are for videos and cameras, and these are images.")
    if show:
        check_window()
    folder = OutputFolder(out)
    folder.check_free(found)
    with ExitStack() as stack:
        if model is None:
            note("With no --model, this is the packaged model, for research only.")
        if not isinstance(model, Segmenter):
            model = stack.enter_context(Segmenter(model, backend))
        note(f"Running {model.description}")
        done = Predictions(folder.path, model.description)
        if images:
            _images(model, images, folder, options, done)
        for source in moving:
            try:
                summary = _video(model, source, folder, options)
            except InputError as error:
                done.errors.append(error)
                continue
            done.videos.append(summary)
            done.errors += summary.errors
            if summary.interrupted:
                done.interrupted = source.kind != "camera"  # which has no other way to end
                if rest := moving[moving.index(source) + 1 :]:
                    note(f"Not started: {name_some([each.label for each in rest])}")
                break
    return done


def _images(
    segment: Segmenter,
    sources: list[Source],
    folder: OutputFolder,
    options: _Options,
    done: Predictions,
) -> None:
    crop: StillCrop
    if options.crop == "auto":
        crop = field_of_view_of_files([Path(source.address) for source in sources])
        note(f"Field of view: {crop.box} of {crop.size}")
    else:
        crop = options.crop
    started = time.monotonic()
    outcomes = predict_images(segment, sources, folder, crop, overlays=options.overlays)
    for outcome in track(outcomes, "Segmenting images", len(sources)):
        if isinstance(outcome, CtrtError):
            done.errors.append(outcome)
        else:
            done.images.append(outcome)
    done.image_seconds = time.monotonic() - started


def _video(
    segment: Segmenter, source: Source, folder: OutputFolder, options: _Options
) -> VideoSummary:
    contract, recording = segment.contract, source.kind == "video"
    reader: VideoFile | LiveSource
    if recording:
        video = VideoFile(source.address)
        reader = Playback(video) if options.live else video
    else:
        wanted = options.camera_size or (contract.frame.size if contract.fixed_frame else None)
        reader = Camera(source.address, source.label, wanted)
    try:
        view = choose_view(options.crop, contract, video if recording else reader)
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from None
    if isinstance(reader, VideoFile):
        alarm, total = recording_alarm(options.alarm), reader.stated_frames
        steps = file_steps(segment, reader, alarm, view)
    else:
        alarm, total = Alarm(options.alarm), None
        steps = live_steps(segment, reader, alarm, view)
        note("Live: press Ctrl-C to stop.")
    summary = VideoSummary(
        source=source.label,
        name=source.name,
        model=segment.description,
        model_sha256=segment.sha256,
        size=reader.size,
        view=view,
        fps=reader.fps,
        alarm=options.alarm,
        live=not isinstance(reader, VideoFile),
    )
    with folder.renewing(source) as place:
        recorder = Recorder(source, place, summary)
        recorder.record(steps, alarm, total=total, overlays=options.overlays, show=options.show)
        if reader.problem and not summary.interrupted:
            summary.errors.append(InputError(reader.problem))
        if recording and video.remark:
            note(video.remark)
        ended_early = any(isinstance(error, InputError) for error in summary.errors)
        summary.complete = not recording or not (ended_early or summary.interrupted)
        recorder.write_summary()
    if place.discarded:
        summary.overlay = None
    return summary
