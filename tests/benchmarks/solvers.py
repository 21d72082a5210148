"""Jobs that are hard for the solvers: quantiles of many rows, and weakly linked fixed effects."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pyfixest

from sm_ppi import PPIOLS, PPIQuantReg
from tests.benchmarks.case import Case
from tests.benchmarks.data import make


def quantile(method, n_partitions=None):
    """The input takes 248 MB."""
    data = make(1_000_000, 30)
    labeled, apart = data.apart()
    build = partial(PPIQuantReg, *labeled, **apart)
    if n_partitions:
        table = dd.from_pandas(data.frame, npartitions=n_partitions).persist()
        build = partial(PPIQuantReg.from_formula, f"y ~ {data.terms}", table, "y_hat")
    return lambda: build().fit(method).conf_int(), None


def chain(rows_per_firm, n_rows=100_000):
    """Each worker has four rows, at two neighboring firms."""
    data, rng = make(n_rows, 3), np.random.default_rng(3)
    row = rng.permutation(n_rows)
    frame = data.frame.assign(worker=row // 4, firm=(row + 2) // rows_per_firm)
    build = partial(PPIOLS.from_formula, f"y ~ {data.terms}", frame, "y_hat")
    peer = partial(pyfixest.feols, f"y_all ~ {data.terms} | worker + firm", frame)
    lsmr = pyfixest.LsmrDemeaner()  # its default, alternating projections, does not converge here
    return (
        lambda: build(absorb=["worker", "firm"]).fit().conf_int(),
        lambda: peer({"CRV1": "worker"}, demeaner=lsmr).confint(),
    )


CASES = [
    Case("Regression quantile, 1M x 30", partial(quantile, "tuned")),
    Case("Regression quantile, 1M x 30, naive", partial(quantile, "naive")),
    Case("Regression quantile, 1M x 30, 10 Dask partitions", partial(quantile, "tuned", 10)),
    Case("Two-way absorb, 100,000 rows in a chain", partial(chain, 4), "pyfixest feols, LSMR", 1),
]
