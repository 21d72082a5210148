"""Small data sets, and the estimator written out the slow way."""

import numpy as np
import pandas as pd


def complete(n_rows=600, seed=0):
    """Every gold value is present."""
    rng = np.random.default_rng(seed)
    z, w, confounder, noise = rng.normal(size=(4, n_rows))
    firm = rng.integers(n_rows // 15, size=n_rows)
    x = z + 0.5 * confounder
    y = 1 + 0.5 * x - 0.3 * w + 0.5 * confounder + 0.5 * noise + 0.3 * np.sin(firm)
    yes = 1.0 * (y + rng.logistic(size=n_rows) > 1)
    visits = 1.0 * rng.poisson(np.exp(0.5 * y))
    return pd.DataFrame(
        {
            "y": y,
            "y_hat": 0.4 + 0.7 * y + 0.2 * w + 0.2 * rng.normal(size=n_rows),
            "x": x,
            "x_hat": 0.8 * x + 0.3 * rng.normal(size=n_rows),
            "yes": yes,
            "yes_hat": np.where(rng.random(n_rows) < 0.08, 1 - yes, yes),
            "visits": visits,
            "visits_hat": 0.8 * visits + rng.random(n_rows),
            "w": w,
            "z": z,
            "z2": z + rng.normal(size=n_rows),
            "g": rng.choice(["a", "b", "c"], n_rows),
            "firm": firm,
            "year": rng.integers(6, size=n_rows),
            "weight": rng.uniform(0.5, 2, n_rows),
        }
    )


def hidden(data=None, columns=("y", "yes", "visits"), n_labeled=150):
    """The same with gold values on the first rows only."""
    data = complete() if data is None else data.copy()
    data.loc[data.index[n_labeled:], list(columns)] = np.nan
    return data


def assert_same_fit(first, second, rtol=1e-8):
    scale = np.asarray(second.bse)
    np.testing.assert_allclose(np.asarray(first.bse), scale, rtol=rtol)
    np.testing.assert_allclose(first.params / scale, second.params / scale, rtol=rtol, atol=rtol)


def wls(exog, endog, weights):
    root = np.sqrt(weights)
    return np.linalg.lstsq(exog * root[:, None], endog * root)[0]


def refitted_changes(exog, endog, weights, units, every_unit):
    """The fit, and its change when each unit is really left out."""
    whole = wls(exog, endog, weights)
    return whole, np.array([whole - wls(exog, endog, weights * (units != u)) for u in every_unit])


def tuned_by_brute_force(beta, gap, a, d, hessian, rest=0, damps=False):
    """Refit the matrix and the number without each unit in turn."""

    def weights(keep):
        spread = d[keep].T @ d[keep] + rest
        cross = a[keep].T @ d[keep]
        number = -np.trace(hessian @ cross) / np.trace(hessian @ spread)
        return -cross @ np.linalg.inv(spread), number * np.eye(len(beta))

    units = np.arange(len(a))
    whole, without = weights(units >= 0), [weights(units != u) for u in units]
    if damps:
        noise = sum((number - whole[1]) ** 2 for _, number in without)[0, 0]
        whole, *without = [(m, number**3 / (number**2 + noise)) for m, number in [whole, *without]]
    fits = []
    for share in np.linspace(0, 1, 5):
        blend = [share * matrix + (1 - share) * number for matrix, number in [whole, *without]]
        changes = np.array([a[u] + blend[u + 1] @ d[u] for u in units])
        cov = changes.T @ changes + blend[0] @ (rest * np.ones_like(hessian)) @ blend[0].T
        fits.append((beta + blend[0] @ gap, cov))
    return min(fits, key=lambda fit: np.linalg.det(fit[1]))


def targeted(n_rows, seed, scale=1.0):
    """Groups of three, with labels aimed at high predictions. The slope of x is 1."""
    rng, group = np.random.default_rng(seed), np.arange(n_rows) // 3
    x, effect, noise, error = rng.normal(size=(4, n_rows))
    y = x + effect[group] + noise
    guess = y + 0.5 * error
    chance = scale * np.where(guess > 1, 0.6, 0.1)
    y[rng.random(n_rows) > chance] = np.nan
    return pd.DataFrame({"y": y, "y_hat": guess, "x": x, "group": group, "chance": chance})
