import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """150 labeled rows and 850 others, with biased, bent predictions."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 1000))
    group = rng.choice(["a", "b", "c"], 1000)
    y = 1 + x - z + (group == "b") + rng.normal(size=1000) * (1 + 0.3 * np.abs(x))
    y_hat = np.exp(0.2 * y) + 0.3 * x + 0.2 * rng.normal(size=1000)
    y[150:] = np.nan
    return pd.DataFrame({"y": y, "y_hat": y_hat, "x": x, "z": z, "g": group})
