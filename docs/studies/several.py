"""Several predictions, features and learners on real data, beside ppi_py."""

import warnings
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from scipy import special

from docs.studies.common import REAL_DATA, Study
from sm_ppi import PPIGLM, PPIIV, PPIOLS, PPIQuantReg

MOST_ROWS = 3000  # with 100 labels, more would change little
NOISE = [f"noise{at}" for at in range(40)]


@dataclass(frozen=True)
class Case:
    """``y`` is the outcome, and ``predictions`` are on its scale, as ppi_py needs."""

    data: pd.DataFrame
    right: str
    predictions: list
    features: list

    @property
    def formula(self):
        return f"y ~ {self.right}"

    @property
    def truth(self):
        return sm.OLS.from_formula(self.formula, self.data).fit().params.to_numpy()

    def draw(self, rng, n_labels):
        """With replacement, so that the file is the population."""
        rows = self.data.sample(frac=1, replace=True, random_state=rng, ignore_index=True)
        return rows.assign(y=rows["y"].where(rows.index < n_labels))


@cache
def cases():
    def read(name):
        return pd.read_csv(Path(REAL_DATA) / f"{name}.csv")

    def by_class(classes, confidence):
        return pd.get_dummies(classes, prefix="confidence").mul(confidence, axis=0)

    found = {}
    data = read("airline_tweets")
    models = data.columns[3:].tolist()
    data[models] = 1.0 * (data[models] == 0)
    found["airline_tweets"] = Case(
        data.assign(y=1.0 * (data["sentiment"] == 0)), "airline", models, []
    )
    data = read("summeval")
    for aspect in ("coherence", "relevance"):
        own = [name for name in data if name.startswith(f"{aspect}_")]
        others = [name for name in data.columns[6:] if name not in own]
        found[aspect] = Case(data.assign(y=data[aspect]), "1", own, [*others, "system"])
    data = read("stance")
    data["y"], data["gpt"] = (1.0 * (data[name] == "agrees") for name in ("stance", "stance_gpt4o"))
    data = data.join(sure := by_class(data["stance_gpt4o"], data["confidence"]))
    found["stance"] = Case(data, "words", ["gpt"], list(sure))
    data = read("politeness").rename(columns={"polite": "y"})
    data = data.join(by_class(data["polite_gpt4o"], data["gpt4o_confidence"]))
    features = list(data.columns[3:])
    found["politeness"] = Case(data, "hedge + first_person_pl", ["polite_gpt4o"], features)
    data = read("alphafold").rename(columns={"idr": "y"})
    found["alphafold"] = Case(data, "ubiquitinated * acetylated", ["idr_pred"], [])
    return found


def limits(rows, formula, predicted, model=PPIOLS, fit=None, **options):
    """NaN if the fit is refused, as when a rare level has no label."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return (
                model.from_formula(formula, rows, predicted, **options)
                .fit(**fit or {})
                .conf_int()
                .to_numpy()
            )
        except ValueError as error:
            if (
                "labeled rows" not in str(error)
                or "gives away" in str(error)
                or "random" in str(error)
            ):
                raise
            return np.nan


def combined(case, rows, more=()):
    return limits(rows, case.formula, case.predictions, features=[*case.features, *more])


def ppi_py(case, rows, name):
    from ppi_py import ppi_ols_ci

    design, is_labeled = np.asarray(patsy.dmatrix(case.right, rows)), rows["y"].notna().to_numpy()
    y, guess = rows["y"].to_numpy(float), rows[name].to_numpy(float)
    labeled = design[is_labeled], y[is_labeled], guess[is_labeled]
    return np.column_stack(ppi_ols_ci(*labeled, design[~is_labeled], guess[~is_labeled], 0.05))


def stacked(runs):
    """Runs x coefficients x 2, without the runs that were refused."""
    return np.array([own for own in runs if np.ndim(own)])


def coverage(runs, truth):
    """The mean over the coefficients, and the least."""
    runs = stacked(runs)
    covered = ((runs[..., 0] <= truth) & (truth <= runs[..., 1])).mean(axis=0)
    return f"{covered.mean():.3f}" + f" ({covered.min():.3f})" * (len(covered) > 1)


def width(runs):
    """The geometric mean over the coefficients of the median width."""
    return float(np.exp(np.log(np.median(np.diff(stacked(runs)), axis=0)).mean()))


def best_alone(case):
    """The prediction that leaves least of the whole file's outcome unexplained."""
    fits = {
        name: sm.OLS.from_formula(f"{case.formula} + {name}", case.data).fit()
        for name in case.predictions
    }
    return min(fits, key=lambda name: fits[name].ssr)


