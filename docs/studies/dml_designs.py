"""Designs for the study of DML. Each draws a model whose true effects are all 1."""

import numpy as np
from scipy import special

from sm_ppi import DML


def _confounded(rng, x, shared):
    d = shared + rng.normal(size=len(x))
    return DML(d + shared + rng.normal(size=len(x)), d, x)


def corner(rng, rows=1000):
    x = rng.normal(size=(rows, 5))
    return _confounded(rng, x, 2 * (x[:, :2] > 0).all(axis=1))


def curved_index(rng, rows=500):
    x = rng.normal(size=(rows, 10))
    index = x.sum(axis=1) / 10**0.5
    return _confounded(rng, x, index + 0.3 * index**2)


def age_threshold(rng, rows=1000):
    x = np.c_[rng.integers(18, 91, rows), rng.normal(size=(rows, 3))]
    old = x[:, 0] >= 65
    d = 1.0 * (rng.random(rows) < 0.2 + 0.6 * old)
    return DML(d + 3 * old + rng.normal(size=rows), d, x)


# The next three had no part in choosing the default learner.
def means_test(rng, rows=1000):
    """Poor families with two children or more are eligible, and income matters smoothly too."""
    income, children = rng.lognormal(10, 0.7, rows), rng.poisson(1.6, rows)
    x = np.c_[income, children, rng.normal(size=(rows, 4))]
    eligible = (income < 25_000) & (children >= 2)
    d = 1.0 * (rng.random(rows) < 0.25 + 0.5 * eligible)
    return DML(d - 2 * eligible + np.log(income) + 0.5 * x[:, 2] + rng.normal(size=rows), d, x)


def saturating_index_and_band(rng, rows=1000):
    x = rng.normal(size=(rows, 8))
    index = x[:, :4] @ [0.7, -0.5, 0.4, 0.3]
    return _confounded(rng, x, np.tanh(2 * index) + (abs(x[:, 4]) < 0.5))


def kang_schafer(rng, rows=1000):
    """Kang and Schafer (2007), with their indicator of response as a treatment."""
    z = rng.normal(size=(rows, 4))
    d = 1.0 * (rng.random(rows) < special.expit(z @ [-1, 0.5, -0.25, -0.1]))
    y = 210 + d + z @ [27.4, 13.7, 13.7, 13.7] + rng.normal(size=rows)
    z1, z2, z3, z4 = z.T
    x = np.c_[
        np.exp(z1 / 2), z2 / (1 + np.exp(z1)) + 10, (z1 * z3 / 25 + 0.6) ** 3, (z2 + z4 + 20) ** 2
    ]
    return DML(y, d, x)
