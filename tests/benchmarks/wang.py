"""Wang's bootstrap beside ppi_py's, from building the model to its intervals."""

from functools import partial

import numpy as np

from sm_ppi import WangOLS
from tests.benchmarks.case import Case

N_LABELED, N_UNLABELED, N_COLUMNS, N_BOOT = 1_000, 100_000, 10, 100


def prepare(relationship):
    from ppi_py.baselines import postprediction_ols_ci

    rng = np.random.default_rng(0)
    x = rng.normal(size=(N_LABELED + N_UNLABELED, N_COLUMNS))
    x[:, 0] = 1
    y = x.sum(axis=1) + rng.normal(size=len(x))
    y_hat = y + rng.normal(scale=0.5, size=len(x))
    y, (x, x_apart), (y_hat, y_hat_apart) = (
        y[:N_LABELED],
        np.split(x, [N_LABELED]),
        np.split(y_hat, [N_LABELED]),
    )

    def ours():
        model = WangOLS(y, x, y_hat, exog_unlabeled=x_apart, predicted_unlabeled=y_hat_apart)
        return model.fit("parametric", relationship=relationship, n_boot=N_BOOT, rng=0).conf_int()

    def peer():
        return postprediction_ols_ci(
            y, y_hat, x_apart, y_hat_apart, bootstrap_samples=N_BOOT, alpha=0.05
        )

    return ours, peer


CASES = [
    Case(
        f"Wang bootstrap ({relationship}), {N_BOOT} resamples, {N_UNLABELED:,} x {N_COLUMNS}",
        partial(prepare, relationship),
        peer="ppi_py postprediction_ols_ci",
        target=10,
    )
    for relationship in ("gam", "mgcv")
]
