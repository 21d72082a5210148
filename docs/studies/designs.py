"""Coverage and width for each sampling design with each model, and the accuracy of planning."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

from docs.studies.common import Study
from sm_ppi import PPIGLM, PPIIV, PPIOLS, PPIQuantReg

N_LABELS = 150
MODELS = ("ols", "iv", "median", "quantile 0.8", "logit", "probit", "poisson")
SLOPES = {"x": 0.5, "b": 0.6}
# design: (clusters, rows in each). Without an entry, 1,500 independent rows.
SHAPES = {
    "whole clusters": (200, 6),
    "partly labeled clusters": (50, 30),
    "all together": (100, 15),
    "absorb": (150, 10),
    "absorb, pairs": (750, 2),
    "absorb, pairs, weights": (750, 2),
    "absorb, two-way": (150, 10),
    "absorb, effects not predicted": (100, 15),
    "absorb, label_prob": (150, 10),
    "absorb, whole groups, regressor": (200, 6),
}
FOR_ALL = (
    "random labels",
    "whole clusters",
    "partly labeled clusters",
    "weights",
    "label_prob",
    "label_prob, ppi",
    "estimated label_prob",
    "regressor",
    "binary regressor",
    "outcome and regressor",
    "all together",
)


def outcome(model, linear, noise):
    """An outcome whose regression on the covariates is exact, from standard normal noise."""
    if model in ("logit", "probit"):
        mean = special.expit(linear) if model == "logit" else special.ndtr(linear)
        return 1.0 * (special.ndtr(-noise) < mean)
    if model == "poisson":
        counts = np.arange(60)[:, None]
        below = np.cumsum(np.exp(counts * linear - np.exp(linear) - special.gammaln(counts + 1)), 0)
        return 1.0 * (below < special.ndtr(noise)).sum(axis=0)
    return linear + noise


def population(model, design, rng):
    n_groups, size = SHAPES.get(design, (1500, 1))
    is_weighted = "weights" in design or design == "all together"
    count = n_groups * size * (2 if design == "weights" else 1)
    group = np.arange(count) // size

    def normal():  # half of the variance is shared within a group
        return (rng.normal(size=count)[group] + rng.normal(size=count)) / np.sqrt(2)

    z, first_stage, own = normal(), normal(), normal()
    x, b = (z + first_stage) / np.sqrt(2), 1.0 * (normal() > 0)
    noise = 0.5 * first_stage + np.sqrt(0.75) * own if model == "iv" else own
    year = np.arange(count) % size
    effect = 0.0
    if design.startswith("absorb"):
        effect = 2 * (np.bincount(group, x) / size + rng.normal(size=n_groups))[group]
        effect += np.sin(year) * ("two-way" in design)
    linear = SLOPES["x"] * x + SLOPES["b"] * b - 0.2
    guessed = 0.7 * linear + 0.2 + 0.1 * z + effect * ("not predicted" not in design)
    data = {"x": x, "b": b, "z": z, "group": group, "year": year}
    data["y"] = outcome(model, linear + effect, noise)
    data["y_hat"] = outcome(model, guessed, 0.9 * noise + np.sqrt(0.19) * rng.normal(size=count))
    data["x_hat"] = 0.3 + 0.8 * x + 0.3 * rng.normal(size=count)
    data["b_hat"] = b * (rng.random(count) > 0.04)
    data["w"] = rng.choice([1.0, 2.0, 4.0], count) if is_weighted else np.ones(count)
    data = pd.DataFrame(data)
    if design == "weights":  # rows enter the survey with a chance that depends on the outcome
        chance = np.where(noise * x > 0, 0.7, 0.3)
        data = data.assign(w=1 / chance)[rng.random(count) < chance]
    return data


def chances(design, data, rng):
    """Each row's chance of a label, given its cluster's turn, and whether it got one."""
    chance = np.full(len(data), N_LABELS / len(data))
    if "label_prob" in design or design == "all together":
        score = stats.zscore(data["y_hat"].to_numpy()) + 0.5 * data["x_hat"].to_numpy()
        is_logit = design.startswith("estimated")
        chance = (
            special.expit(0.4 * score - 2.35) if is_logit else np.where(score > 0.7, 0.17, 0.07)
        )
    if "whole" in design:
        return chance, data["group"] < 25
    turn = {"partly labeled clusters": 2, "all together": 4}.get(design, 1)
    return chance, (data["group"] % turn == 0) & (rng.random(len(data)) < turn * chance)


def build(model, design, rng):
    """The model, and the options of its fit."""
    data = population(model, design, rng)
    data["pi"], is_labeled = chances(design, data, rng)
    gold = {"regressor": "x", "binary regressor": "b", "absorb, whole groups, regressor": "x"}
    gold |= {"outcome and regressor": "yx", "all together": "yx"}
    predicted = {name: f"{name}_hat" for name in gold.get(design, "y")}
    data.loc[~is_labeled, list(predicted)] = np.nan
    options, fit = {}, {}
    if "weights" in design or design == "all together":
        options["weights"] = "w"
    if "label_prob" in design or design == "all together":
        options["label_prob"] = "estimate" if design.startswith("estimated") else "pi"
    if design.startswith("absorb"):
        options["absorb"] = ["group", "year"] if "two-way" in design else "group"
    elif design in SHAPES:
        fit = {"cov_type": "cluster", "cov_kwds": {"groups": "group"}}
    if model in ("logit", "probit", "poisson"):
        return PPIGLM.from_formula("y ~ x + b", data, predicted, family=model, **options), fit
    if model == "iv":
        return PPIIV.from_formula("y ~ b + [x ~ z]", data, predicted, **options), fit
    if model == "ols":
        return PPIOLS.from_formula("y ~ x + b", data, predicted, **options), fit
    fit["q"] = 0.5 if model == "median" else 0.8
    return PPIQuantReg.from_formula("y ~ x + b", data, predicted, **options), fit


def run(model, design, rng):
    """The slopes' intervals by the method under study and by the labels alone; NaN if refused."""
    built, fit = build(model, design, rng)
    found = np.full((2, len(SLOPES), 2), np.nan)
    for at, method in enumerate(["ppi" if design.endswith("ppi") else "tuned", "labeled"]):
        try:
            found[at] = built.fit(method, **fit).conf_int().loc[list(SLOPES)]
        except ValueError:
            continue
    return found


