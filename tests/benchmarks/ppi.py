"""The prediction-powered models beside their peers, from building the model to its intervals."""

from functools import partial

import numpy as np
import ppi_py
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression

from sm_ppi import PPIGLM, PPIOLS, PPIQuantReg
from tests.benchmarks.case import Case
from tests.benchmarks.data import make


def ols(n_rows, by_formula=False, n_labeled=None):
    data = make(n_rows, 10, n_labeled=n_labeled)
    labeled, apart = data.apart()
    build = partial(PPIOLS, *labeled, **apart)
    if by_formula:
        build = partial(PPIOLS.from_formula, f"y ~ {data.terms}", data.frame, "y_hat")
    return lambda: build().fit().conf_int(), partial(ppi_py.ppi_ols_ci, *data.for_ppi_py())


def glm(family, outcome, peer):
    # ppi_py passes an argument that scikit-learn has dropped.
    ppi_py.ppi.LogisticRegression = lambda penalty, **rest: LogisticRegression(C=np.inf, **rest)
    data = make(100_000, 10, outcome)
    labeled, apart = data.apart()
    return (
        lambda: PPIGLM(*labeled, family=family, **apart).fit().conf_int(),
        partial(peer, *data.for_ppi_py()),
    )


def median():
    data = make(100_000, 2)
    y, guess, others = data.y[: data.n], data.predicted[: data.n], data.predicted[data.n :]
    return (
        lambda: PPIQuantReg(y, None, guess, predicted_unlabeled=others).fit().conf_int(),
        partial(ppi_py.ppi_quantile_ci, y, guess, others, 0.5),
    )


def regression_quantile():
    data = make(100_000, 10)
    labeled, apart = data.apart()
    return (
        lambda: PPIQuantReg(*labeled, **apart).fit().conf_int(),
        lambda: sm.QuantReg(data.y, data.exog).fit().conf_int(),
    )


def predicted_regressors():
    data = make(50_000, 4)
    n, noisy = (
        data.n,
        data.exog + np.random.default_rng(1).normal(0, 0.4, (50_000, 4)) * [0, 1, 1, 0],
    )
    frame = data.frame.assign(x1_hat=noisy[:, 1], x2_hat=noisy[:, 2])
    frame.loc[n:, ["x1", "x2"]] = np.nan
    pairs = {"x1": "x1_hat", "x2": "x2_hat"}
    # This peer is in ppi_py's repository but not in its release; put a clone on PYTHONPATH.
    peer = getattr(ppi_py, "ptd_linear_regression", None)
    inputs = data.exog[:n], noisy[:n], noisy[n:], data.y[:n], data.y[:n], data.y[n:]
    return (
        lambda: PPIOLS.from_formula(f"y_all ~ {data.terms}", frame, pairs).fit().conf_int(),
        peer and partial(peer, *inputs),
    )


def many_levels(logit=False, groups=None):
    data, rng = make(200_000, 2, *["binary"] * logit, n_labeled=10_000), np.random.default_rng(3)
    frame = data.frame.assign(
        g=rng.integers(300, size=200_000), firm=rng.integers(500, size=200_000)
    )
    model, terms = (PPIGLM, "C(g) + x1") if logit else (PPIOLS, "C(g)")

    def theirs():
        if logit:
            return (
                smf.glm(f"y_all ~ {terms}", frame, family=sm.families.Binomial()).fit().conf_int()
            )
        return smf.ols(f"y_all ~ {terms}", frame).fit(cov_type="HC1").conf_int()

    build = partial(model.from_formula, f"y ~ {terms}", frame, "y_hat")
    return lambda: build().fit(cov_kwds={"groups": groups}).conf_int(), theirs


def grouped(firms):
    data, rng = make(1_000_000, 10), np.random.default_rng(2)
    ids = {"firm": rng.integers(firms, size=1_000_000), "town": rng.integers(1000, size=1_000_000)}
    return data.frame.assign(**ids), data.terms


def clustered():
    frame, terms = grouped(10_000)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": frame["firm"]}}
    return (
        lambda: PPIOLS.from_formula(f"y ~ {terms}", frame, "y_hat").fit(**options).conf_int(),
        lambda: smf.ols(f"y_all ~ {terms}", frame).fit(**options).conf_int(),
    )


def absorbed(terms=None):
    frame, every = grouped(100_000)
    terms, absorb = terms or every, ["firm", "town"]
    return (
        lambda: PPIOLS.from_formula(f"y ~ {terms}", frame, "y_hat", absorb=absorb).fit().conf_int(),
        lambda: pyfixest.feols(f"y_all ~ {terms} | firm + town", frame, {"CRV1": "firm"}).confint(),
    )


CASES = [
    Case("OLS, arrays, 3,000 x 10", partial(ols, 3000), "ppi_ols_ci", 3),
    Case("OLS, arrays, 1M x 10", partial(ols, 1_000_000), "ppi_ols_ci", 40),
    Case("OLS, formula, 1M x 10", partial(ols, 1_000_000, True), "ppi_ols_ci", 8),
    Case(
        "OLS, arrays, 1M x 10, 100,000 labels",
        partial(ols, 1_000_000, False, 100_000),
        "ppi_ols_ci",
    ),
    Case(
        "Logit, 100,000 x 10",
        partial(glm, "logit", "binary", ppi_py.ppi_logistic_ci),
        "ppi_logistic_ci",
        8,
    ),
    Case(
        "Poisson, 100,000 x 10",
        partial(glm, "poisson", "count", ppi_py.ppi_poisson_ci),
        "ppi_poisson_ci",
        8,
    ),
    Case("Median, 100,000", median, "ppi_quantile_ci", 50),
    Case("Regression quantile, 100,000 x 10", regression_quantile, "statsmodels QuantReg", 3),
    Case("Predicted regressors, 50,000 x 4", predicted_regressors, "ptd_linear_regression", 100),
    Case("Clustered OLS, formula, 1M x 10, 10,000 clusters", clustered, "statsmodels OLS", 2),
    Case("Two-way absorb, 1M x 9, 100,000 and 1,000 levels", absorbed, "pyfixest feols", 0.5),
    Case("Two-way absorb, 1M x 2", partial(absorbed, "x1 + x2"), "pyfixest feols", 0.5),
    Case(
        "Means of 300 levels, 200,000 rows, 10,000 labels", many_levels, "statsmodels OLS, HC1", 30
    ),
    Case(
        "The same with 500 clusters", partial(many_levels, groups="firm"), "statsmodels OLS, HC1", 5
    ),
    Case("The same as a logit with a covariate", partial(many_levels, True), "statsmodels GLM", 30),
]
