import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sm_ppi import datasets
from tests.wang.smoother_cases import RECORDED, additive_case

REFERENCE = Path(__file__).parents[1] / "reference"


def test_3rs3r_matches_r():
    values, expected = json.loads((REFERENCE / "tukey_3rs3r.json").read_text()).values()
    assert datasets.tukey_3rs3r(values) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("values", "from_r"),
    [
        ([1, -0.6, -1.4, 1.9, 0.4, -0.2], [-0.6, -0.6, 0.4, 0.4, 0.4, 0.4]),
        ([-1.3, -0.2, 0, 1.8, 1.2, -0.4], [-0.6, -0.2, 0, 0.4, 1.2, 1.2]),
        ([3, 1], [3, 1]),
        ([], []),
    ],
)
def test_3rs3r_matches_r_at_the_ends(values, from_r):
    assert datasets.tukey_3rs3r(values) == pytest.approx(from_r)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(-50, 50), max_size=40))
def test_3rs3r_has_no_direction_and_leaves_no_spike(values):
    given_values = np.array(values, dtype=float)
    smooth = datasets.tukey_3rs3r(given_values)
    assert list(given_values) == values
    assert list(datasets.tukey_3rs3r(-given_values[::-1])) == list(-smooth[::-1])
    steps = np.diff(smooth[1:-1])
    assert (steps[:-1] * steps[1:] >= 0).all()


def test_additive_model_matches_r():
    x, y, at = additive_case()
    expected = json.loads(RECORDED.read_text())["additive"]
    assert datasets.AdditiveModel(y, x).predict(at) == pytest.approx(expected, abs=0.01 * y.std())


def test_design_has_the_stated_truth_and_the_spread_of_the_authors_runs():
    n = 100_000
    data = datasets.motwani_witten(n, 0, beta=2, predictor="oracle", rng=0)
    slope, intercept = np.polyfit(data.x1, data.y, 1)
    assert slope == pytest.approx(2, abs=0.04)
    assert intercept == pytest.approx(11.5, abs=0.1)
    assert (data.y - data.y_hat).std() == pytest.approx(1, abs=0.01)

    runs = pd.read_csv(REFERENCE / "motwani_witten_results.csv")
    authors_se = runs.query("method == 'labeled' and n_labeled == 1600").mean_se.mean()
    assert (data.y - 2 * data.x1).std() / np.sqrt(1600) == pytest.approx(authors_se, rel=0.02)


def test_a_fixed_predictor_is_applied_to_the_four_columns():
    model = datasets.motwani_witten_predictor(rng=0)
    data = datasets.motwani_witten(50, 200, predictor=model, rng=1)
    assert data.y_hat.to_numpy() == pytest.approx(model.predict(data[["x1", "x2", "x3", "x4"]]))
    assert list(data.y.notna()) == [True] * 50 + [False] * 200
    assert data.equals(datasets.motwani_witten(50, 200, predictor=model, rng=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: datasets.motwani_witten(-1), "n_labeled"),
        (lambda: datasets.motwani_witten(10, 2.5), "n_unlabeled"),
        (lambda: datasets.motwani_witten(beta=np.nan), "beta"),
        (lambda: datasets.motwani_witten(predictor="forest"), "'oracle'"),
        (lambda: datasets.motwani_witten_predictor(3), "n_train"),
        (lambda: datasets.motwani_witten_predictor(rng=0).predict(np.ones((2, 3))), "3 columns"),
        (lambda: datasets.tukey_3rs3r([1, np.nan, 2]), "finite"),
        (lambda: datasets.AdditiveModel(np.arange(9), np.ones((9, 1))), "column 0"),
        (lambda: datasets.AdditiveModel(np.arange(8), np.ones((9, 1))), "each row"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
