"""`predict`: from sources to a folder of results."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from colonformer_trt import __version__
from colonformer_trt.core.errors import CtrtError, InputError, name_some
from colonformer_trt.core.files import check_writable
from colonformer_trt.core.frames import BoxLike, Size
from colonformer_trt.core.progress import note, track
from colonformer_trt.data.field_of_view import field_of_view_of_files
from colonformer_trt.data.video import Recording, open_video
from colonformer_trt.runtime.loader import Model
from colonformer_trt.runtime.predict.folder import LOCK, OutputFolder
from colonformer_trt.runtime.predict.images import ImageSummary, StillCrop, predict_images
from colonformer_trt.runtime.predict.sources import Source, find_sources
from colonformer_trt.runtime.predict.summary import VideoSummary
from colonformer_trt.runtime.predict.videos import record
from colonformer_trt.runtime.segmenter import Segmenter
from colonformer_trt.runtime.video.alarm import Alarm, AlarmSettings, recording_alarm
from colonformer_trt.runtime.video.camera import Camera, at_own_pace
from colonformer_trt.runtime.video.streams import file_steps, live_steps
from colonformer_trt.runtime.video.views import Crop, Views, given_view, parse_crop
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
    full_frame: bool
    fps: float | None
    live: bool
    overlays: bool
    show: bool = field(repr=False)  # the others tell one run from another
    camera_size: Size | None = field(repr=False)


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
    fps: float | None = None,
    full_frame: bool = False,
    overwrite: bool = False,
    threshold: float | None = None,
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
            own crop on frames of its size; otherwise the view is found, for each image on its own.
        alarm: When a video's alarm rises and falls.
        overlays: Write overlay images and videos.
        live: Play video files at their own pace, as if from a camera.
        show: Display videos and cameras in a window.
        camera_size: The frame size to ask a camera for. The default is a `--frame` bundle's.
        fps: Take each folder of numbered images for one recording at this rate.
        full_frame: Show the whole frame in overlays and thumbnails, with any patient data on it.
        overwrite: Replace the results of a run that had another file, model or options.
        threshold: As for Segmenter. An open one has its own.
    """
    if fps is not None and not 0 < fps <= 1000:
        raise InputError(f"--fps must lie between 0 and 1000, not {fps}.")
    given = [sources] if isinstance(sources, Path | str) else sources
    found = find_sources(given, frame_folders=bool(fps))
    images = [source for source in found if source.kind == "image"]
    moving = [source for source in found if source.kind != "image"]
    options = _Options(
        parse_crop(crop),
        alarm or AlarmSettings(),
        full_frame,
        fps,
        live,
        overlays,
        show,
        camera_size,
    )
    if (show or live) and not moving:
        raise InputError("--show and --live are for videos and cameras, and these are images.")
    if show:
        check_window()
    check_writable(Path(out, LOCK))
    with ExitStack() as stack:
        if model is None:
            note("With no --model, this is the packaged model, for research only.")
        if not isinstance(model, Segmenter):
            model = stack.enter_context(Segmenter(model, backend, threshold=threshold))
        elif threshold is not None:
            raise InputError("Give the threshold to the Segmenter as you open it.")
        # A live network has no hash, so no run with one is identical to another.
        settings = model.sha256 or os.urandom(16), model.description, model.contract, options
        folder = OutputFolder(Path(out), (*settings, __version__), overwrite=overwrite)
        stack.enter_context(folder.holding(found))
        note(f"Running {model.description}")
        done = Predictions(folder.path, model.description)
        if images:
            _images(model, images, folder, options, done)
        for source in moving:
            try:
                summary = _video(model, source, folder, options)
            except InputError as error:
                named = source.label in str(error)
                done.errors.append(error if named else InputError(f"{source.label}: {error}"))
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
    outcomes = predict_images(
        segment, sources, folder, crop, overlays=options.overlays, full_frame=options.full_frame
    )
    for outcome in track(outcomes, "Segmenting images", len(sources)):
        if isinstance(outcome, CtrtError):
            done.errors.append(outcome)
        else:
            done.images.append(outcome)
    done.image_seconds = time.monotonic() - started


def _video(
    segment: Segmenter, source: Source, folder: OutputFolder, options: _Options
) -> VideoSummary:
    contract, taken = segment.contract, segment.contract.frame
    with ExitStack() as stack:
        reader: Recording | Camera
        if source.kind == "video":
            reader = recording = open_video(source.address, options.fps)
        else:
            size = options.camera_size or (taken.size if contract.fixed_frame else None)
            camera = Camera(source.address, source.label, size, taken.pixel_format)
            reader, recording = stack.enter_context(closing(camera)), None
        view = given_view(options.crop, contract, reader.size)
        if contract.fixed_frame and (not view or view != taken.own_view(reader.size)):
            note(
                f"The bundle takes {taken} frames. The view of {source.label} is scaled to fit it."
            )
        views = Views(options.crop, contract, recording, full_frame=options.full_frame)
        if live := options.live or not recording:
            frames = at_own_pace(iter(reader)) if recording else reader
            steps = live_steps(segment, frames, Alarm(options.alarm), views)
            note("Live: press Ctrl-C to stop.")
        else:
            steps = file_steps(segment, reader, recording_alarm(options.alarm), views)
        summary = VideoSummary(
            source=source.label,
            name=source.name,
            model=segment.description,
            model_sha256=segment.sha256,
            run=folder.run_hash(source),
            size=reader.size,
            view=view or reader.size.whole,
            fps=reader.fps,
            alarm=options.alarm,
            live=live,
            full_frame=options.full_frame,
            overlay=f"overlays/{source.name}.mp4" if options.overlays else None,
        )
        if folder.is_finished(source):
            note(f"{folder.path} has an identical run's results for {source.name}. They are kept.")
        files = stack.enter_context(folder.writing(source, overlays=options.overlays))
        total = None if live else reader.stated_frames
        record(steps, summary, files, total=total, show=options.show)
        if reader.problem and not summary.interrupted:
            summary.errors.append(InputError(reader.problem))
        ended_early = any(isinstance(error, InputError) for error in summary.errors)
        summary.complete = not ended_early and not (recording and summary.interrupted)
        if files:
            summary.write(files[2])
    if summary.no_picture == summary.frames > 0:
        note(f"warning: no frame of {source.label} has a picture. If it is small, give --crop.")
    if reader.remark:
        note(reader.remark)
    return summary
