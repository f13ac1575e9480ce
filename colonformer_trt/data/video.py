"""Recordings: the frames that exist, with their own timestamps, and what was lost."""

import io
import re
from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size, check_frame_size
from colonformer_trt.data import dicom
from colonformer_trt.data.decoding import ANY_TITLE, Frame, tidied
from colonformer_trt.data.images import is_image, list_images, read_image
from colonformer_trt.data.iteration import evenly, read_ahead

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf", ".dv"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".y4m", ".h264", ".h265", ".hevc"}
)
FALLBACK_FPS = 30.0

_TS_PACKETS = 188, 192, 204  # bytes
_REORDERED = 16  # frames after a key frame that may still refer to those before it
_LONGEST_GROUP = 600  # frames from one key frame to the next
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})([^0-9]*)")


def is_video(path: Path | str) -> bool:
    """Whether it is named as a video file, or is DICOM with several frames."""
    suffix = Path(path).suffix.lower()
    return suffix in VIDEO_SUFFIXES or (suffix in dicom.DICOM_SUFFIXES and not is_image(path))


def frame_rate(stream: Any) -> float:
    """The stated rate, unless it is missing or is really a clock's."""
    rates = stream.guessed_rate, stream.average_rate
    return next((float(rate) for rate in rates if rate and 0 < rate < 1000), FALLBACK_FPS)


def clock_text(time_ms: float) -> str:
    """A position as players show it: 1:02:03.4, or 02:03.4 in the first hour."""
    minutes, tenths = divmod(round(time_ms / 100), 600)
    hours = f"{minutes // 60}:" if minutes >= 60 else ""
    return f"{hours}{minutes % 60:02d}:{tenths / 10:04.1f}"


def open_video(path: Path | str, fps: float | None = None) -> "Recording":
    """A file, or a folder of numbered frames. `fps` is for a recording that states no rate."""
    path = Path(path)
    if path.is_dir() or (
        path.suffix.lower() in dicom.DICOM_SUFFIXES and not dicom.read_facts(path).is_mpeg
    ):
        return FrameSeries(path, fps)
    return VideoFile(path)


