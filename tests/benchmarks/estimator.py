"""PPIEstimator beside ppi_py's ppboot, with 1,000 resamples each, and as the rows grow."""

from functools import partial

import numpy as np

from docs.studies import estimands
from sm_ppi import PPIEstimator
from tests.benchmarks.case import Case


def table(nobs):
    rng = np.random.default_rng(0)
    return estimands.hidden(estimands.normal(rng, nobs), rng)


def fit(estimator, data):
    return PPIEstimator(estimator, data, {"y": "y_hat"}).fit(1000, rng=0, progress=False).conf_int()


def beside_ppboot(estimator, of_arrays, nobs):
    from ppi_py import ppboot

    data, n = table(nobs), estimands.N_LABELS
    x, y, y_hat = (data[name].to_numpy() for name in ("x", "y", "y_hat"))
    designs = (x[:n], x[n:]) if estimator is estimands.correlation else ()
    return partial(fit, estimator, data), partial(
        ppboot, of_arrays, y[:n], y_hat[:n], y_hat[n:], *designs
    )


def beside_fewer_rows(estimator):
    return tuple(partial(fit, estimator, table(nobs)) for nobs in (1_000_000, 20_000))


STATISTICS = [
    (estimands.mean, np.mean),
    (estimands.median, np.median),
    (estimands.correlation, lambda x, y: np.corrcoef(x, y)[0, 1]),
]
CASES = [
    *(
        Case(
            f"PPIEstimator, a {estimator.__name__}, 100,000 rows",
            partial(beside_ppboot, estimator, of_arrays, 100_000),
            peer="ppi_py's ppboot",
            target=5,
        )
        for estimator, of_arrays in STATISTICS
    ),
    Case(
        "PPIEstimator, a correlation, 1,000,000 rows",
        partial(beside_fewer_rows, estimands.correlation),
        peer="itself on 20,000 rows",
    ),
]
