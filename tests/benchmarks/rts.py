"""RTSTest's built-ins at each scale, and a user's function beside its bare calls."""

from functools import partial

import numpy as np
import pandas as pd

from docs.studies.guo_shah_designs import mean_by_firm
from sm_ppi import RTSTest, datasets, rts
from sm_ppi.rts.statistics.dip import _simulated
from tests.benchmarks.case import Case

OPTIONS = {"n_splits": 50, "n_subsamples": 500, "rng": 0, "progress": False}


def split_mean(nobs, n_columns):
    return partial(RTSTest, datasets.shifted_normal(nobs, n_columns, rng=0), rts.SplitMean())


def unimodality(nobs, n_columns):
    data = datasets.two_balls(nobs, n_columns, rng=0)

    def build():
        _simulated.cache_clear()  # a first call pays for the reference dips
        return RTSTest(data, rts.Unimodality())

    return build


def regression(nobs, n_columns, quantile=None, factor=False):
    data, statistic = datasets.bent_regression(nobs, n_columns, rng=0), rts.GoodnessOfFit(quantile)
    if not factor:
        return partial(RTSTest, data.to_numpy(), statistic)
    data["site"] = np.random.default_rng(0).choice(list("abcdefghij"), nobs)
    return partial(RTSTest.from_formula, "y ~ " + " + ".join(data.columns[1:]), data, statistic)


def no_direct_effect(nobs, n_columns):
    data = datasets.sequential_trial(nobs, rng=0)
    return partial(RTSTest.from_formula, "y ~ a1", data, rts.NoDirectEffect("a2 ~ a1 + l"))


def built_in(make, nobs, n_columns):
    build = make(nobs, n_columns)
    return lambda: build().fit(**OPTIONS), None


def projected_mean(data, rng):
    hunt, test = np.array_split(rng.permutation(np.asarray(data)), 2)
    along = test @ hunt.mean(axis=0)
    return np.sqrt(len(along)) * along.mean() / along.std()


def beside_bare_calls(container):
    data = container(datasets.shifted_normal(1000, 10, rng=0))
    subsample, rng = data[:145], np.random.default_rng(0)

    def bare():
        for rows in [data] + [subsample] * OPTIONS["n_subsamples"]:
            for _ in range(OPTIONS["n_splits"]):
                projected_mean(rows, rng)

    return lambda: RTSTest(data, projected_mean, null="normal").fit(**OPTIONS), bare


def clustered(nobs, n_columns):
    data, groups = datasets.shifted_normal(nobs, n_columns, rng=0), np.arange(nobs) // 10
    return partial(
        RTSTest, np.column_stack([groups, data]), mean_by_firm, null="normal", groups=groups
    )


SIZES = (3000, 100_000, 1_000_000)
BUILT_INS = [
    ("Unimodality", unimodality, [(1000, 50), (1000, 1000), *((n, 10) for n in SIZES)]),
    ("GoodnessOfFit, median", partial(regression, quantile=0.5), [(n, 10) for n in (1000, *SIZES)]),
    ("GoodnessOfFit", regression, [(3000, 50), *((n, 10) for n in SIZES)]),
    ("GoodnessOfFit, formula with a factor", partial(regression, factor=True), [(100_000, 10)]),
    ("SplitMean", split_mean, [(3000, 500), *((n, 10) for n in SIZES)]),
    ("a user's function with groups", clustered, [(10_000, 3)]),
    ("NoDirectEffect, fitted", no_direct_effect, [(n, 4) for n in SIZES]),
]

CASES = [
    *(
        Case(
            f"RTSTest, a user's function on {name}, 1,000 x 10",
            partial(beside_bare_calls, container),
            peer="the bare calls",
            target=1 / 1.25,
        )
        for name, container in [("an array", np.asarray), ("a DataFrame", pd.DataFrame)]
    ),
    *(
        Case(f"RTSTest {name}, {nobs:,} x {n_columns}", partial(built_in, make, nobs, n_columns))
        for name, make, shapes in BUILT_INS
        for nobs, n_columns in shapes
    ),
]
