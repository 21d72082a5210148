"""Hard inputs for the smoothers. ``python -m tests.wang.smoother_cases`` records R's answers.

The inputs come from low-discrepancy sequences, so they do not depend on a random generator.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
from scipy.stats import norm

RECORDED = Path(__file__).with_name("r_smoothers.json")

SHAPES = {
    "normal": lambda z: z,
    "tied": lambda z: np.round(3 * z) / 3,
    "skewed": np.exp,
    "half zeros": lambda z: np.maximum(z, 0),
    "probabilities": lambda z: 1 / (1 + np.exp(-4 * z)),
    "four values": lambda z: np.floor(4 * norm.cdf(z)),
    "seven values": lambda z: np.floor(7 * norm.cdf(z)),
    "tiny units": lambda z: 1e-8 * z,
    "epoch seconds": lambda z: 1.7e9 + 1e8 * z,
}
SIZES = (25, 150, 6000)
CASES = [f"{shape}, {n}" for shape in SHAPES for n in SIZES]


def normal_scores(n, root):
    return norm.ppf(np.arange(1, n + 1) ** 2 * np.sqrt(root) % 1)


def smoother_case(name):
    """Predictions, gold values, and places to predict at, two of them outside the range."""
    shape, n = name.split(", ")
    x = SHAPES[shape](normal_scores(int(n), 2))
    z = (x - np.median(x)) / x.std()
    y = z + np.sin(3 * z) + normal_scores(int(n), 3)
    inside = np.quantile(x, [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
    return x, y, np.r_[x.min() - 0.2 * np.ptp(x), inside, x.max() + 0.2 * np.ptp(x)]


def additive_case():
    x = np.column_stack([normal_scores(305, root) for root in (2, 3, 5, 7)])
    x[:, 1] += 0.7 * x[:, 0]
    y = x[:, 0] + np.sin(2 * x[:, 1]) + np.abs(x[:, 2]) + normal_scores(305, 11)
    return x[:300], y[:300], np.vstack([x[300:], [[4, -5, 4, -4]]])


def run_r(package, expression, **vectors):
    reads = [f"{name} <- scan(input, nlines = 1)" for name in vectors]
    script = [f"library({package})", "input <- file('stdin', 'r')", *reads]
    done = subprocess.run(
        ["Rscript", "-e", "; ".join([*script, f"cat(signif({{{expression}}}, 7))"])],
        input="".join(" ".join(map(repr, v.tolist())) + "\n" for v in vectors.values()),
        capture_output=True,
        text=True,
        check=True,
    )
    return [float(word) for word in done.stdout.split()]


def record():
    terms = {"gam": "s(x)", "mgcv": "s(x, k = min(10, length(unique(x))))"}
    recorded = {}
    for name in CASES:
        x, y, at = smoother_case(name)
        for package, term in terms.items():
            expression = f"m <- gam(y ~ {term}); c(deviance(m), predict(m, data.frame(x = at)))"
            recorded[f"{package}: {name}"] = run_r(package, expression, x=x, y=y, at=at)
    x, y, at = additive_case()
    recorded["additive"] = run_r(
        "gam",
        "m <- gam(y ~ s(X1) + s(X2) + s(X3) + s(X4), data = data.frame(matrix(x, ncol = 4)));"
        "predict(m, data.frame(matrix(at, ncol = 4)))",
        x=x.T.ravel(),
        y=y,
        at=at.T.ravel(),
    )
    rows = ",\n".join(f" {json.dumps(key)}: {value}" for key, value in recorded.items())
    RECORDED.write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    record()
