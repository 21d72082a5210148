"""Unimodality on laws whose modes are known."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from docs.studies import guo_shah_designs as designs
from sm_ppi import RTSTest, datasets, rts
from sm_ppi.rts.statistics import projections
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


def with_outliers(rng):
    return np.where(rng.random(1000) < 0.02, rng.normal(0, 30, 1000), rng.random(1000))


def two_digits(rng):
    return [float(f"{value:.2g}") for value in rng.lognormal(2.3, 0.5, 3000)]


@pytest.mark.parametrize(
    "draw, reference",
    [
        (designs.noisy_uniform, "matched"),
        (designs.cluster_and_uniform, "matched"),
        (with_outliers, "matched"),
        (lambda rng: 2.8 * rng.random(1000) + rng.random(1000), "matched"),
        (lambda rng: rng.chisquare(0.5, (1000, 3)), "matched"),
        (two_digits, "matched"),
        (lambda rng: np.log1p(rng.poisson(4, 3000)), "matched"),
        (designs.step, "uniform"),
    ],
    ids=["plateau", "shelf", "outliers", "trapezoid", "sharp", "two digits", "log counts", "step"],
)
def test_one_mode_of_an_awkward_shape_is_not_taken_for_two(draw, reference):
    rng, statistic = np.random.default_rng(0), rts.Unimodality(reference)
    pvalues = np.array([statistic(draw(rng), rng) for _ in range(300)])
    assert np.mean(pvalues <= 0.05) < 0.088  # three standard errors over


def test_subsamples_reproduce_the_spread_of_the_full_sample_mean():
    def draw(rng):
        return np.column_stack([7 * rng.random(1000), rng.normal(size=(1000, 29))])

    truth = split_pvalues(draw, 150).mean(axis=1).std()
    model = RTSTest(draw(np.random.default_rng(1)), rts.Unimodality())
    estimated = model.fit(n_splits=10, n_subsamples=300, rng=0).null_distribution.std()
    assert estimated == pytest.approx(truth, rel=0.12)


def test_power_of_one_split():
    rng, statistic = np.random.default_rng(0), rts.Unimodality()
    pvalues = [statistic(datasets.two_balls(separation=1.5, rng=rng), rng) for _ in range(1500)]
    assert np.mean(np.less_equal(pvalues, 0.05)) >= 0.88


def test_a_rare_cluster_is_found():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1000, 5))
    points[:30, 0] += 8
    assert RTSTest(points, rts.Unimodality()).fit(n_subsamples=99, rng=0).pvalue == 0.01


@pytest.mark.parametrize("most_hunters", [100, 1000])
def test_no_row_is_projected_on_a_direction_that_it_helped_to_find(most_hunters, monkeypatch):
    monkeypatch.setattr(projections, "MOST_HUNTERS", most_hunters)
    rng = np.random.default_rng(0)
    cloud = projections.Cloud(rng.normal(size=(200, 2000)))
    hunts, rows = cloud.hunt(20, rng), np.arange(200)
    direct, crossed = cloud.project(hunts, rows, rng)
    # With so many columns, a row that helped would lie several times farther out.
    for along in (hunts.held_out(rows, direct), crossed):
        assert along.std() == pytest.approx(cloud.points.std(), rel=0.1)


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


@pytest.mark.parametrize("unit, code", [(1e-200, 0), (1e200, 0), (1, 1e13), (1, 1e300)])
@pytest.mark.filterwarnings("error")
def test_units_and_a_missing_value_code_hide_no_clusters(unit, code):
    points = datasets.two_balls(NOBS, 3, separation=4, rng=0).round(2) * unit
    points[0, 0] = code
    assert RTSTest(points, rts.Unimodality()).fit(n_subsamples=39, rng=0).pvalue == 1 / 40


def test_tumor_subtypes(real_data):
    expression = np.log(real_data("srbct").drop(columns="subtype"))
    results = RTSTest(expression, rts.Unimodality()).fit(n_subsamples=199, rng=0)
    assert results.pvalue < 0.1 < results.merged_pvalues["twice the mean"]


@pytest.mark.parametrize("n_columns", [5, 80])
def test_two_means_agrees_with_scikit_learn_and_sees_only_its_rows(n_columns):
    rng = np.random.default_rng(0)
    points = datasets.two_balls(100, n_columns, separation=4, rng=rng)
    points[60:] *= 1000
    direction = two_means_directions(points, np.arange(100)[None] < 60, rng)[0]
    first, second = KMeans(2, n_init=5, random_state=0).fit(points[:60]).cluster_centers_
    assert np.abs(direction) == pytest.approx(np.abs(first - second))
