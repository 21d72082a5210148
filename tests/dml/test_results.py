import io
import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.tree import ExtraTreeRegressor
from statsmodels.base.model import LikelihoodModelResults

from sm_ppi import DML, datasets
from sm_ppi.dml import DMLResults

DATA = datasets.linear_confounding(120, n_controls=8, effect=0.1, rng=0)
OPTIONS = {"n_folds": 3, "n_repeats": 3, "n_subsamples": 12}


@pytest.fixture(scope="module")
def results():
    return DML.from_formula("y ~ d", DATA, DATA.columns[2:], LinearRegression()).fit(
        **OPTIONS, rng=1234
    )


def test_the_interval_and_the_tests_use_the_calibrated_standard_error(results):
    estimate, se = results.params["d"], results.bse["d"]
    assert isinstance(results._results, LikelihoodModelResults)
    assert se > results.bse_uncorrected["d"]
    assert results.pvalues["d"] == pytest.approx(2 * stats.norm.sf(abs(estimate) / se))
    assert results.conf_int(0.1).loc["d"].tolist() == pytest.approx(
        stats.norm.interval(0.9, estimate, se)
    )
    assert results.t_test("d = 0.3").tvalue.item() == pytest.approx((estimate - 0.3) / se)
    assert results.wald_test("d = 0").pvalue == pytest.approx(results.pvalues["d"])


def test_the_kept_predictions_are_out_of_fold_and_give_the_estimate(results):
    held_out = results.folds[1] == 2
    controls = DATA.filter(like="x")
    refit = LinearRegression().fit(controls[~held_out], DATA["y"][~held_out])
    np.testing.assert_allclose(
        results.predictions["outcome"][1, held_out], refit.predict(controls[held_out])
    )
    d = DATA["d"].to_numpy() - results.predictions["treatment"]
    y = DATA["y"].to_numpy() - results.predictions["outcome"]
    assert results.params["d"] == pytest.approx(np.mean((d * y).sum(1) / (d * d).sum(1)))


def test_the_summary_shows_what_calibration_and_repeats_did(results):
    facts = results.summary().facts
    assert facts["Uncorrected SE"] == results.bse_uncorrected["d"]
    assert facts["Fold correlation"] == round(results.fold_correlation, 3)
    assert facts["SD from splitting"] == pytest.approx(stats.sem(results.repeat_estimates))
    assert facts["Seed"] == "1234"
    assert results.glance()["seed"].item() == 1234


def test_names_stay_text():
    name = "<b>50%</b>"
    model = DML(DATA["y"], DATA["d"].rename(name), DATA[["x1"]])
    summary = model.fit(n_repeats=1, calibration=None, rng=0).summary()
    assert name in summary.as_text()
    assert name not in summary.as_html()
    assert r"50\%" in summary.as_latex()
    assert summary.facts["Fold correlation"] == "not estimated"


@pytest.mark.parametrize("rng", [None, np.random.default_rng(0)])
def test_the_reported_seed_repeats_the_fit(rng):
    model = DML(DATA["y"], DATA["d"], DATA[["x1"]], ExtraTreeRegressor(max_depth=2))
    first = model.fit(**OPTIONS, rng=rng)
    assert str(model.fit(**OPTIONS, rng=first.seed).summary()) == str(first.summary())


@pytest.mark.parametrize("remove_data", [False, True])
def test_saved_results_load_without_scikit_learn(results, remove_data):
    file = io.BytesIO()
    results.save(file, remove_data=remove_data)
    assert b"sklearn" not in file.getvalue()
    assert (DATA["y"].to_numpy()[0].tobytes() in file.getvalue()) != remove_data
    file.seek(0)
    loaded = DMLResults.load(file)
    assert str(loaded.summary()) == str(results.summary())
    assert loaded.bse_uncorrected.equals(results.bse_uncorrected)
    assert results.folds.shape == (3, 120)
    with pytest.raises(ValueError, match="keep no learners"):
        loaded.model.fit()


def test_a_pickled_model_still_fits(results):
    model = pickle.loads(pickle.dumps(results.model))
    assert model.fit(**OPTIONS, rng=1234).bse.equals(results.bse)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_is_shown_on_request(results, progress, capsys):
    results.model.fit(n_repeats=1, calibration=None, progress=progress)
    assert ("cross-fitting" in capsys.readouterr().err) == progress
