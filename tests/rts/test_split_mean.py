"""SplitMean, and with it the level, power and replicability of the aggregated test."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from sm_ppi import RTSTest, datasets, rts


def test_one_split_is_a_t_statistic_of_a_half():
    """With one positive column the direction is known, so every split can be listed."""
    values = np.random.default_rng(0).uniform(1, 2, 10)
    possible = stats.ttest_1samp(list(combinations(values, 5)), 0, axis=1).statistic
    for seed in range(10):
        assert np.abs(possible - rts.SplitMean()(values, seed)).min() < 1e-9


def test_one_split_is_normal_with_many_skewed_columns():
    rng = np.random.default_rng(0)
    z_scores = [rts.SplitMean()(rng.exponential(size=(60, 80)) - 1, rng) for _ in range(200)]
    assert stats.kstest(z_scores, "norm").pvalue > 0.01


def fit(data, rng, **options):
    return RTSTest(data, rts.SplitMean()).fit(rng=rng, **options)


@pytest.mark.parametrize("aggregate", ["adaptive", ["mean", "max"]])
def test_level_of_the_mean_and_of_the_adaptive_test(aggregate):
    rng = np.random.default_rng(0)
    options = {"n_splits": 10, "n_subsamples": 39, "aggregate": aggregate}
    fits = [fit(datasets.shifted_normal(200, rng=rng), rng, **options) for _ in range(250)]
    pvalues = np.array([(each.pvalue, each.aggregate_pvalues["mean"]) for each in fits])
    # Three standard errors.
    assert np.mean(pvalues <= 0.1, axis=0) == pytest.approx([0.1, 0.1], abs=0.057)


@pytest.mark.parametrize("aggregate", ["mean", "adaptive"])
def test_aggregating_gains_power_and_replicability(aggregate):
    rng = np.random.default_rng(0)
    aggregated, single, merged = [], [], []
    for _ in range(40):
        data = datasets.shifted_normal(200, shift=3.5, rng=rng)
        pair = [fit(data, rng, n_subsamples=99, aggregate=aggregate) for _ in range(2)]
        aggregated.append([each.pvalue <= 0.05 for each in pair])
        single.append([each.split_pvalues <= 0.05 for each in pair])
        merged.append([each.merged_pvalues["twice the mean"] <= 0.05 for each in pair])
    assert np.mean(aggregated) > np.mean(single) > np.mean(merged)
    assert np.diff(aggregated, axis=1).mean() < np.diff(single, axis=1).mean() / 2
