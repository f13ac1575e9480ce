import math
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonformer_trt import Detection, InputError
from colonformer_trt.core.frames import Box
from colonformer_trt.runtime.video.alarm import Alarm, AlarmSettings, State
from colonformer_trt.runtime.video.tracks import MOST_TRACKS

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)

any_settings = st.builds(
    AlarmSettings,
    on_ms=st.sampled_from([0, 40, 100]),
    off_ms=st.sampled_from([0, 60, 200]),
    stale_ms=st.just(150),
)
# Runs of like frames: the gap before each, its score, its area, and how many there are.
any_runs = st.lists(
    st.tuples(
        st.sampled_from([1, 20, 33, 150, 151]),
        st.sampled_from([0.1, 0.5, 0.7, 0.8, 1.0, math.nan]),
        st.sampled_from([0.0005, 0.001, 0.3]),
        st.integers(1, 6),
    ),
    min_size=1,
    max_size=15,
)


def frames_of(runs):
    gaps, scores, areas = zip(*(run[:3] for run in runs for _ in range(run[3])), strict=True)
    return list(zip(accumulate(gaps), scores, areas, strict=True))


@quick
@given(any_settings, any_runs)
def test_the_alarm_changes_exactly_when_unbroken_evidence_has_lasted(chosen, runs):
    alarm, raised, since_change = Alarm(chosen), False, []
    for time_ms, score, area in frames_of(runs):
        since_change.append((time_ms, score, area))
        earliest = time_ms
        lasted = -1
        for then, past_score, past_area in reversed(since_change):
            shows = past_score >= (chosen.off if raised else chosen.on) and past_area >= 0.001
            if math.isnan(past_score) or shows == raised or earliest - then > chosen.stale_ms:
                break
            earliest, lasted = then, time_ms - then
        if lasted >= (chosen.off_ms if raised else chosen.on_ms):
            raised, since_change = not raised, []
        expected = State.FAILED if math.isnan(score) else State.POLYP if raised else State.CLEAR
        assert alarm.update(time_ms, score, area) is expected


@quick
@given(any_settings, any_runs, st.floats(0, 400))
def test_clear_needs_a_recent_usable_result(chosen, runs, wait_ms):
    alarm = Alarm(chosen)
    assert alarm.state(wait_ms) is State.STALE
    for time_ms, score, area in frames_of(runs):
        alarm.update(time_ms, score, area)
        now_ms = time_ms + wait_ms
        known = now_ms - time_ms <= chosen.stale_ms and not math.isnan(score)
        assert (alarm.state(now_ms) in (State.CLEAR, State.POLYP)) == known


@pytest.mark.parametrize("fps", [10, 25, 30000 / 1001, 30, 60, 240])
def test_persistence_is_in_time_at_any_frame_rate(fps):
    alarm, period = Alarm(), 1000 / fps
    times = [number * period for number in range(round(3 * fps))]
    up = [time for time in times if alarm.update(time, time < 1000, 0.1) is State.POLYP]
    assert 100 - 1e-6 <= up[0] < 100 + period - 1e-6
    assert 1500 - period - 1e-6 <= up[-1] < 1500 + period


def test_time_cannot_go_back():
    alarm = Alarm()
    alarm.update(10, 0, 0)
    for time_ms in (9, math.nan):
        with pytest.raises(InputError, match="must not go back"):
            alarm.update(time_ms, 0, 0)


def test_settings_are_read_as_typed():
    assert AlarmSettings.parse(" on=.9, on-ms=200,") == AlarmSettings(on=0.9, on_ms=200)


@pytest.mark.parametrize(
    "text",
    ["on", "on=", "up=1", "on=high", "on=0,9", "on=0.4", "on=nan", "min_area=50", "on_ms=-1"],
)
def test_bad_settings_are_refused(text):
    with pytest.raises(InputError):
        AlarmSettings.parse(text)


VIEW = Box(0, 0, 1000, 1000)


def follow(frames, step_ms=40):
    """Each frame is a list of (x, y, side). Gives the states, and each frame's track numbers."""
    alarm, states, numbers = Alarm(), [], []
    for index, squares in enumerate(frames):
        regions = [Detection(Box(x, y, side, side), side * side, 0.9) for x, y, side in squares]
        states.append(alarm.follow_regions(index * step_ms, regions, VIEW))
        numbers.append(alarm.numbers)
    return states, numbers


def test_specks_in_different_places_do_not_add_up():
    states, _ = follow([[(300 * (step % 3), 300 * (step // 3 % 3), 50)] for step in range(60)])
    assert set(states) == {State.CLEAR}


def test_a_polyp_keeps_its_number_through_motion_and_a_short_gap_only():
    moving = [[(60 * step, 100, 50)] for step in range(8)]
    states, numbers = follow(moving + [[]] * 8 + moving[-1:] + [[]] * 15 + moving[-1:])
    assert [each for each in numbers if each] == [[1]] * 9 + [[2]]
    assert states[3:30] == [State.POLYP] * 27 and states[-2:] == [State.CLEAR] * 2


def test_a_larger_flash_beside_a_polyp_does_not_take_its_number():
    polyp, flash = (600, 100, 300), (200, 100, 350)
    assert follow([[polyp]] * 5 + [[flash, polyp], [polyp]])[1][-2:] == [[2, 1], [1]]


def test_a_polyp_in_two_pieces_is_one_track():
    assert follow([[(100, 100, 200)], [(100, 100, 120), (225, 200, 70)]])[1] == [[1], [1, 1]]


def test_noise_neither_grows_the_tracks_nor_crowds_out_a_polyp():
    alarm, random = Alarm(), np.random.default_rng(0)
    for index in range(30):
        places = random.integers(0, 20_000, (40, 2)).tolist()
        regions = [Detection(Box(x, y, 1, 1), 1, 0.6) for x, y in places]
        polyp = [Detection(Box(0, 0, 99, 99), 9000, 0.9)] * (index > 20)
        state = alarm.follow_regions(10 + 20 * index, polyp + regions, VIEW)
        assert len(alarm.tracks) <= MOST_TRACKS and len(alarm.numbers) == len(polyp + regions)
    assert state is State.POLYP
