"""A user's aggregator gives a valid test, or is refused."""

import numpy as np
import pytest
from scipy import stats

from sm_ppi import RTSTest
from tests.rts.functions import QUICK, half_mean, half_mean_pvalue, normal_rows

FUNCTIONS = {"normal": half_mean, "uniform": half_mean_pvalue}


def fit(null, alternative, aggregate):
    model = RTSTest(normal_rows(shift=0.5), FUNCTIONS[null], null=null, alternative=alternative)
    return model.fit(aggregate=aggregate, **QUICK)


@pytest.mark.parametrize(
    "null, alternative, aggregate, message",
    [
        ("uniform", None, lambda p: -2 * np.log(p).sum(), "wrong tail"),
        ("uniform", None, lambda p: (p < 0.05).mean(), "wrong tail"),
        ("uniform", None, lambda p: (p < 1e-5).any(), "wrong tail"),
        ("normal", "smaller", lambda z: (z < -4).mean(), "wrong tail"),
        ("normal", "smaller", lambda z: np.abs(z).max(), "wrong tail"),
        ("uniform", "two-sided", np.sum, "not centered"),
        ("normal", None, ["adaptive", "median"], "'adaptive' alone"),
    ],
)
def test_an_aggregator_on_another_scale_is_refused(null, alternative, aggregate, message):
    with pytest.raises(ValueError, match=message):
        fit(null, alternative, aggregate)


@pytest.mark.parametrize(
    "null, aggregate",
    [
        ("uniform", stats.hmean),
        ("uniform", lambda p: np.log(p).sum()),
        ("uniform", lambda p: stats.norm.ppf(p).mean()),
        ("normal", lambda z: np.abs(z).max()),
        ("normal", lambda z: z.mean() / z.std()),
    ],
)
def test_the_usual_merges_find_a_large_effect(null, aggregate):
    assert fit(null, None, aggregate).pvalue <= 0.05


def test_a_sum_is_refused_once_rows_differ_in_length():
    def patchy(data, rng):
        return np.nan if len(data) < 200 and rng.random() < 0.15 else rng.random()

    model = RTSTest(normal_rows(), patchy, null="uniform")
    with pytest.raises(ValueError, match="depends on how many"):
        model.fit(aggregate=lambda p: np.log(p).sum(), n_subsamples=99, rng=0)
    results = model.fit(aggregate=lambda p: np.log(p).mean(), n_subsamples=99, rng=0)
    assert results.null_distribution.mean() == pytest.approx(-1, abs=0.01)


def test_no_aggregator_is_lost_to_a_shared_name():
    results = fit("normal", None, {1: "mean", "1 3": "min", "1": "max"})
    assert list(results.aggregators.values()) == ["mean", "min", "max"]
