"""One generated study with a column for every design, and what the checks' tests share."""

import numpy as np
import pandas as pd
from scipy import special

from r_compat import cross_check
from sm_ppi import PPIGLM, PPIIV, PPIOLS, PPIQuantReg


def study(seed=0, n_rows=900, whole_firms=False):
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(60, size=n_rows), rng.integers(6, size=n_rows)
    z, z2, v, shock, noise = rng.normal(size=(5, n_rows))
    effect = rng.normal(size=60)[firm]
    x = z + 0.7 * z2 + 0.5 * shock + 0.3 * effect
    data = pd.DataFrame({"firm": firm, "year": year, "z": z, "z2": z2, "v": v, "x": x})
    data["g"] = rng.choice(["a", "b", "c"], n_rows)
    data["w"] = rng.uniform(0.5, 2, n_rows)
    data["exposure"] = rng.uniform(1, 3, n_rows)
    data["y"] = 1 + x + 0.5 * v + effect + shock + noise
    data["y_hat"] = 0.7 * (data["y"] - 0.5 * effect) + 0.3 * x + rng.normal(0, 0.6, n_rows)
    latent = 0.6 * x + rng.logistic(size=n_rows)
    data["yes"] = (latent > 0).astype(float)
    data["yes_hat"] = (latent + rng.normal(0, 0.5, n_rows) > 0).astype(float)
    data["count"] = rng.poisson(data["exposure"] * np.exp(0.5 + 0.2 * x)).astype(float)
    data["count_hat"] = np.abs(data["count"] + rng.normal(size=n_rows))
    data["u"] = v + rng.normal(size=n_rows)
    data["u_hat"] = data["u"] + rng.normal(0, 0.4, n_rows)
    data["pi"] = np.where(v > 0, 0.28, 0.22)
    is_labeled = firm < 18 if whole_firms else rng.random(n_rows) < data["pi"]
    data.loc[~is_labeled, ["y", "yes", "count", "u"]] = np.nan
    return data


DATA = study()
POINTS = np.random.default_rng(0).normal(0.08, 1, size=(200, 3))
# The class, the formula, the predictions, and the options of the model and of the fit.
MODELS = {
    "ols": (PPIOLS, "y ~ x + g", {"y": "y_hat"}, {}, {}),
    "binary ols": (PPIOLS, "yes ~ x", {"yes": "yes_hat"}, {}, {}),
    "logit": (PPIGLM, "yes ~ x", {"yes": "yes_hat"}, {}, {}),
    "probit": (PPIGLM, "yes ~ x", {"yes": "yes_hat"}, {"family": "probit", "offset": "pi"}, {}),
    "poisson": (
        PPIGLM,
        "count ~ x",
        {"count": "count_hat"},
        {"family": "poisson", "exposure": "exposure"},
        {},
    ),
    "iv": (PPIIV, "y ~ 1 + v + [x ~ z + z2]", {"y": "y_hat"}, {}, {}),
    "quantile": (PPIQuantReg, "y ~ x", {"y": "y_hat"}, {}, {"q": 0.3}),
    "group medians": (PPIQuantReg, "y ~ g", {"y": "y_hat"}, {}, {}),
    "median": (PPIQuantReg, "y ~ 1", {"y": "y_hat"}, {}, {}),
    "discrete": (PPIQuantReg, "count ~ 1", {"count": "count_hat"}, {}, {"q": 0.6}),
}


def fit(name, method, data=DATA, regressor=None, design=None, **options):
    model, formula, predicted, of_model, of_fit = MODELS[name]
    if regressor:
        formula, predicted = f"{formula} + {regressor}", predicted | {regressor: f"{regressor}_hat"}
    model = model.from_formula(formula, data, predicted, **of_model, **design or {})
    return model.fit(method, **of_fit, **options)


def z_score(data, rng):
    half = rng.permutation(data[:, 0])[: len(data) // 2]
    return np.sqrt(len(half)) * half.mean()


STATISTICS = {
    "z": (z_score, "normal"),
    "p": (lambda data, rng: special.ndtr(-z_score(data, rng)), "uniform"),
    "tied p": (lambda data, rng: special.ndtr(-z_score(data, rng)).round(1), "uniform"),
    "undefined z": (lambda d, rng: np.nan if rng.random() < 0.03 else z_score(d, rng), "normal"),
}


def assert_passes(results, **options):
    check = cross_check(results, **options)
    assert check.passed, check.summary()
    return check


def failing(results, **options):
    """The quantities that fail."""
    return set(cross_check(results, **options).failures["quantity"])
