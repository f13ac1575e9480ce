import math
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonformer_trt import InputError
from colonformer_trt.runtime.video.alarm import Alarm, AlarmSettings, State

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
