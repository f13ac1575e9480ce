"""Decoding a file's packets, and noting the signs that some are missing or damaged."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import av

_TS_PACKETS = 188, 192, 204  # bytes
_REORDERED = 16  # frames after a key frame that may still refer to those before it
_LONGEST_GROUP = 600  # frames from one key frame to the next
_NEAR = 40  # frames from a sign of damage to the gap that it leaves, with those in flight
_PASSED_OVER = 8192  # bytes. A demuxer that skips more has lost its place, and does not say so


class Decoding:
    """Iterate over it for the decoded frames. Its counts are final at the end."""

    def __init__(self, container: Any) -> None:
        self._container = container
        self.count = self.failures = 0
        self.patched = 0  # frames whose damaged blocks were filled in
        self.end_ms, self.is_cut = 0.0, False  # of any stream
        self._damage_at = -_NEAR

    @property
    def near_damage(self) -> bool:
        return self.count - self._damage_at < _NEAR

    def __iter__(self) -> Iterator[av.VideoFrame]:
        ends_damaged = False
        for frame in self._frames():
            if ends_damaged := frame.is_corrupt:
                self.patched, self._damage_at = self.patched + 1, self.count
            yield frame
            self.count += 1
        # An MPEG file's packets state their lengths, and editors trim it in mid-frame.
        self.is_cut |= ends_damaged and self._container.format.name != "mpeg"

    def _frames(self) -> Iterator[av.VideoFrame]:
        container = self._container
        index, decoder = video_stream(container).index, video_decoder(container)
        tail: list[Any] = []  # the packets that the last one depends on
        for packet in (each for each in self._packets() if each.stream_index == index):
            frames = None if _is_short(container, packet) else decode(decoder, packet)
            if frames is None:
                self.failures, self._damage_at = self.failures + 1, self.count
            tail.append(packet)
            if len(tail) > _REORDERED and tail[-_REORDERED].is_keyframe:
                del tail[:-_REORDERED]
            del tail[:-_LONGEST_GROUP]
            yield from frames or ()
        self.is_cut |= (frames := decode(decoder, None)) is None
        yield from frames or ()
        if container.format.name == "mpegts":
            self.is_cut |= all(container.size % size for size in _TS_PACKETS)
        if container.format.name in ("mpegts", "h264", "hevc"):  # whose frames state no length
            self.is_cut |= _ends_in_mid_frame(decoder, tail)

    def _packets(self) -> Iterator[Any]:
        resyncs, read_to = self._container.format.name.startswith(("matroska", "asf")), None
        try:
            for packet in (each for each in self._container.demux() if each.size):
                if (stamp := packet.pts or packet.dts) is not None:
                    ends = (stamp + (packet.duration or 0)) * float(packet.time_base)
                    self.end_ms = max(self.end_ms, 1000 * ends)
                jumped = resyncs and read_to and (packet.pos or 0) - read_to > _PASSED_OVER
                if packet.is_corrupt or jumped:
                    self._damage_at = self.count
                read_to = max(read_to or 0, (packet.pos or 0) + packet.size)
                self.is_cut = packet.is_corrupt  # if it is the last
                yield packet
        except av.FFmpegError:
            self.is_cut = True


def video_stream(container: Any) -> Any:
    """None if it has only sound, or a cover picture."""
    stream = container.streams.best("video")
    return None if stream and stream.disposition & av.stream.Disposition.attached_pic else stream


def video_decoder(container: Any) -> Any:
    decoder = video_stream(container).codec_context
    if not decoder.is_open:
        decoder.thread_type = "AUTO"
    return decoder


def video_packets(container: Any) -> Iterable[Any]:
    with suppress(av.FFmpegError):
        for packet in container.demux(video_stream(container)):
            if packet.size and not _is_short(container, packet):
                yield packet


def _is_short(container: Any, packet: Any) -> bool:
    """Decoding it would fail, and lose the frames in flight. MPEG-TS also flags a clean splice."""
    return bool(packet.is_corrupt) and container.format.name != "mpegts"


def decode(decoder: Any, packet: Any) -> list[Any] | None:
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
        decode(strict, packet)
    if (frames := decode(strict, tail[-1])) is None:
        return True
    return any(each.is_corrupt for each in frames + (decode(strict, None) or []))


def stated_end_ms(container: Any) -> float:
    """When the header says that it ends. Streams such as MPEG-TS have no header that does."""
    flags, stream = av.format.Flags, video_stream(container)
    if container.format.flags & (flags.ts_discont | flags.no_timestamps).value:
        return 0.0
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file
        return 1000 * float(stream.frames * stream.time_base)
    start = container.start_time if "mp4" in container.format.name else 0  # the others count from 0
    return float((container.duration or 0) + max(start or 0, 0)) / 1000
