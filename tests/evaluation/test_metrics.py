import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn import metrics

from colonformer_trt.evaluation.metrics import Curves, bootstrap_intervals, rate_interval
from colonformer_trt.evaluation.protocols import Prediction, score
from tests.data.files import disc, paint, seeded

SHAPE = (9, 12)
maps = arrays(np.uint8, SHAPE)
truths = arrays(bool, SHAPE).filter(np.any)


def reference(marked, polyp):
    measures = (
        metrics.f1_score,
        metrics.jaccard_score,
        metrics.precision_score,
        metrics.recall_score,
    )
    return [measure(polyp.ravel(), marked.ravel(), zero_division=0) for measure in measures]


def by_definition(marked, polyp):
    hits = (marked * polyp).sum()
    total = marked.sum() + polyp.sum()
    return 2 * hits / total, hits / (total - hits), hits / max(marked.sum(), 1), hits / polyp.sum()


def stretched(values):
    return (values - values.min()) / (np.ptp(values) or 1)


@seeded
@given(maps, truths, st.booleans())
def test_native_agrees_with_scikit_learn(levels, polyp, as_float):
    probability = (levels / 255).astype(np.float32) if as_float else levels
    scored = score("native", Prediction(probability), paint(polyp))
    assert scored.overlap == pytest.approx(reference(levels / 255 >= 0.5, polyp))
    assert scored.mae == pytest.approx(np.abs(levels / 255 - polyp).mean(), abs=1e-6)


@seeded
@given(maps.filter(lambda levels: np.ptp(levels) % 2), truths)  # an odd range has no rounding ties
def test_pranet_is_the_mean_over_thresholds(levels, polyp):
    scored = score("pranet", Prediction(levels), paint(polyp))
    eight_bit = np.rint(stretched(levels.astype(float)) * 255)
    each = [by_definition(eight_bit >= threshold, polyp) for threshold in range(256)]
    assert scored.overlap == pytest.approx(np.mean(each, axis=0))
    assert scored.mae == pytest.approx(np.abs(eight_bit / 255 - polyp).mean())


def test_colonformer_agrees_with_torch_resizing():
    import torch

    def resized(values):
        tensor = torch.from_numpy(values.astype(float))[None, None]
        return torch.nn.functional.interpolate(tensor, (352, 352), mode="bilinear")[0, 0].numpy()

    rows, columns = np.ogrid[:48, :64]
    faint = (0.3 * np.exp(-((rows - 20) ** 2 + (columns - 34) ** 2) / 200)).astype(np.float32)
    scored = score("colonformer", Prediction(faint), paint(disc()))
    probability, polyp = stretched(resized(faint)), resized(disc())
    assert scored.overlap == pytest.approx(by_definition(probability >= 0.5, polyp), abs=2e-4)
    assert scored.mae == pytest.approx(np.abs(probability - polyp).mean(), abs=2e-4)
    assert score("native", Prediction(faint), paint(disc())).overlap.dice == 0


def test_mask_thresholds_differ_by_protocol():
    truth, marked = np.array([[0, 127, 128, 255]], np.uint8), np.array([[0, 0, 0, 255]], np.uint8)
    assert score("native", Prediction(marked), truth).overlap.recall == 0.5
    assert score("pranet", Prediction(marked), truth).overlap.recall == 1


def test_native_takes_the_models_own_mask():
    unsure = np.full((48, 64), 0.4, np.float32)
    assert score("native", Prediction(unsure, disc()), paint(disc())).overlap.dice == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("protocol", ["native", "colonformer", "pranet"])
@pytest.mark.parametrize("predicted", [0, 255])
@pytest.mark.parametrize("true", [0, 255])
def test_even_maps_and_masks_are_never_nan(protocol, predicted, true):
    prediction = Prediction(np.full(SHAPE, predicted, np.uint8))
    scored = score(protocol, prediction, np.full(SHAPE, true, np.uint8))
    assert all(0 <= value <= 1 + 1e-9 for value in (*scored.overlap, scored.mae))


@seeded
@given(maps, truths.filter(lambda polyp: not polyp.all()))
def test_curves_agree_with_scikit_learn(levels, polyp):
    curves = Curves.from_histogram(score("native", Prediction(levels), paint(polyp)).histogram)
    flat = polyp.ravel(), levels.ravel()
    assert curves.roc_auc == pytest.approx(metrics.roc_auc_score(*flat))
    assert curves.average_precision == pytest.approx(metrics.average_precision_score(*flat))


def test_curves_average_by_threshold():
    right, wrong = (
        Curves.from_histogram(score("native", Prediction(paint(mask)), paint(disc())).histogram)
        for mask in (disc(), ~disc())
    )
    assert (right.roc_auc, wrong.roc_auc, Curves.mean([right, wrong]).roc_auc) == (1, 0, 0.5)


def test_bootstrap_agrees_with_scipy():
    values = np.random.default_rng(1).beta(6, 1, (200, 2))
    intervals = bootstrap_intervals(values)
    assert intervals == bootstrap_intervals(values)
    for column, interval in zip(values.T, intervals, strict=True):
        result = stats.bootstrap([column], np.mean, method="percentile", random_state=0)
        assert interval == pytest.approx(result.confidence_interval, abs=0.002)


@pytest.mark.parametrize(("events", "trials"), [(0, 10), (3, 40), (7, 7)])
def test_rate_interval_agrees_with_scipy(events, trials):
    wilson = stats.binomtest(events, trials).proportion_ci(method="wilson")
    assert rate_interval(events, trials) == pytest.approx(wilson, abs=1e-6)