def scored(runs):
    low, high = np.moveaxis(np.array(runs), -1, 0)
    target, fitted = np.array(list(SLOPES.values())), ~np.isnan(low[:, 0, 0])
    covers = ((low <= target) & (target <= high))[fitted, 0].mean(axis=0)
    widths = pd.DataFrame((high - low).reshape(len(low), -1)).median().to_numpy().reshape(2, -1)
    row = {"covers x": covers[0], "covers b": covers[1]}
    return row | {"width / labeled": (widths[0] / widths[1]).max(), "refused": np.sum(~fitted)}


def cells():
    linear_only = [design for design in SHAPES if design.startswith("absorb")]
    for model in MODELS:
        for design in [*FOR_ALL, *(linear_only if model in ("ols", "iv") else [])]:
            yield model, design


def designs(study):
    rows = []
    for model, design in cells():
        runs = study.repeat(f"{model} {design}", partial(run, model, design), 1000, 1)
        rows.append({"model": model, "design": design} | scored(runs))
        print(*rows[-1].values())
    study.table("designs", pd.DataFrame(rows))


QUANTILES = {
    "normal, median": (stats.norm(), 0.5),
    "lognormal, 0.9": (stats.lognorm(1), 0.9),
    "Poisson(4), median": (stats.poisson(4), 0.5),
    "Poisson(4), 0.63, beside a step": (stats.poisson(4), 0.63),
    "Poisson(60), 0.25": (stats.poisson(60), 0.25),
}


def run_quantile(name, rng):
    law, q = QUANTILES[name]
    noise, error = rng.normal(size=(2, 1500))
    y, guess = law.ppf(special.ndtr([noise, 0.2 + 0.9 * noise + 0.3 * error]))
    y[N_LABELS:] = np.nan
    model = PPIQuantReg(y, None, guess)
    return [model.fit(method, q=q).conf_int()[0] for method in ("tuned", "labeled")]


def quantiles(study):
    rows = []
    for name, (law, q) in QUANTILES.items():
        low, high = np.array(study.repeat(name, partial(run_quantile, name), 1000)).T
        covers, widths = (low[0] <= law.ppf(q)) & (law.ppf(q) <= high[0]), (high - low).mean(axis=1)
        rows.append(
            {"outcome": name, "covers": covers.mean(), "width / labeled": widths[0] / widths[1]}
        )
    study.table("quantiles", pd.DataFrame(rows))


def run_plan(model, target, rng):
    """The SE reached with the labels that a 300-row pilot asks for, over the target."""
    data = pd.concat([population(model, "random labels", rng) for _ in range(8)], ignore_index=True)

    def fit(n):
        build = (
            PPIOLS.from_formula if model == "ols" else partial(PPIGLM.from_formula, family=model)
        )
        return build("y ~ x + b", data[:n], "y_hat", unlabeled=data[n:]).fit()

    return fit(fit(300).plan("x").for_se(target).n_labeled).bse["x"] / target


def planning(study):
    rows = []
    for model, target in [("ols", 0.015), ("logit", 0.045), ("poisson", 0.02)]:
        ratios = study.repeat(f"plan {model}", partial(run_plan, model, target), 200, 1)
        low, median, high = np.quantile(ratios, [0.1, 0.5, 0.9])
        rows.append(
            {"model": model, "target SE": target, "10%": low, "median": median, "90%": high}
        )
    study.table("planning", pd.DataFrame(rows))


def main(argv=None):
    parts = {"designs": designs, "quantiles": quantiles, "planning": planning}
    study = Study("designs", argv, parts=tuple(parts))
    for part in study.parts:
        parts[part](study)


if __name__ == "__main__":
    main()
