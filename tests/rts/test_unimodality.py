"""Unimodality on laws whose modes are known."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from sm_ppi import RTSTest, datasets, rts
from sm_ppi.rts.statistics.rounding import NOISE_PER_STEP, blur_variances
from sm_ppi.rts.statistics.two_means import two_means_directions

pytest.importorskip("diptest")
NOBS = 300


def split_pvalues(draw, n_runs, statistic=None):
    rng = np.random.default_rng(0)
    models = (RTSTest(draw(rng), statistic or rts.Unimodality()) for _ in range(n_runs))
    return np.array([m.evaluator.compute(np.arange(m.nobs), 10, rng) for m in models])


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: datasets.two_balls(NOBS, 10, rng=rng),
        lambda rng: datasets.two_t_clusters(NOBS, 10, rng=rng),
        lambda rng: rng.poisson(2, (NOBS, 10)),
        lambda rng: rng.normal(size=(NOBS, 2)).round(1),
        lambda rng: rng.normal(size=(NOBS, 2)).round(),
        lambda rng: rng.random(NOBS),
    ],
    ids=["ball", "t", "counts", "tenths", "integers", "uniform"],
)
def test_one_split_is_calibrated(draw):
    pvalues = split_pvalues(draw, 100)
    assert 0.015 < np.mean(pvalues <= 0.05) < 0.09
    assert 0.44 < pvalues.mean() < 0.6


def test_the_uniform_reference_holds_on_a_plateau():
    def plateau(rng):
        return rng.random(NOBS) + rng.normal(0, 0.1, NOBS)

    assert np.mean(split_pvalues(plateau, 60, rts.Unimodality("uniform")) <= 0.05) < 0.05


def test_power_of_one_split():
    pvalues = split_pvalues(lambda rng: datasets.two_balls(separation=1.5, rng=rng), 80)
    assert np.mean(pvalues <= 0.05) >= 0.88


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, group: rng.poisson(np.where(group, 2, 12)[:, None], (NOBS, 3)),
        lambda rng, group: rng.normal(0.5 * group[:, None], 1, (NOBS, 400)),
        lambda rng, group: rng.random((NOBS, 30)) < np.where(group, 0.2, 0.8)[:, None],
        lambda rng, group: rng.normal(1e6 * group),
    ],
    ids=["counts", "more columns than rows", "binary", "far apart"],
)
def test_two_clusters_are_found(draw):
    rng = np.random.default_rng(0)
    model = RTSTest(draw(rng, rng.random(NOBS) < 0.4), rts.Unimodality())
    assert model.fit(n_splits=10, n_subsamples=39, rng=0).pvalue == 1 / 40


def test_tumor_subtypes(real_data):
    expression = np.log(real_data("srbct").drop(columns="subtype"))
    results = RTSTest(expression, rts.Unimodality()).fit(n_subsamples=199, rng=0)
    assert results.pvalue < 0.1 < results.merged_pvalues["twice the mean"]


@pytest.mark.parametrize("n_columns", [5, 80])
def test_two_means_agrees_with_scikit_learn_and_sees_only_its_rows(n_columns):
    rng = np.random.default_rng(0)
    points = datasets.two_balls(100, n_columns, separation=4, rng=rng)
    points[60:] *= 1000
    direction = two_means_directions(points, np.arange(60)[None], rng)[0]
    first, second = KMeans(2, n_init=5, random_state=0).fit(points[:60]).cluster_centers_
    assert np.abs(direction) == pytest.approx(np.abs(first - second))


def test_only_tied_values_are_blurred():
    column = np.array([[0.3], [0.1 + 0.2], [0.5], [0.5], [9], [9], [10]])
    steps = np.sqrt(blur_variances(column)[:, 0]) / NOISE_PER_STEP
    assert steps == pytest.approx([0.2, 0.2, 0.2, 0.2, 1, 1, 0])
    assert blur_variances(np.arange(5.0)[:, None]) is None
