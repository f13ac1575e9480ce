"""Regions, pictures and alarms on which Python and C must agree, and Python's answers to them.

The answers have the form that cpp/tests/follow.cpp prints.
"""

from types import SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import astuple

from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.result import Detection, Result
from colonformer_trt.runtime.video.alarm import Alarm, AlarmSettings, State
from colonformer_trt.runtime.video.tracks import HOLD_MS, MOST_REGIONS

VIEW = Box(40, 10, 1000, 800)


def result_of(logits, view, threshold=0.5, thumbnail=None):
    size = Size(view.x + view.width, view.y + view.height)
    weights = WeightsInfo(Architecture("XXS"), "toy", "none", Size(32, 32))
    contract = make_contract(weights, frame=FrameFormat(size, crop=view), threshold=threshold)
    outputs = Outputs(None, logits[None, None], None, None)
    return Result(lambda: outputs, 0, contract, size, view, thumbnail=thumbnail)


def listed(regions):
    return [[list(astuple(each.box)), each.area, each.score] for each in regions]


def regions_answer(result):
    found = result.detections
    return {"regions": listed(found[:MOST_REGIONS]), "left_out": len(found[MOST_REGIONS:])}


def alarm_answer(alarm, now_ms):
    state = alarm.state(now_ms)
    tracks = [
        [
            each.number,
            list(astuple(each.box)),
            each.seen_ms,
            each.area,
            each.confirmed,
            state is State.POLYP and each.confirmed and now_ms - each.seen_ms <= HOLD_MS,
            each.score,
        ]
        for each in alarm.tracks
    ]
    numbers = [number or 0 for number in alarm.numbers] + [0] * MOST_REGIONS
    return {
        "state": state.value,
        "frozen": alarm.frozen,
        "tracks": tracks,
        "numbers": numbers[:MOST_REGIONS],
    }


def logit_maps(rows, columns):
    """Nothing, everything, a chequerboard's ties, values on the threshold, noise, and blobs."""
    random, shape = np.random.default_rng(rows), (rows, columns)
    maps = [np.full(shape, value) for value in (-3, 0, 3)]
    maps += [np.indices(shape).sum(0) % 2 * 4 - shift for shift in (1, 2, 3)]
    maps += [random.integers(-1, 2, shape) for _ in range(3)]
    maps += [random.normal(mean, 3, shape) for mean in (-6, -3, -1, 0, 1, 3)]
    maps += [cv2.resize(random.normal(-2, 6, (5, 5)), (columns, rows)) for _ in range(6)]
    return np.array(maps, np.float32)


# The logits' rows and columns, the view, and the threshold.
GEOMETRIES = {
    "1080p": ((88, 88), Box(0, 0, 1920, 1080), 0.5),
    "an odd crop": ((16, 24), Box(7, 5, 333, 251), 0.3),
    "no resize": ((20, 20), Box(0, 0, 20, 20), 0.5),
    "a view smaller than the logits": ((44, 44), Box(3, 0, 31, 17), 0.9),
    "one pixel": ((4, 4), Box(1, 1, 1, 1), 0.5),
}


def thumbnails():
    """From flat to wild, and from a corner of tissue to all of it, so every limit is crossed."""
    random, ramp = np.random.default_rng(0), np.linspace(0, 1, 32)
    for slope in (0, 2, 5, 20, 150):
        for grain in np.geomspace(0.05, 40, 24):
            for rows in (6, 9, 12, 32):
                noise = random.normal(0, grain, (32, 32)) * (np.arange(32) < rows)[:, None]
                yield np.float32(60 + slope * ramp + noise)
    for middle in np.geomspace(0.1, 4, 24):  # a glow, with detail only at its rim
        grain = np.pad(np.full((16, 16), middle), 8, constant_values=2)
        yield np.float32(100 + 100 * ramp + random.normal(0, grain))


class Step(NamedTuple):
    time_ms: float
    kind: str = "tissue"  # or black, unchecked, failure, or wait: time passes with no frame
    regions: tuple = ()
    level: float | None = None  # of the whole thumbnail. By default it changes with time

    @property
    def brightness(self):
        return float(np.float32(self.time_ms % 251 if self.level is None else self.level))


def spot(x, y=300, side=80, score=0.9):
    return Detection(Box(x, y, side, side), side * side, float(np.float32(score)))


def frames(start, count, *regions, kind="tissue", level=None):
    return [Step(start + 50 * index, kind, regions, level) for index in range(count)]


