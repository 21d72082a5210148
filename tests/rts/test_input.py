"""Messy data gives the answer of clean data, and bad input a clear error."""

import traceback

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sm_ppi import RTSTest, datasets, rts
from tests.rts.functions import QUICK, half_mean, half_mean_pvalue, normal_rows

TRIAL = datasets.sequential_trial(300, rng=0).assign(x=normal_rows(300)[:, 0])
BUILT_INS = [
    ("y + x + l", rts.SplitMean()),
    ("y + x + l", rts.Unimodality()),
    ("y ~ x + C(l)", rts.GoodnessOfFit()),
    ("y ~ x + C(l)", rts.GoodnessOfFit(quantile=0.3)),
    ("y ~ a1", rts.NoDirectEffect("a2", propensity="p")),
    ("y ~ a1", rts.NoDirectEffect("a2 ~ a1 + l")),
]


def raw(model):
    results = model.fit(**QUICK)
    return np.vstack([results.split_statistics, results.subsample_statistics])


@pytest.mark.parametrize("formula, statistic", BUILT_INS)
def test_order_index_dtypes_units_and_empty_rows_change_nothing(formula, statistic):
    messy = TRIAL.copy()
    in_units = ["y", "x", "l"] if isinstance(statistic, rts.Unimodality) else ["y", "x"]
    messy[in_units] *= 10**6
    messy = pd.concat([messy, messy[:5].assign(y=np.nan)]).convert_dtypes()
    messy = messy.sort_values("y").iloc[:, ::-1].set_axis([7] * 305)
    before = messy.copy()
    model = RTSTest.from_formula(formula, messy, statistic)
    assert raw(model) == pytest.approx(
        raw(RTSTest.from_formula(formula, TRIAL, statistic)), abs=1e-4, nan_ok=True
    )
    assert model.fit(**QUICK).n_dropped == 5
    pd.testing.assert_frame_equal(messy, before)


@pytest.mark.parametrize("statistic", [rts.SplitMean(), rts.GoodnessOfFit()])
def test_tables_and_formulas_agree(statistic):
    frame = TRIAL[["y", "x", "l"]]
    expected = raw(RTSTest.from_formula("y ~ x + l", frame, statistic))
    assert raw(RTSTest(frame, statistic)) == pytest.approx(expected, abs=1e-6)


def test_a_function_gets_the_type_that_was_given():
    frame = TRIAL[["y", "x"]]
    polars = pytest.importorskip("polars").from_pandas(frame)
    expected = raw(RTSTest(frame.to_numpy(), half_mean, null="normal"))
    for data in [frame, frame["y"], frame["y"].to_numpy(), polars, polars["y"], polars.to_arrow()]:

        def checking(rows, rng, kind=type(data)):  # noqa: B008
            assert type(rows) is kind
            return half_mean(rows, rng)

        assert np.array_equal(raw(RTSTest(data, checking, null="normal")), expected)


def test_a_function_gets_the_columns_of_a_formula():
    def double(values):
        return 2 * values

    def checking(rows, rng):
        assert list(rows) == ["y", "x", "double(x)"] and rows["double(x)"].equals(2 * rows["x"])
        return half_mean(rows, rng)

    model = RTSTest.from_formula("y ~ x + double(x)", TRIAL, checking, null="normal")
    assert np.array_equal(raw(model), raw(RTSTest(TRIAL["y"], half_mean, null="normal")))


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_a_function_may_impute_in_place(container):
    values = normal_rows()
    values[::2, 1], values[:3] = np.nan, np.nan
    data = container(values.copy())

    def imputing(rows, rng):
        missing = np.isnan(rows)
        assert np.asarray(missing).any()
        rows[missing] = 0
        return half_mean(rows, rng)

    assert RTSTest(data, imputing, null="normal").fit(**QUICK).nobs == 197
    assert np.array_equal(data, values, equal_nan=True)


@pytest.mark.parametrize(
    "function, null, message",
    [
        (half_mean, None, "needs null='normal'"),
        (half_mean, "uniform", r"must be a p-value in \[0, 1\]"),
        (half_mean_pvalue, "normal", "pass null='uniform'"),
        (lambda data, rng: 0.3, "uniform", "constant"),
        (lambda data, rng: None, "normal", "must return one number"),
        (lambda data, rng: stats.ttest_1samp(data[:, 0], 0), "uniform", r"its \.pvalue"),
        (lambda data, rng: np.nan if len(data) < 99 else 0.5, "uniform", "NaN.*subsample_size"),
        (rts.SplitMean, None, "with its parentheses"),
        (rts.SplitMean(), "uniform", "Leave null out"),
    ],
)
def test_bad_statistics(function, null, message):
    with pytest.raises(ValueError, match=message):
        RTSTest(normal_rows(), function, null=null).fit(**QUICK)


