"""The tests and data of the Guo and Shah study. Each builder maps a generator to an ``RTSTest``."""

from functools import partial

from statsmodels.robust.norms import HuberT

from sm_ppi import RTSTest, datasets, rts

NOBS = 1000


def split_mean(rng, effect=0.0):
    return RTSTest(datasets.shifted_normal(NOBS, shift=effect, rng=rng), rts.SplitMean())


def balls(rng, effect=0.0, reference="matched"):
    return RTSTest(datasets.two_balls(NOBS, separation=effect, rng=rng), rts.Unimodality(reference))


def t_clusters(rng, effect=0.0):
    return RTSTest(datasets.two_t_clusters(NOBS, separation=effect, rng=rng), rts.Unimodality())


def counts(rng):
    return RTSTest(rng.poisson(2, (NOBS, 10)), rts.Unimodality())


def regression(rng, effect=0.0, quantile=None, loss=None):
    data = datasets.bent_regression(NOBS, bend=effect, quantile=quantile or 0.5, rng=rng)
    return RTSTest(data, rts.GoodnessOfFit(quantile, loss))


def trial(rng, effect=0.0, kind="shift", fitted=False):
    statistic = rts.NoDirectEffect("a2 ~ a1 + l") if fitted else rts.NoDirectEffect("a2", "p")
    data = datasets.sequential_trial(NOBS, rng=rng, **{kind: effect})
    return RTSTest.from_formula("y ~ a1", data, statistic)


median_regression = partial(regression, quantile=0.5)

NULLS = {
    "SplitMean": split_mean,
    "Unimodality, ball": balls,
    "Unimodality, multivariate t": t_clusters,
    "Unimodality, Poisson counts": counts,
    "GoodnessOfFit, least squares": regression,
    "GoodnessOfFit, median": median_regression,
    "GoodnessOfFit, q = 0.9": partial(regression, quantile=0.9),
    "GoodnessOfFit, Huber": partial(regression, loss=HuberT()),
    "NoDirectEffect, known propensities": trial,
    "NoDirectEffect, fitted propensities": partial(trial, fitted=True),
}

# Unimodal, but only just: the density has no curvature at its peak.
PLATEAUS = {
    "matched": partial(balls, effect=1.0),
    "uniform": partial(balls, effect=1.0, reference="uniform"),
}

# The builder, the name of its effect, and the effects tried beside zero.
ALTERNATIVES = {
    "SplitMean": (split_mean, "shift", (2, 3, 4, 5)),
    "Unimodality, balls": (balls, "separation", (1.1, 1.25, 1.4, 1.5)),
    "Unimodality, multivariate t": (t_clusters, "separation", (0.9, 1.0, 1.1, 1.25)),
    "GoodnessOfFit, median": (median_regression, "bend", (1, 2, 3, 4)),
    "NoDirectEffect, mean": (trial, "shift", (0.1, 0.2, 0.3, 0.4)),
    "NoDirectEffect, spread": (partial(trial, kind="spread"), "spread", (0.1, 0.2, 0.3, 0.45)),
}