def specks(row):
    places = [(60 + 120 * (n % 8), 20 + 190 * (n // 8) + row) for n in range(32)]
    return [spot(x, y, side=2) for x, y in places]


def wander(seed):
    """Polyps that drift, split and fade among specks, through every kind of frame."""
    random, time_ms, steps = np.random.default_rng(seed), -500.0, []
    places = random.uniform(100, 700, (4, 2))
    for _ in range(400):
        time_ms += random.choice(
            [0, 1000 / 60, 1000 / 30, 250, 600], p=[0.05, 0.5, 0.4, 0.03, 0.02]
        )
        places = (places + random.normal(0, 25, places.shape)).clip(50, 700)
        scores = [0.5, 0.7, 0.8, 0.95, 0.95, 0.95]
        found = [
            spot(int(x), int(y), int(random.integers(20, 120)), random.choice(scores))
            for x, y in places[random.random(4) < 0.85]
        ]
        noise = random.integers(50, 790, (random.choice([0, 0, 3, 45]), 2)).tolist()
        found += [spot(x, y, 2) for x, y in noise]
        kinds = ["tissue", "black", "unchecked", "failure", "wait"]
        kind = str(random.choice(kinds, p=[0.85, 0.03, 0.04, 0.03, 0.05]))
        largest_first = sorted(found, key=lambda each: -each.area)
        steps.append(Step(float(time_ms), kind, tuple(largest_first), random.uniform(100, 100.6)))
    return steps


POLYP = spot(300)
# Settings, steps, and the states that they must pass through.
ALARMS = {
    "a polyp comes and goes": ({}, frames(0, 4, POLYP) + frames(200, 12), "clear polyp clear"),
    "a flash": ({}, frames(0, 2, POLYP) + frames(100, 3), "clear"),
    "flashes in different places": (
        {},
        [Step(50 * n, regions=(spot(100 + 600 * (n % 2)),)) for n in range(8)],
        "clear",
    ),
    "too faint, then too small": (
        {},
        frames(0, 5, spot(300, score=0.79)) + frames(250, 5, spot(300, side=28)),
        "clear",
    ),
    "a faint polyp keeps the alarm up": (
        {},
        frames(0, 3, POLYP) + frames(150, 20, spot(300, score=0.5)),
        "clear polyp",
    ),
    "two pieces add up": (
        {},
        frames(0, 4, spot(300, side=24), spot(330, side=24)),
        "clear polyp",
    ),
    "a source that stops": (
        {},
        [Step(-1, "wait"), *frames(0, 3, POLYP), *frames(150, 12, kind="wait")],
        "stale clear polyp stale",
    ),
    "a failure holds the alarm": (
        {},
        frames(0, 3, POLYP) + frames(150, 20, kind="failure") + frames(1150, 1),
        "clear polyp failed polyp",
    ),
    "a lost signal ends it": (
        {},
        frames(0, 3, POLYP) + frames(150, 20, POLYP, kind="black") + frames(1150, 1),
        "clear polyp no_picture clear",
    ),
    "a frozen picture that drifts": (
        {},
        [Step(50 * n, level=100 + n / 20) for n in range(30)],
        "clear",
    ),
    "no thumbnail": ({}, frames(0, 10, POLYP, kind="unchecked", level=0), "clear polyp"),
    "more specks than tracks": (
        {},
        [Step(10 * n, regions=(POLYP, *specks(n % 3 * 63))) for n in range(15)],
        "clear polyp",
    ),
    "every track confirmed": (
        {"on_ms": 0, "min_area": 0},
        [Step(10 * n, regions=tuple(specks(n % 3 * 63 + n // 3))) for n in range(9)],
        "polyp",
    ),
    "at random": ({}, wander(0), None),
    "at random, at once": ({"on_ms": 0, "off_ms": 0, "min_area": 0}, wander(1), None),
    "at random, slowly": (
        {"on": 0.7, "off": 0.7, "off_ms": 3000, "stale_ms": 200},
        wander(2),
        None,
    ),
}
# Settings that are refused, and what the message holds.
BAD_SETTINGS = [
    ({"on": 0.4}, "needs 0 <= off <= on <= 1, not off=0.5 and on=0.4"),
    ({"on": 1.5}, "needs 0 <= off"),
    ({"off": -0.1}, "needs 0 <= off"),
    ({"min_area": 1}, "min_area is a share of the view"),
    ({"min_area": -1}, "min_area is a share of the view"),
    ({"on_ms": -1}, "must be 0 or more"),
    ({"off_ms": -1}, "must be 0 or more"),
    ({"stale_ms": 0}, "stale_ms more than 0"),
]


def alarm_answers(settings, steps):
    alarm = Alarm(AlarmSettings(**settings))
    for step in steps:
        if step.kind == "failure":
            alarm.fail(step.time_ms)
        elif step.kind != "wait":
            picture = {"tissue": True, "black": False, "unchecked": None}[step.kind]
            thumbnail = None if picture is None else np.full((32, 32), step.brightness, np.float32)
            seen = SimpleNamespace(
                has_picture=picture, thumbnail=thumbnail, detections=step.regions, view=VIEW
            )
            alarm.follow(step.time_ms, seen)
        yield alarm_answer(alarm, step.time_ms)
