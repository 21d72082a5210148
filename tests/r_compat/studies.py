"""One generated study with a column for every design, and what the checks' tests share."""

import numpy as np
import pandas as pd

from r_compat import cross_check


def study(seed=0, n_rows=900, whole_firms=False):
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(60, size=n_rows), rng.integers(6, size=n_rows)
    z, z2, v, shock, noise = rng.normal(size=(5, n_rows))
    effect = rng.normal(size=60)[firm]
    x = z + 0.7 * z2 + 0.5 * shock + 0.3 * effect
    data = pd.DataFrame({"firm": firm, "year": year, "z": z, "z2": z2, "v": v, "x": x})
    data["g"] = rng.choice(["a", "b", "c"], n_rows)
    data["w"] = rng.uniform(0.5, 2, n_rows)
    data["exposure"] = rng.uniform(1, 3, n_rows)
    data["y"] = 1 + x + 0.5 * v + effect + shock + noise
    data["y_hat"] = 0.7 * (data["y"] - 0.5 * effect) + 0.3 * x + rng.normal(0, 0.6, n_rows)
    latent = 0.6 * x + rng.logistic(size=n_rows)
    data["yes"] = (latent > 0).astype(float)
    data["yes_hat"] = (latent + rng.normal(0, 0.5, n_rows) > 0).astype(float)
    data["count"] = rng.poisson(data["exposure"] * np.exp(0.5 + 0.2 * x)).astype(float)
    data["count_hat"] = np.abs(data["count"] + rng.normal(size=n_rows))
    data["u"] = v + rng.normal(size=n_rows)
    data["u_hat"] = data["u"] + rng.normal(0, 0.4, n_rows)
    data["pi"] = np.where(v > 0, 0.28, 0.22)
    is_labeled = firm < 18 if whole_firms else rng.random(n_rows) < data["pi"]
    data.loc[~is_labeled, ["y", "yes", "count", "u"]] = np.nan
    return data


def assert_passes(results, **options):
    check = cross_check(results, **options)
    assert check.passed, check.summary()
    return check


def failing(results, **options):
    """The quantities that fail."""
    return set(cross_check(results, **options).failures["quantity"])
