import math

import numpy as np
import pytest

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.evaluation.gate.agreement import Agreement
from colonformer_trt.evaluation.gate.limits import breaches, default_limits

WEIGHTS = WeightsInfo(Architecture("XXS"), "none", "none", Size(160, 160))


def logits(*squares, background=-5.0):
    """At the frame's own size, so that no resize blurs the counts."""
    values = np.full((160, 160), background, np.float32)
    for x, y, side, level in squares:
        values[y : y + side, x : x + side] = level
    return values


def new_agreement(threshold=0.5):
    return Agreement(make_contract(WEIGHTS, threshold=threshold), margin=0.2)


def test_agreement_is_dice_and_empty_frames_do_not_dilute_its_mean():
    agreement = new_agreement()
    agreement.add(logits((0, 0, 40, 5)), logits((10, 0, 40, 5)))
    agreement.add(logits((0, 0, 40, 5)), logits((0, 0, 40, 3)))
    for _ in range(10):
        agreement.add(logits(), logits())
    assert agreement.measured["worst_agreement"] == pytest.approx(0.75)
    assert agreement.measured["mean_agreement"] == pytest.approx(0.875)
    assert (agreement.frames, agreement.lesion_frames) == (12, 2)


@pytest.mark.parametrize(
    ("own", "other", "lesions", "specks"),
    [
        pytest.param([(100, 100, 3, 4)], [], 1, 0, id="tiny but confident"),
        pytest.param([(100, 100, 3, 0.05)], [], 1, 0, id="faint, and fell far"),
        pytest.param([(100, 100, 3, 0.05)], [(100, 100, 3, -0.05)], 0, 1, id="faint speck"),
        pytest.param([(100, 100, 30, 0.05)], [(100, 100, 30, -0.05)], 1, 0, id="faint but large"),
        pytest.param([(100, 100, 10, 4)], [(100, 100, 4, 4)], 1, 0, id="a remnant"),
        pytest.param([(100, 100, 10, 4)], [(100, 100, 6, 4)], 0, 0, id="shrunk"),
    ],
)
def test_lesions_are_lost_and_added_beside_a_large_one(own, other, lesions, specks):
    own, other = (logits((0, 0, 80, 5), *squares) for squares in (own, other))
    assert new_agreement().add(own, other)[1:4] == (lesions, 0, specks)
    assert new_agreement().add(other, own)[1:4] == (0, lesions, specks)


@pytest.mark.parametrize(("side", "level", "count"), [(3, 0.1, 0), (3, 0.3, 1), (30, 0.1, 1)])
def test_a_speck_does_not_make_a_lesion_frame(side, level, count):
    agreement = new_agreement()
    agreement.add(*[logits((0, 0, side, level))] * 2)
    assert agreement.lesion_frames == count


def test_the_bundles_threshold_decides():
    pair = logits((0, 0, 40, 3)), logits((0, 0, 40, 1))
    assert [new_agreement(threshold).add(*pair).lost for threshold in (0.5, 0.9)] == [0, 1]


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_one_value_that_is_not_finite_fails_even_an_empty_frame(bad):
    agreement = new_agreement()
    agreement.add(logits(), logits((0, 0, 1, bad)))
    assert "non_finite_frames" in breaches(agreement.measured, default_limits("int8"))
    with pytest.raises(InputError, match="reference gives NaN"):
        agreement.add(logits((0, 0, 1, bad)), logits())


def test_limits_include_their_bound_and_never_nan():
    limits = default_limits("fp16")
    assert breaches(limits, limits) == []
    assert breaches(dict.fromkeys(limits, math.nan), limits) == list(limits)
    assert breaches({"mean_agreement": 0.9, "dice_loss": -0.1}, limits) == ["mean_agreement"]
