"""Inputs for the prediction-powered benchmarks."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Data:
    exog: np.ndarray  # with a constant
    y: np.ndarray  # known on every row, for the peers that need it
    predicted: np.ndarray
    n: int  # the first rows are the labeled ones
    frame: pd.DataFrame
    terms: str

    def apart(self):
        n = self.n
        unlabeled = {"exog_unlabeled": self.exog[n:], "predicted_unlabeled": self.predicted[n:]}
        return (self.y[:n], self.exog[:n], self.predicted[:n]), unlabeled

    def for_ppi_py(self):
        n = self.n
        return self.exog[:n], self.y[:n], self.predicted[:n], self.exog[n:], self.predicted[n:]


@lru_cache(maxsize=1)
def make(n_rows, width, outcome="continuous", n_labeled=None):
    """A tenth of the rows are labeled, and at most 5,000."""
    rng = np.random.default_rng(n_rows + width)
    n = n_labeled or min(n_rows // 10, 5000)
    exog = rng.normal(size=(n_rows, width))
    exog[:, 0] = 1
    linear = exog.sum(axis=1) / np.sqrt(4 * width)
    if outcome == "binary":
        latent = linear + rng.logistic(size=n_rows)
        y, predicted = 1.0 * (latent > 0), 1.0 * (latent + rng.normal(0.2, 0.5, n_rows) > 0)
    elif outcome == "count":
        y = 1.0 * rng.poisson(np.exp(linear))
        predicted = 0.8 * y + rng.random(n_rows)
    else:
        y = linear + rng.normal(size=n_rows)
        predicted = 0.3 + 0.8 * y + 0.4 * rng.normal(size=n_rows)
    frame = pd.DataFrame(exog[:, 1:], columns=[f"x{at}" for at in range(1, width)])
    terms = " + ".join(frame.columns)
    frame = frame.assign(y=np.where(np.arange(n_rows) < n, y, np.nan), y_all=y, y_hat=predicted)
    frame["z"] = exog[:, -1] + rng.normal(size=n_rows)
    frame["region"] = rng.choice([f"region {at}" for at in range(5)], n_rows)
    return Data(exog, y, predicted, n, frame, terms)
