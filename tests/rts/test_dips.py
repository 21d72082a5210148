"""The pieces of Unimodality, against brute force and known laws."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sm_ppi.rts.statistics.dip import local_dips
from sm_ppi.rts.statistics.rounding import cells, spread_ties
from sm_ppi.rts.statistics.trough import CORRELATION, Troughs

seeded = settings(max_examples=30, deadline=None, derandomize=True, database=None)


@seeded
@given(st.integers(10, 14), st.integers(0, 1000))
def test_a_local_dip_is_the_normal_score_of_the_largest_ratio_of_spacings(size, seed):
    sample = np.sort(np.random.default_rng(seed).normal(size=size))
    spacings = np.diff(sample)
    windows = np.lib.stride_tricks.sliding_window_view(spacings, 8)
    ratio = max(w[3:5].mean() / max(w[:3].mean(), w[5:].mean()) for w in windows)
    assert stats.norm.cdf(local_dips(sample[None])) == pytest.approx(
        stats.f.cdf(ratio, 4, 6), abs=0.005
    )


@seeded
@given(st.integers(10, 600), st.floats(-1e6, 1e6), st.floats(1e-3, 1e3))
def test_dips_and_troughs_ignore_units(size, shift, scale):
    samples = np.sort(np.random.default_rng(size).standard_t(3, (2, size)))
    moved = shift + scale * samples
    assert local_dips(moved) == pytest.approx(local_dips(samples), abs=1e-3)
    assert Troughs(moved).depth == pytest.approx(Troughs(samples).depth, abs=1e-3)


def test_a_far_outlier_costs_the_other_values_no_precision():
    sample = np.sort(np.random.default_rng(0).random((1, 500)))
    near, far = (np.insert(sample, 0, outlier, axis=1) for outlier in (-1e3, -1e17))
    assert local_dips(far) == pytest.approx(local_dips(near))


def test_the_trough_pvalue_is_a_bivariate_normal_tail_and_uniform_on_a_flat_top():
    troughs = Troughs(np.sort(np.random.default_rng(0).random((4000, 500))))
    assert np.mean(troughs.pvalues() <= 0.05) == pytest.approx(0.05, abs=0.011)
    even = np.flatnonzero(troughs.lopsided == 0)[:20]
    law = stats.multivariate_normal(cov=[[1, CORRELATION], [CORRELATION, 1]])
    expected = [law.cdf([-depth, -depth]) for depth in troughs.depth[even]]
    assert troughs.pvalues()[even] == pytest.approx(expected, abs=1e-4)


def test_cells_meet_on_a_changing_grid_and_stop_short_of_another_cluster():
    column = np.repeat([9.8, 9.9, 10, 11, 12, 50, 51], 2)
    below, above = cells(column)[:, ::2]
    assert below == pytest.approx([0.05, 0.05, 0.05, 0.5, 0.5, 1, 0.5])
    assert above == pytest.approx([0.05, 0.05, 0.5, 0.5, 1, 0.5, 0.5])


def test_only_tied_values_move():
    points = np.array([[0.3, 1], [0.1 + 0.2, 2], [0.5, 3], [0.7, 4]])
    before = points.copy()
    spread, noise = spread_ties(points)
    assert (spread != before).tolist() == [[True, False]] * 2 + [[False, False]] * 2
    assert noise[1] == 0 and np.array_equal(points, before)


def test_a_grid_is_seen_through_single_precision_and_past_a_huge_value():
    before = np.random.default_rng(0).normal(80, 20, 500)
    after = before + np.random.default_rng(1).normal(0, 0.2, 500)
    change = after.round(1).astype("f4") - before.round(1).astype("f4")
    assert np.median(cells(np.append(change, 1e20))) == pytest.approx(0.05, rel=0.01)
