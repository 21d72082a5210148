"""The tests and data of the Guo and Shah study. Each builder maps a generator to an ``RTSTest``."""

from functools import partial

import numpy as np
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier
from statsmodels.robust.norms import HuberT

from sm_ppi import RTSTest, datasets, rts

NOBS = 1000


def split_mean(rng, effect=0.0):
    return RTSTest(datasets.shifted_normal(NOBS, shift=effect, rng=rng), rts.SplitMean())


def balls(rng, effect=0.0):
    return RTSTest(datasets.two_balls(NOBS, separation=effect, rng=rng), rts.Unimodality())


def t_clusters(rng, effect=0.0):
    return RTSTest(datasets.two_t_clusters(NOBS, separation=effect, rng=rng), rts.Unimodality())


def counts(rng):
    return RTSTest(rng.poisson(2, (NOBS, 10)), rts.Unimodality())


def along_a_line(draw, rng, reference="matched"):
    """A law of about unit range along the first column, and normal noise in nine others."""
    points = np.column_stack([draw(rng), rng.normal(0, 0.1, (NOBS, 9))])
    return RTSTest(points, rts.Unimodality(reference))


def uniform(rng):
    return rng.random(NOBS)


def noisy_uniform(rng):
    return rng.random(NOBS) + 0.06 * rng.standard_t(2, NOBS)


def cluster_and_uniform(rng):
    return np.where(rng.random(NOBS) < 0.25, rng.normal(0, 0.08, NOBS), rng.random(NOBS))


def step(rng):
    return rng.random(NOBS) * np.where(rng.random(NOBS) < 0.06, 0.36, 1)


def rare_cluster(rng, effect):
    def draw(rng):
        return 0.25 * rng.normal(2 * effect * (rng.random(NOBS) < 0.1))

    return along_a_line(draw, rng)


def regression(rng, effect=0.0, quantile=None, loss=None, learner=None):
    data = datasets.bent_regression(NOBS, bend=effect, quantile=quantile or 0.5, rng=rng)
    return RTSTest(data, rts.GoodnessOfFit(quantile, loss, learner))


def skewed_regression(n_columns, rng):
    """Lognormal covariates, and exponential noise that grows with the first."""
    exog = rng.lognormal(size=(NOBS, n_columns))
    endog = exog.sum(axis=1) + (0.2 + exog[:, 0]) * (rng.exponential(size=NOBS) - 1)
    return RTSTest(np.column_stack([endog, exog]), rts.GoodnessOfFit())


def rare_levels(quantile, rng):
    """A factor whose levels each have half the rows of the last."""
    data = datasets.bent_regression(NOBS, 3, quantile=quantile or 0.5, rng=rng)
    dummies = rng.geometric(0.5, (NOBS, 1)) == np.arange(2, 11)
    return RTSTest(np.column_stack([data, dummies]), rts.GoodnessOfFit(quantile))


def few_rows(quantile, rng):
    data = datasets.bent_regression(200, 3, quantile=quantile or 0.5, rng=rng)
    return RTSTest(data, rts.GoodnessOfFit(quantile))


def trial(rng, effect=0.0, kind="shift", fitted=False):
    statistic = rts.NoDirectEffect("a2 ~ a1 + l") if fitted else rts.NoDirectEffect("a2", "p")
    data = datasets.sequential_trial(NOBS, rng=rng, **{kind: effect})
    return RTSTest.from_formula("y ~ a1", data, statistic)


median_regression = partial(regression, quantile=0.5)

NULLS = {
    "mean": {"Correlated normal": split_mean},
    "clusters": {
        "Ball": balls,
        "Multivariate t": t_clusters,
        "Poisson counts": counts,
    },
    "fit": {
        "Least squares": regression,
        "Median": median_regression,
        "q = 0.9": partial(regression, quantile=0.9),
        "Huber": partial(regression, loss=HuberT()),
    },
    "trial": {"Known propensities": trial, "Fitted propensities": partial(trial, fitted=True)},
}

# Nulls that strain a test's approximations.
HARD_NULLS = {
    "clusters": {
        "Uniform": partial(along_a_line, uniform),
        "Uniform plus t noise": partial(along_a_line, noisy_uniform),
        "A cluster at the end of a uniform": partial(along_a_line, cluster_and_uniform),
        "Two balls that just merge": partial(balls, effect=1.0),
        "Two t clusters that just merge": partial(t_clusters, effect=0.8),
        "A low step": partial(along_a_line, step),
        'A low step, reference="uniform"': partial(along_a_line, step, reference="uniform"),
    },
    "fit": {
        "One skewed covariate": partial(skewed_regression, 1),
        "Five skewed covariates": partial(skewed_regression, 5),
        "Rare levels": partial(rare_levels, None),
        "Rare levels, q = 0.9": partial(rare_levels, 0.9),
        "200 rows": partial(few_rows, None),
        "200 rows, q = 0.9": partial(few_rows, 0.9),
    },
}

LEARNER_NULLS = {
    "Least squares, 20 nearest neighbors": partial(regression, learner=KNeighborsRegressor(20)),
    "Median, a classification tree": partial(
        median_regression, learner=DecisionTreeClassifier(min_samples_leaf=10)
    ),
}

# The builder, the name of its effect, and the effects tried.
ALTERNATIVES = {
    "mean": {"Shifted normal": (split_mean, "shift", (2, 3, 4, 5))},
    "clusters": {
        "Two balls": (balls, "separation", (1.25, 1.35, 1.4, 1.5)),
        "Two t clusters": (t_clusters, "separation", (1.1, 1.2, 1.3, 1.4)),
        "One row in ten apart": (rare_cluster, "separation", (2.0, 2.15, 2.3, 2.45)),
    },
    "fit": {"Median regression": (median_regression, "bend", (1, 2, 3, 4))},
    "trial": {
        "Effect on the mean": (trial, "shift", (0.1, 0.2, 0.3, 0.4)),
        "Effect on the spread": (partial(trial, kind="spread"), "spread", (0.1, 0.2, 0.3, 0.45)),
    },
}