class VideoFile:
    """Iterate over it for every `Frame`. Afterwards `problem` says if any were lost."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.problem: str | None = None
        self.remark: str | None = None  # damage that lost no frame
        with self._open() as container:
            stream = _video_stream(container)
            self.fps, self._stated_ms = frame_rate(stream), _stated_ms(container)
            # For progress only: it may be an estimate.
            self.stated_frames = stream.frames or round(self._stated_ms * self.fps / 1000) or None
        with closing(self.__iter__()) as frames:
            first = next(frames, None)
        if first is None:
            raise InputError(
                f"Cannot read {path}: no frame of it can be decoded. Convert it to H.264 MP4."
            )
        self.size = first.size

    def __iter__(self) -> Generator[Frame, None, None]:
        with self._open() as container:
            yield from tidied(self._frames(container))

    def sample(self, count: int, enough_keys: int | None = None) -> Iterator[NDArray[np.uint8]]:
        """Up to `count` RGB frames, evenly spread and in order.

        If it has `enough_keys` key frames, only those are used, which is far quicker.
        """
        with self._open() as container:
            is_key = [packet.is_keyframe for packet in _video_packets(container)]
        keys = np.flatnonzero(is_key).tolist()
        if enough_keys and len(keys) >= enough_keys:
            wanted = {keys[index] for index in evenly(count, len(keys))}
        else:
            wanted = set(evenly(count, len(is_key)))
        starts = [0, *keys]
        needed = {n for end in wanted for n in range(starts[bisect_right(keys, end)], end + 1)}
        with self._open() as container:
            decoder = _decoder(container)
            packets = ((n, each) for n, each in enumerate(_video_packets(container)) if n in needed)

            def chosen() -> Iterator[av.VideoFrame]:
                for number, packet in packets:
                    packet.pts = number  # so that it is known again, whatever the order of display
                    yield from _decode(decoder, packet) or ()
                yield from _decode(decoder, None) or ()

            for pixels in chosen():
                if pixels.pts in wanted:
                    yield next(tidied([Frame(0, 0, pixels)])).rgb()

    def _open(self) -> Any:
        try:
            self.path.open("rb").close()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        # Absolute, since FFmpeg would take the start of `12:30.mp4` for a protocol.
        source: Any = str(self.path.absolute())
        if self.path.suffix.lower() in dicom.DICOM_SUFFIXES:
            source = io.BytesIO(dicom.read_mpeg(self.path))
        try:
            container = av.open(source, **ANY_TITLE)
            decoder = _decoder(container)
            check_frame_size(Size(decoder.width or 1, decoder.height or 1))
        except InputError as error:
            raise InputError(f"Cannot read {self.path}. {error}") from None
        except (av.FFmpegError, AttributeError):  # the second: it has no video that can be decoded
            raise InputError(
                f"Cannot read {self.path}: it is cut short, damaged, or not a video. Copy it again."
            ) from None
        return container

    def _frames(self, container: Any) -> Iterator[Frame]:
        stream, decoder, step_ms = _video_stream(container), _decoder(container), 1000 / self.fps
        tick_ms = 1000 * float(stream.time_base)
        lost, end_ms, is_cut, has_hole = 0, 0.0, False, False
        tail: list[Any] = []  # the packets that the last one depends on

        def decoded() -> Iterator[av.VideoFrame]:
            nonlocal lost, end_ms, is_cut, has_hole
            try:
                for packet in container.demux():
                    if not packet.size:
                        continue
                    if (stamp := packet.pts or packet.dts) is not None:
                        ends = (stamp + (packet.duration or 0)) * float(packet.time_base)
                        end_ms = max(end_ms, 1000 * ends)
                    is_cut = packet.is_corrupt  # if it is the last
                    has_hole |= packet.is_corrupt
                    if packet.stream_index == stream.index:
                        frames = None if _is_short(container, packet) else _decode(decoder, packet)
                        lost += frames is None
                        tail.append(packet)
                        if len(tail) > _REORDERED and tail[-_REORDERED].is_keyframe:
                            del tail[:-_REORDERED]
                        del tail[:-_LONGEST_GROUP]
                        yield from frames or ()
            except av.FFmpegError:
                is_cut = True
            is_cut |= (frames := _decode(decoder, None)) is None
            yield from frames or ()

        count, skipped, time_ms, origin_ms = 0, 0, -step_ms, None
        patched = 0
        for pixels in decoded():
            previous_ms, time_ms = time_ms, time_ms + step_ms  # raw streams have no timestamps
            if pixels.pts is not None:
                # A clock that jumps back starts again from here.
                if origin_ms is None or pixels.pts * tick_ms - origin_ms < previous_ms + 0.001:
                    origin_ms = pixels.pts * tick_ms - time_ms
                time_ms = pixels.pts * tick_ms - origin_ms
            # A lost frame keeps its number, so that later ones still match their labels.
            skipped += max(0, round((time_ms - previous_ms) / step_ms) - 1)
            skipped = skipped if has_hole else min(lost, skipped)
            patched += pixels.is_corrupt
            yield Frame(count + skipped, round(time_ms, 3), pixels)
            count += 1
        is_cut |= end_ms < self._stated_ms - 2 * step_ms
        if container.format.name == "mpegts":  # whose packets of video state no length
            is_cut |= _ends_in_mid_frame(decoder, tail)
            is_cut |= all(container.size % size for size in _TS_PACKETS)
        self.problem = self.remark = None
        if is_cut:
            ends = f"it ends at {clock_text(time_ms + step_ms)}, after {count} frames"
            self.problem = f"{self.path} is cut short: {ends}. Copy it again."
        elif lost := max(lost, skipped):
            self.problem = f"{self.path} is damaged: {lost} of its frames could not be decoded."
        elif patched:
            self.remark = f"{self.path} has damaged blocks in {patched} of its frames."


class FrameSeries:
    """A recording that is stored as pictures: numbered files, or the frames of a DICOM file."""

    def __init__(self, path: Path, fps: float | None) -> None:
        self.path = path
        self.problem: str | None = None
        self.remark: str | None = None
        self._files = _numbered(path) if path.is_dir() else {}
        facts = None if self._files else dicom.read_facts(path)
        self._numbers = list(range(facts.frames) if facts else self._files)
        rate = (facts and facts.fps) or fps
        if not rate:
            raise InputError(f"{path} does not state its frame rate. Give ctrt-predict --fps.")
        self.fps, self.stated_frames = rate, len(self._numbers)
        self.size = Size.of(self._read(0))

    def __iter__(self) -> Iterator[Frame]:
        self.problem = None
        return self._frames(self._numbers)

    def sample(self, count: int, enough_keys: int | None = None) -> Iterator[NDArray[np.uint8]]:
        numbers = [self._numbers[index] for index in evenly(count, len(self._numbers))]
        return (frame.rgb() for frame in self._frames(numbers))

    def _frames(self, numbers: Sequence[int]) -> Iterator[Frame]:
        def read(number: int) -> Frame | None:
            try:
                return Frame(number, round(1000 * number / self.fps, 3), self._read(number))
            except InputError as error:
                self.problem = self.problem or str(error)
                return None

        return filter(None, read_ahead(read, numbers))

    def _read(self, number: int) -> NDArray[np.uint8]:
        if self._files:
            return read_image(self._files[number])
        return dicom.read_pixels(self.path, number)


Recording = VideoFile | FrameSeries


def _numbered(folder: Path) -> dict[int, Path]:
    """By the last number in each name, counted from the lowest. A missing frame leaves a gap."""
    files: dict[int, Path] = {}
    pattern = None
    for file in list_images(folder):
        name = _NUMBERED.fullmatch(file.stem)
        pattern = pattern or (name and name.group(1, 3))
        if not name or name.group(1, 3) != pattern or files.setdefault(int(name[2]), file) != file:
            raise InputError(
                f"{folder} is not one recording: the names of its frames must differ only in a "
                f"number, and {file.name} does not fit."
            )
    first = min(files)
    return {number - first: files[number] for number in sorted(files)}


def _video_stream(container: Any) -> Any:
    return container.streams.best("video")


def _decoder(container: Any) -> Any:
    decoder = _video_stream(container).codec_context
    if not decoder.is_open:
        decoder.thread_type = "AUTO"
    return decoder


def _video_packets(container: Any) -> Iterable[Any]:
    with suppress(av.FFmpegError):
        for packet in container.demux(_video_stream(container)):
            if packet.size and not _is_short(container, packet):
                yield packet


def _is_short(container: Any, packet: Any) -> bool:
    """Decoding it would fail, and lose the frames in flight. MPEG-TS also flags a clean splice."""
    return bool(packet.is_corrupt) and container.format.name != "mpegts"


def _decode(decoder: Any, packet: Any) -> list[Any] | None:
    try:
        return list(decoder.decode(packet))
    except av.FFmpegError:
        return None


def _ends_in_mid_frame(decoder: Any, tail: list[Any]) -> bool:
    """Decode the end again, strictly and on one thread: with several, FFmpeg may not tell."""
    if not any(packet.is_keyframe for packet in tail):
        return False
    strict: Any = av.CodecContext.create(decoder.name, "r")
    strict.extradata, strict.thread_count = decoder.extradata, 1
    strict.options = {"err_detect": "explode"}
    for packet in tail[:-1]:
        _decode(strict, packet)
    if (frames := _decode(strict, tail[-1])) is None:
        return True
    return any(each.is_corrupt for each in frames + (_decode(strict, None) or []))


def _stated_ms(container: Any) -> float:
    """How long the header says that it is. Streams such as MPEG-TS have no header that does."""
    flags, stream = av.format.Flags, _video_stream(container)
    if container.format.flags & (flags.ts_discont | flags.no_timestamps).value:
        return 0.0
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file
        return 1000 * float(stream.frames * stream.time_base)
    return float(container.duration or 0) / 1000