def widths(study):
    def run(case, best, rng):
        rows = case.draw(rng, 400)
        return combined(case, rows), limits(rows, case.formula, best), ppi_py(case, rows, best)

    table = []
    for name, case in cases().items():
        runs = study.repeat(f"widths {name}", partial(run, case, best := best_alone(case)), 133)
        ours, alone, peer = zip(*(own for own in runs if np.ndim(own[0])), strict=True)
        table.append(
            {
                "data": name,
                "best prediction": best,
                "coverage": coverage(ours, case.truth),
                "ppi_py's coverage": coverage(peer, case.truth),
                "width / ppi_py's": width(ours) / width(peer),
                "width / ours with the best": width(ours) / width(alone),
            }
        )
    table = pd.DataFrame(table)
    means = np.exp(np.log(table.iloc[:5, -2:]).mean())
    table.loc[len(table)] = ["Geometric mean of the first five", "", "", "", *means]
    study.table("widths", table)


def few_labels(study):
    def run(case, rng):
        rows = case.draw(rng, 100)[:MOST_ROWS]
        rows = rows.join(pd.DataFrame(rng.normal(size=(len(rows), len(NOISE))), columns=NOISE))
        return combined(case, rows), combined(case, rows, NOISE)

    table = []
    for name, case in cases().items():
        plain, noisy = zip(*study.repeat(f"few {name}", partial(run, case), 200), strict=True)
        table.append(
            {
                "data": name,
                "coverage": coverage(plain, case.truth),
                "with 40 useless features": coverage(noisy, case.truth),
                "their width": width(noisy) / width(plain),
                "refused": len(plain) - len(stacked(plain)),
            }
        )
    study.table("few labels", pd.DataFrame(table))


def learners(study):
    from sklearn.dummy import DummyRegressor
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeRegressor

    def run(case, learner, features, n_labels, n_repeats, rng):
        rows = case.draw(rng, n_labels).assign(noise=rng.normal(size=len(case.data)))[:MOST_ROWS]
        if features == ["text"]:  # or a copy of a labeled text would be too easy
            rows = case.data.sample(frac=1, random_state=rng, ignore_index=True)
            rows["y"] = rows["y"].where(rows.index < n_labels)
        fit = {"n_repeats": n_repeats, "rng": rng}
        found = limits(rows, case.formula, None, fit=fit, features=features, learner=learner)
        return found, limits(rows, case.formula, case.predictions[0], fit={"method": "labeled"})

    judges = cases()["coherence"].predictions
    designs = [
        *[
            (name, "constant", DummyRegressor(), None, 100, 1, 1000 if name == "coherence" else 100)
            for name in cases()
        ],
        ("coherence", "one neighbor", KNeighborsRegressor(1), judges, 100, 1, 200),
        ("coherence", "a full tree", DecisionTreeRegressor(), judges, 100, 1, 200),
        ("coherence", "a full tree", DecisionTreeRegressor(), judges, 100, 5, 67),
        (
            "stance",
            "TF-IDF and ridge",
            make_pipeline(TfidfVectorizer(), Ridge()),
            ["text"],
            400,
            1,
            133,
        ),
    ]
    table = []
    for name, title, learner, features, n_labels, n_repeats, count in designs:
        case = cases()[name]
        own = partial(run, case, learner, features or ["noise"], n_labels, n_repeats)
        found, alone = zip(*study.repeat(f"{title} {name} {n_repeats}", own, count), strict=True)
        table.append(
            {
                "data": name,
                "learner": title,
                "labels": n_labels,
                "repeats": n_repeats,
                "runs": len(found),
                "coverage": coverage(found, case.truth),
                "width / the labels' alone": width(found) / width(alone),
            }
        )
    study.table("learners", pd.DataFrame(table))


def unstable(study):
    """The signal is a curve with no linear part, so the learner carries all of it."""
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.tree import DecisionTreeRegressor

    def run(learner, rng):
        u, v, noise = rng.normal(size=(3, 600))
        y = np.cos(2 * u) - np.exp(-2) + 0.5 * np.sin(u * v) + 0.3 * noise
        data = {"y": np.where(np.arange(600) < 100, y, np.nan), "u": u, "v": v}
        model = PPIOLS.from_formula("y ~ 1", data, features=["u", "v"], learner=learner)
        results = model.fit(n_repeats=1, rng=rng)
        found = results.params, results.bse, results.effective_labels, *results.conf_int().T.values
        return np.concatenate(found)

    table = []
    for name, learner in {
        "one neighbor": KNeighborsRegressor(1),
        "a full tree": DecisionTreeRegressor(),
    }.items():
        estimates, errors, worth, low, high = np.transpose(
            study.repeat(name, partial(run, learner), 500)
        )
        table.append(
            {
                "learner": name,
                "coverage": np.mean((low <= 0) & (high >= 0)),
                "SD of estimates / SE": estimates.std() / np.sqrt(np.mean(errors**2)),
                "effective labels": round(np.median(worth)),
            }
        )
    study.table("unstable", pd.DataFrame(table))


