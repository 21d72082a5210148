"""The models of classes beside what one would run on the predictions, from data to intervals."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

from sm_ppi import PPIMNLogit, PPIOrderedModel, PPIShares
from tests.benchmarks.case import Case

N_ROWS = 1_000_000


def guessed(gold, n_classes, rng):
    return np.where(rng.random(N_ROWS) < 0.8, gold, rng.integers(n_classes, size=N_ROWS))


def regression(is_ordered):
    rng = np.random.default_rng(0)
    exog = np.c_[np.ones(N_ROWS), rng.normal(size=(N_ROWS, 9))]
    utility = exog @ rng.normal(0, 0.3, (10, 5)) + rng.gumbel(size=(N_ROWS, 5))
    gold = np.digitize(utility[:, 0], [-1, 0, 1, 2]) if is_ordered else utility.argmax(axis=1)
    endog, predicted = np.where(np.arange(N_ROWS) < 2000, gold, np.nan), guessed(gold, 5, rng)
    if is_ordered:
        return lambda: PPIOrderedModel(endog, exog, predicted, distr="logit").fit().conf_int(), None
    return (
        lambda: PPIMNLogit(endog, exog, predicted).fit().conf_int(),
        lambda: sm.MNLogit(predicted, exog).fit(disp=0).conf_int(),
    )


def shares(dtype):
    rng = np.random.default_rng(0)
    gold, cell = rng.integers(20, size=N_ROWS), rng.integers(200, size=N_ROWS)
    data = pd.DataFrame({"topic": gold, "guess": guessed(gold, 20, rng), "cell": cell}).astype(
        dtype
    )
    data["topic"] = data["topic"][:10_000]
    return (
        lambda: PPIShares.from_formula("topic ~ cell", data, "guess").fit().tidy(),
        lambda: pd.crosstab(data["cell"], data["guess"], normalize="index"),
    )


CASES = [
    Case("PPIMNLogit, 5 classes, 1,000,000 x 10", partial(regression, False), "MNLogit", 10),
    Case("PPIOrderedModel, 5 classes, 1,000,000 x 10", partial(regression, True)),
    Case(
        "PPIShares, 20 text classes in 200 cells, 1,000,000 rows",
        partial(shares, str),
        "pd.crosstab",
        0.1,
    ),
    Case("PPIShares, the same as integer codes", partial(shares, int), "pd.crosstab", 0.1),
]
