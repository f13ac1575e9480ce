"""ctrt-predict: segment images, videos and cameras."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from colonformer_trt.cli.app import INTERRUPTED, print_facts, print_table, run

if TYPE_CHECKING:
    from colonformer_trt.runtime.predict.images import ImageSummary
    from colonformer_trt.runtime.predict.run import Predictions
    from colonformer_trt.runtime.predict.summary import VideoSummary

MOST_ROWS = 20

AlarmOption = Annotated[
    str | None,
    Option(
        metavar="KEY=VALUE,...",
        help="When a video's alarm rises and falls, such as on=0.9,on_ms=200. "
        "Keys: on, off, min_area, on_ms, off_ms, stale_ms.",
    ),
]
ThresholdOption = Annotated[
    float | None,
    Option(metavar="P", help="The least probability that is marked. [default: a bundle's, or 0.5]"),
]
FpsOption = Annotated[
    float | None,
    Option(metavar="N", help="Take each folder of numbered images for a recording at this rate."),
]


def command(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Images, videos, folders and data sets; or one camera: 0, /dev/video0, rtsp://...",
        ),
    ],
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="A bundle, a checkpoint, D or XXS. [default: D]",
        ),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where results go.")] = Path("predictions"),
    backend: Annotated[
        str, Option(metavar="NAME", help="auto, tensorrt, onnxruntime, torch or compile.")
    ] = "auto",
    crop: Annotated[
        str | None,
        Option(
            metavar="auto|none|X,Y,W,H",
            help="The part of the frame to look at. [default: a --frame bundle's own crop; else "
            "the view is found]",
        ),
    ] = None,
    alarm: AlarmOption = None,
    overlays: Annotated[bool, Option(help="Write overlay images and videos.")] = True,
    show: Annotated[bool, Option("--show", help="Display video in a window.")] = False,
    live: Annotated[
        bool, Option("--live", help="Play video files at their own pace, as a camera would.")
    ] = False,
    camera_size: Annotated[
        str | None, Option(metavar="WxH", help="The frame size to ask a camera for.")
    ] = None,
    fps: FpsOption = None,
    threshold: ThresholdOption = None,
    full_frame: Annotated[
        bool, Option("--full-frame", help="Show what lies round the view too, such as names.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the results of a different run.")
    ] = False,
) -> None:
    """Find polyps: masks and regions for images; alarms, events and an overlay for video."""
    import cv2

    from colonformer_trt.core.frames import Size
    from colonformer_trt.core.progress import note
    from colonformer_trt.runtime.predict.run import predict
    from colonformer_trt.runtime.video.alarm import AlarmSettings

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # our errors name the file
    done = predict(
        sources,
        model,
        out,
        backend=backend,
        crop=crop,
        alarm=AlarmSettings.parse(alarm),
        overlays=overlays,
        live=live,
        show=show,
        camera_size=Size.parse(camera_size) if camera_size else None,
        fps=fps,
        full_frame=full_frame,
        overwrite=overwrite,
        threshold=threshold,
    )
    _print_results(done)
    for error in done.errors:
        note(f"error: {error}")
    if done.errors:
        raise Exit(min(error.exit_code for error in done.errors))
    if done.interrupted:
        raise Exit(INTERRUPTED)


def _print_results(done: "Predictions") -> None:
    if done.images or done.videos:
        print_facts([("Model", done.model)])
    if done.images:
        _print_images(done.images, done.image_seconds, done.out)
    for video in done.videos:
        _print_video(video, done.out)


def _print_images(images: Sequence["ImageSummary"], seconds: float, out: Path) -> None:
    found = sum(bool(image.detections) and image.has_picture for image in images)
    blank = sum(not image.has_picture for image in images)
    doubt = f", and no picture in {blank}" if blank else ""
    print_facts(
        [
            ("Images", f"{len(images)}, with a polyp found in {found}{doubt}"),
            ("Speed", f"{1000 * seconds / len(images):.1f} ms an image, files included"),
            ("Results", out),
        ]
    )
    if len(images) <= MOST_ROWS:
        rows = (
            [
                image.source.name,
                len(image.detections) if image.has_picture else "no picture",
                f"{image.score:.3f}",
                f"{image.share:.1%}",
                image.detections[0].box if image.detections else "",
            ]
            for image in images
        )
        print()
        print_table(["Image", "Regions", "Score", "Area", "Largest (X,Y,W,H)"], rows)


def _print_video(video: "VideoSummary", out: Path) -> None:
    from colonformer_trt.data.video import clock_text
    from colonformer_trt.runtime.predict.summary import EVENTS_PAGE

    print()
    print_facts([*video.facts(), ("Results", out / "events" / video.name / EVENTS_PAGE)])
    if video.overlay:
        print_facts([("Overlay", out / video.overlay)])
    rows = [
        [number, clock_text(event.start_ms), clock_text(event.end_ms), f"{event.score:.3f}"]
        for number, event in enumerate(video.events[:MOST_ROWS], start=1)
    ]
    if rows:
        print()
        print_table(["Event", "From", "To", "Score"], rows)
    if len(video.events) > MOST_ROWS:
        print(f"and {len(video.events) - MOST_ROWS} more")


def main() -> None:
    run(command)
