"""The simulation design of Motwani and Witten (2024), after Wang, McCormick and Leek (2020)."""

from numbers import Integral
from typing import Protocol

import numpy as np
import pandas as pd

from sm_ppi.datasets.additive import AdditiveModel
from sm_ppi.datasets.running_median import tukey_3rs3r

PREDICTOR_MEANS = {"x1": 1.0, "x2": 1.0, "x3": 1.0, "x4": 2.0}
# The authors smooth all their runs as one sequence, so a run has no ends. Spare rows mimic that.
SPARE_ROWS = 20


class Predictor(Protocol):
    def predict(self, exog: np.ndarray, /) -> np.ndarray: ...


def motwani_witten(
    n_labeled: int = 300,
    n_unlabeled: int = 3000,
    *,
    beta: float = 1.0,
    predictor: str | Predictor = "retrained",
    rng: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Labeled and unlabeled rows in which the slope of ``y ~ x1`` is ``beta``.

    The outcome is ``beta x1 + 0.5 x2 + 3 S(x3) + 4 S(x4)`` plus standard normal noise, where the
    x are independent normals and S is `tukey_3rs3r` along the rows.

    Parameters
    ----------
    predictor
        What makes ``y_hat``. "retrained" is an additive model trained on 300 new rows, and
        "oracle" is the outcome without its noise. Any model that predicts from an array of the
        four x also serves, such as `motwani_witten_predictor`.

    Returns
    -------
    DataFrame
        ``y`` (missing in the unlabeled rows, which come last), ``y_hat`` and ``x1`` to ``x4``.

    Examples
    --------
    >>> from sm_ppi import datasets
    >>> data = datasets.motwani_witten(100, 1000, rng=0)
    >>> data.count().to_dict()
    {'y': 100, 'y_hat': 1100, 'x1': 1100, 'x2': 1100, 'x3': 1100, 'x4': 1100}
    """
    _check_count("n_labeled", n_labeled, least=0)
    _check_count("n_unlabeled", n_unlabeled, least=0)
    generator = np.random.default_rng(rng)
    x, signal, y = _draw(n_labeled + n_unlabeled, beta, generator)
    if not isinstance(predictor, str):
        y_hat = predictor.predict(x)
    elif predictor == "retrained":
        y_hat = motwani_witten_predictor(beta=beta, rng=generator).predict(x)
    elif predictor == "oracle":
        y_hat = signal
    else:
        raise ValueError(
            f"predictor={predictor!r} is unknown. Use 'retrained', 'oracle' or a fitted model."
        )
    y[n_labeled:] = np.nan
    return pd.DataFrame(np.column_stack([y, y_hat, x]), columns=["y", "y_hat", *PREDICTOR_MEANS])


def motwani_witten_predictor(
    n_train: int = 300, *, beta: float = 1.0, rng: int | np.random.Generator | None = None
) -> AdditiveModel:
    """The paper's prediction model, trained on new rows, to hold fixed across samples.

    Examples
    --------
    >>> from sm_ppi import datasets
    >>> model = datasets.motwani_witten_predictor(rng=0)
    >>> samples = [datasets.motwani_witten(predictor=model, rng=seed) for seed in (1, 2)]
    >>> samples[0].shape
    (3300, 6)
    """
    _check_count("n_train", n_train, least=20)
    x, _, y = _draw(n_train, beta, np.random.default_rng(rng))
    return AdditiveModel(y, x)


def _draw(
    n: int, beta: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predictors, the outcome without its noise, and the outcome."""
    if not np.isfinite(beta):
        raise ValueError(f"beta={beta} is not a finite number.")
    means = np.array(list(PREDICTOR_MEANS.values()))
    x1, x2, x3, x4 = x = means[:, None] + rng.standard_normal((len(means), n + 2 * SPARE_ROWS))
    inner = slice(SPARE_ROWS, -SPARE_ROWS)
    signal = (beta * x1 + 0.5 * x2 + 3 * tukey_3rs3r(x3) + 4 * tukey_3rs3r(x4))[inner]
    return x[:, inner].T, signal, signal + rng.standard_normal(n)


def _check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, Integral) or count < least:
        raise ValueError(f"{name}={count!r} is not a number of rows. Give an integer from {least}.")