def simulated(rng, n_labels=150, n_firms=30):
    """Every slope is 1. The judges share a bias in ``x``, and ``size`` is a firm's feature."""
    n_rows = 1500
    z, f, u, noise = rng.normal(size=(4, n_rows))
    firm, year = rng.integers(n_firms, size=n_rows), rng.integers(20, size=n_rows)
    effect, size = rng.normal(size=(2, n_firms))[:, firm]
    x = z + noise
    y = x + u + f
    data = pd.DataFrame({"x": x, "z": z, "f": f, "firm": firm, "year": year, "size": size, "y": y})
    data = data.assign(
        grouped=y + effect, known=y + rng.normal(size=n_rows), endogenous=x + 0.5 * u
    )
    data["yes"] = 1.0 * (x + special.logit(special.ndtr(u)) > 0)
    data["w"], data["iv"] = rng.uniform(0.2, 3, n_rows), y + 0.5 * u
    for name in "abc":
        data[name] = y + 0.5 * x + 0.5 * effect + rng.normal(size=n_rows)
    data["pi"] = (own := 1 + np.abs(data["a"] - data["b"]) + (f > 0)) * n_labels / own.sum()
    return data


JUDGES, BY_FIRM = ["a", "b", "c"], {"cov_kwds": {"groups": "firm"}}
# The model, its formula, how rows are labeled, and the options of the model and of its fit.
DESIGNS = {
    "30 clusters, labels within them": (PPIOLS, "grouped ~ x", "rows", {}, BY_FIRM),
    "10 whole clusters of 30": (PPIOLS, "grouped ~ x", "firms", {"label_prob": "equal"}, BY_FIRM),
    "two-way clusters": (
        PPIOLS,
        "grouped ~ x",
        "rows",
        {},
        {"cov_kwds": {"groups": ["firm", "year"]}},
    ),
    "absorbed effects": (PPIOLS, "grouped ~ x", "rows", {"absorb": "firm"}, {}),
    "weights and label probabilities": (
        PPIOLS,
        "y ~ x",
        "pi",
        {"weights": "w", "label_prob": "pi"},
        {},
    ),
    "a predicted regressor": (PPIOLS, "known ~ y + z", "rows", {}, {}),
    "logit": (PPIGLM, "yes ~ x", "rows", {}, {}),
    "instruments": (PPIIV, "iv ~ [endogenous ~ z]", "rows", {}, {}),
    "median": (PPIQuantReg, "y ~ x", "rows", {}, {}),
}


def designs(study):
    def run(model, formula, labels, options, fit, rng):
        data, gold = simulated(rng), "y" if formula.startswith("known") else formula.split()[0]
        is_labeled = {
            "rows": data.index < 150,
            "firms": data["firm"] < 10,
            "pi": rng.random(len(data)) < data["pi"],
        }
        if model is PPIGLM:
            data[JUDGES] = special.expit(data[JUDGES])
        data[gold] = data[gold].where(is_labeled[labels])
        several = limits(
            data, formula, {gold: JUDGES}, model, fit, features=["f", "size"], **options
        )
        return several, limits(data, formula, {gold: "a"}, model, fit, **options)

    table = []
    for name, design in DESIGNS.items():
        count = 1000 if name == "30 clusters, labels within them" else 133
        several, one = zip(*study.repeat(name, partial(run, *design), count), strict=True)
        truth = {"absorbed effects": [1], "a predicted regressor": [0, 1, 0]}.get(name, [0, 1])
        table.append(
            {
                "design": name,
                "coverage": coverage(several, truth),
                "with one prediction": coverage(one, truth),
                "width / that with one": width(several) / width(one),
            }
        )
    study.table("designs", pd.DataFrame(table))


PARTS = {
    "widths": widths,
    "designs": designs,
    "learners": learners,
    "few": few_labels,
    "unstable": unstable,
}


def main(argv=None):
    study = Study("several", argv, list(PARTS))
    for name in study.parts:
        if name in ("designs", "unstable") or REAL_DATA:
            PARTS[name](study)


if __name__ == "__main__":
    main()
