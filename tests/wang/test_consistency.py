from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.formula.api as smf

from sm_ppi import WangOLS


def simulate(rng, n_labeled=100):
    """The gold value is the prediction plus uneven noise, so Wang's estimates are consistent."""
    n = n_labeled + 100
    x = np.c_[np.ones(n), rng.normal(size=(n, 2))]
    y_hat = x.sum(axis=1) + rng.normal(size=n)
    y = y_hat + rng.normal(size=n) * (0.5 + np.abs(x[:, 1]))
    y[n_labeled:] = np.nan
    return WangOLS(y, x, y_hat, label_prob="equal")


@pytest.mark.parametrize("method", ["analytic", "analytic_code", "parametric"])
def test_level_and_standard_errors_hold_when_the_method_is_valid(method):
    rng = np.random.default_rng(0)
    tests = [simulate(rng).fit(method, n_boot=2, rng=rng).consistency_test() for _ in range(400)]
    pvalues = np.array([test.pvalue for test in tests])
    assert np.mean(pvalues < 0.05) < 0.08
    assert np.mean(pvalues < 0.5) == pytest.approx(0.5, abs=0.08)
    _, difference, se = np.array([test.table for test in tests]).transpose(2, 0, 1)
    assert np.sqrt(np.mean(se**2, axis=0)) == pytest.approx(difference.std(axis=0), rel=0.12)


def test_difference_is_the_labeled_regression_of_the_calibration_errors(frame):
    errors = smf.ols("y ~ y_hat", frame).fit().resid
    expected = smf.ols("errors ~ x + g", frame[:150].assign(errors=errors)).fit().params
    model = WangOLS.from_formula("y ~ x + g", frame, "y_hat")
    published, coded = (model.fit(m).consistency_test() for m in ("analytic", "analytic_code"))
    assert published.table["difference"].to_dict() == pytest.approx(expected.to_dict())
    assert coded.table["consistent"].to_dict() == pytest.approx(
        published.table["consistent"].to_dict()
    )
    assert (published.df, coded.df) == (3, 4)


@pytest.mark.parametrize("method", ["analytic", "analytic_code", "parametric", "nonparametric"])
def test_summary_warns_and_reports_a_real_bias(frame, method):
    results = WangOLS.from_formula("y ~ x + z", frame, "y_hat").fit(method, rng=0)
    assert results.consistency_test().pvalue < 1e-4
    for summary in (results.summary(), results.summary2()):
        text = " ".join(summary.as_text().split())
        assert "valid only under strong conditions" in text
        assert "They differ" in text


def test_the_consistent_estimates_find_the_truth_that_wang_misses():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 40_000))
    y = np.where(np.arange(40_000) < 10_000, x + z + noise, np.nan)
    results = WangOLS(y, np.c_[np.ones(40_000), x], z).fit()
    assert results.params == pytest.approx([0, 0], abs=0.05)
    assert list(results.consistency_test().table["consistent"]) == pytest.approx([0, 1], abs=0.05)


def test_a_mean_has_nothing_to_test(frame):
    results = WangOLS.from_formula("y ~ 1", frame, "y_hat").fit()
    assert results.consistency_test()[:3] == (0, 0, 1)
    assert "nothing to test" in " ".join(results.summary().notes)


def test_an_object_that_miscalibrates_the_mean_is_caught(frame):
    fitted = SimpleNamespace(predict=lambda at: at + 3, sigma=1.0)
    shifted = SimpleNamespace(fit=lambda predicted, gold: fitted)
    model = WangOLS.from_formula("y ~ 1", frame, "y_hat")
    assert model.fit("parametric", relationship=shifted, rng=0).consistency_test().pvalue < 1e-6


def test_rounding_error_in_perfect_predictions_is_no_difference(frame):
    frame["y"] = frame.y_hat.where(frame.y.notna())
    results = WangOLS.from_formula("y ~ x + g", frame, "y_hat").fit()
    assert results.consistency_test().pvalue == pytest.approx(1)
