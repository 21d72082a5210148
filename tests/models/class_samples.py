"""Data with outcomes of classes."""

import numpy as np
import pandas as pd

TOPICS = np.array(["health", "jobs", "tax"])


def complete(n_rows=600, seed=0):
    """Every gold value is present. Neither model is quite right for it."""
    rng = np.random.default_rng(seed)
    x, firm = rng.normal(size=n_rows), rng.integers(n_rows // 15, size=n_rows)
    party = rng.choice(["D", "I", "R"], n_rows, p=[0.4, 0.2, 0.4])
    index = x + 0.2 * x**2 - 0.5 * (party == "R") + 0.3 * np.sin(firm)
    utility = np.outer(index, [0, 0.8, -0.6]) + rng.gumbel(size=(n_rows, 3))
    noisy = np.exp(2 * (utility + rng.normal(0, 0.5, (n_rows, 3)) + [0, 0, 0.4]))
    latent = index + rng.logistic(size=n_rows)
    data = {
        "topic": TOPICS[utility.argmax(axis=1)],
        "topic_hat": TOPICS[noisy.argmax(axis=1)],
        "stars": 1 + np.digitize(latent, [-1.2, 0, 1.2]),
        "stars_hat": 1 + np.digitize(latent + rng.normal(0.3, 0.6, n_rows), [-1.2, 0, 1.2]),
        "x": x,
        "x_hat": 0.8 * x + 0.3 * rng.normal(size=n_rows),
        "party": party,
        "party_hat": np.where(rng.random(n_rows) < 0.1, "I", party),
        "year": rng.integers(2020, 2022, n_rows),
        "firm": firm,
        "month": rng.integers(8, size=n_rows),
        "weight": rng.uniform(0.5, 2, n_rows),
        "chance": np.where(x > 0, 0.4, 0.3),
    }
    chances = {f"p_{name}": p for name, p in zip(TOPICS, noisy.T / noisy.sum(axis=1), strict=True)}
    return pd.DataFrame(data | chances)


def hidden(data=None, columns=("topic", "stars"), n_labeled=200):
    """The same with gold values on the first rows only."""
    data = complete() if data is None else data
    return data.assign(**{name: data[name][:n_labeled] for name in columns})