def test_a_statistic_on_the_wrong_scale_warns():
    with pytest.warns(UserWarning, match="divide it by its standard error"):
        RTSTest(normal_rows(), lambda *both: 30 * half_mean(*both), null="normal").fit(**QUICK)
    with pytest.warns(UserWarning, match="check that it is a p-value"):
        RTSTest(normal_rows(), lambda _, rng: rng.uniform(0.3, 0.31), null="uniform").fit(**QUICK)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"n_subsamples": 10**9}, "limit of 10,000,000"),
        ({"n_splits": 0}, "n_splits must be an integer"),
        ({"n_subsamples": 99.5}, "n_subsamples must be an integer"),
        ({"subsample_size": 101}, "at most half"),
        ({"subsample_size": 3}, "too few rows"),
        ({"aggregate": "average"}, "aggregate must be one of"),
        ({"aggregate": []}, "aggregate must be one of"),
        ({"aggregate": np.sort}, "must return one number"),
        ({"rng": -1}, "rng must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        RTSTest(normal_rows(), rts.SplitMean()).fit(**QUICK | options)


@pytest.mark.parametrize(
    "data, statistic, message",
    [
        (normal_rows(20), rts.SplitMean(), "too few rows: 20 usable"),
        (normal_rows(200, 41), rts.GoodnessOfFit(), "too few rows.*41 coefficients"),
        (normal_rows(200), rts.GoodnessOfFit(0.99), "too few rows.*quantile 0.99"),
        (normal_rows(400, 301), rts.GoodnessOfFit(), "limit of 300"),
        (TRIAL[["y", "l"]], rts.GoodnessOfFit(), "cannot lack fit"),
        (TRIAL[["x", "x"]], rts.GoodnessOfFit(), "give the outcome exactly"),
        (TRIAL["y"], rts.GoodnessOfFit(), "at least one covariate"),
        (TRIAL.assign(site="oslo"), rts.SplitMean(), "'site' holds text"),
        (TRIAL.assign(x=np.nan), rts.SplitMean(), "'x' is missing in 300"),
        (TRIAL[:0], rts.SplitMean(), "no rows"),
        (np.ones((200, 2)), rts.Unimodality(), "every column is constant"),
        (TRIAL, rts.NoDirectEffect("a2", "p"), "from_formula"),
    ],
)
def test_bad_data(data, statistic, message):
    with pytest.raises(ValueError, match=message):
        RTSTest(data, statistic).fit(**QUICK)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_exception_keeps_its_traceback_and_gains_the_size(n_jobs):
    def fragile(data, rng):
        return 1 / (len(data) // 100)

    with pytest.raises(ZeroDivisionError, match="subsample of 38 rows") as caught:
        RTSTest(normal_rows(), fragile, null="normal").fit(n_jobs=n_jobs, **QUICK)
    assert "in fragile" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("statistic", [rts.Unimodality(), rts.NoDirectEffect("a2", "p")])
@pytest.mark.parametrize("alternative", ["larger", "two-sided"])
def test_large_pvalues_of_a_built_in_are_no_evidence(statistic, alternative):
    with pytest.raises(ValueError, match="Leave alternative out"):
        RTSTest.from_formula("y ~ a1", TRIAL, statistic, alternative=alternative)


def test_larger_subsamples_are_not_advised_when_the_full_sample_fails():
    model = RTSTest(normal_rows(), lambda data, rng: np.inf, null="normal")
    with pytest.raises(ValueError, match="full sample") as caught:
        model.fit(**QUICK)
    assert "subsample_size" not in str(caught.value)


@pytest.mark.parametrize(
    ("formula", "statistic", "message"),
    [
        ("y ~ a1 + l", rts.NoDirectEffect("a2", propensity="p"), "first treatment alone"),
        ("y ~ a2", rts.NoDirectEffect("a2", propensity="p"), "first treatment alone"),
        ("y ~ a1", rts.NoDirectEffect("a2 ~ a1 + l + y"), "uses the outcome"),
        ("y ~ 0 + p + a1", rts.GoodnessOfFit(), "with an intercept"),
    ],
)
def test_a_formula_that_would_test_something_else_is_refused(formula, statistic, message):
    with pytest.raises(ValueError, match=message):
        RTSTest.from_formula(formula, datasets.sequential_trial(600, rng=0), statistic)
