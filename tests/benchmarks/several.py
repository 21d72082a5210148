"""Several predictions and features, beside the fit with one prediction."""

from functools import partial

import numpy as np
import pandas as pd

from sm_ppi import PPIOLS
from tests.benchmarks.case import Case
from tests.benchmarks.data import make


def with_judges(n_rows, width, n_features):
    """The table, the formula, and the names of ten predictions and of the features."""
    data, rng = make(n_rows, width), np.random.default_rng(0)
    predictions = {f"p{at}": data.y + rng.normal(size=n_rows) for at in range(10)}
    features = {f"f{at}": 0.1 * data.y + rng.normal(size=n_rows) for at in range(n_features)}
    frame = data.frame.join(pd.DataFrame(predictions | features))
    return frame, f"y ~ {data.terms}", list(predictions), list(features)


def fit(formula, frame, predicted, features=None):
    return PPIOLS.from_formula(formula, frame, predicted, features=features).fit().conf_int()


def beside_one(n_rows, width, n_features=0):
    frame, formula, predictions, features = with_judges(n_rows, width, n_features)
    return partial(fit, formula, frame, predictions, features), partial(fit, formula, frame, "p0")


CASES = [
    Case(
        "10 predictions and 20 features, 3,000 rows",
        partial(beside_one, 3000, 2, 20),
        "one prediction",
    ),
    Case("10 predictions, 1,000,000 x 2", partial(beside_one, 10**6, 2), "one prediction", 0.25),
    Case("10 predictions, 1,000,000 x 10", partial(beside_one, 10**6, 10), "one prediction", 0.25),
]
