"""Following regions from frame to frame. The C library has the same rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from colonformer_trt.core.frames import Box

MOST_REGIONS = 32  # of a frame, largest first; more is noise
MOST_TRACKS = 64
HOLD_MS = 200  # for which a confirmed track keeps its box on screen through a gap
_REACH = 20  # each box is grown by the view's width over this, which allows for motion


@dataclass
class Track:
    """One thing that is followed.

    Args:
        number: From 1, and never used again.
        box: Where it was last seen.
        score: Its highest probability in the latest frame; 0 if it was not there.
        area: Its share of the view in that frame.
        seen_ms: When it was last there.
        confirmed: It has lasted, so it holds the alarm up.
        shown: It met the thresholds in force in the latest frame.
    """

    number: int
    box: Box
    seen_ms: float
    score: float = 0.0
    area: float = 0.0
    confirmed: bool = False
    shown: bool = False
    contrary_since_ms: float | None = None  # since when `shown` has differed from `confirmed`


def match(
    tracks: Sequence[Track], found: dict[int, Box], boxes: Sequence[Box], view_width: int
) -> Track | None:
    """The track that the first of `boxes` continues. The others are yet to be matched.

    `found` has this frame's boxes so far, by track number: a region that touches one is another
    piece of it. A confirmed track chooses first, and waits for the region that fits it best.
    """
    box, *later = boxes
    reach, best, best_rank = view_width // _REACH, None, (False, 0.0)
    for track in tracks:
        if track.number in found:
            overlap = box.iou(found[track.number], reach // 4)
        else:
            overlap = box.iou(track.box, reach)
            rivals = later if overlap and track.confirmed else ()
            if any(rival.iou(track.box, reach) > overlap for rival in rivals):
                continue
        if overlap and (rank := (track.confirmed, overlap)) > best_rank:
            best, best_rank = track, rank
    return best
