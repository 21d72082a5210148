"""Coverage of DML's intervals, plain and calibrated: ``python -m docs.studies.dml``."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial import cKDTree

from docs.studies.common import REAL_DATA, Study
from sm_ppi import DML
from sm_ppi.datasets import binary_treatment, curved_confounding, linear_confounding

N_RUNS = 1000
EFFECT = 1.0


class NearestNeighbors:
    """The mean of five neighbors, without the input checks that scikit-learn pays for each fit."""

    def fit(self, controls, target):
        self.controls, self.target = controls, target

    def predict(self, controls):
        rows = neighbors(self.controls.tobytes(), controls.tobytes(), controls.shape[1])
        return self.target[rows].mean(axis=1)


@lru_cache(maxsize=5)  # the outcome's learner asks what the treatment's has asked in each fold
def neighbors(train, test, n_columns):
    train, test = (np.frombuffer(rows).reshape(-1, n_columns) for rows in (train, test))
    return cKDTree(train, balanced_tree=False, compact_nodes=False).query(test, 5)[1]


class LeastSquares:
    def fit(self, controls, target):
        self.center, self.level = controls.mean(axis=0), target.mean()
        centered = controls - self.center
        self.slopes = np.linalg.solve(centered.T @ centered, target @ centered)

    def predict(self, controls):
        return self.level + (controls - self.center) @ self.slopes


@dataclass(frozen=True)
class Cell:
    name: str
    design: object = curved_confounding
    nobs: int = 500
    n_folds: int = 5
    n_repeats: int = 1
    n_subsamples: int | None = None
    model: dict = field(default_factory=lambda: {"learner": NearestNeighbors()})

    def run(self, rng):
        data = self.design(self.nobs, effect=EFFECT, rng=rng)
        model = DML(data["y"], data["d"], data.filter(like="x"), **self.model)
        fit = model.fit(
            n_folds=self.n_folds,
            n_repeats=self.n_repeats,
            n_subsamples=self.n_subsamples,
            rng=rng,
            progress=False,
        )
        error = fit.params["d"] - EFFECT
        return error, fit.bse_uncorrected["d"], fit.bse["d"], fit.fold_correlation

    def row(self, study):
        label = f"{self.name}, n={self.nobs}, K={self.n_folds}, R={self.n_repeats}"
        runs = study.repeat(label, self.run, N_RUNS, quick_runs=1)
        error, plain, calibrated, correlation = np.transpose(runs)
        critical = stats.norm.ppf(0.975)
        return {
            "Case": self.name,
            "n": self.nobs,
            "Folds": self.n_folds,
            "Repeats": self.n_repeats,
            "rho (K - 1)": correlation.mean() * (self.n_folds - 1),
            "Calibrated": np.mean(abs(error) <= critical * calibrated),
            "Plain": np.mean(abs(error) <= critical * plain),
            "Width ratio": calibrated.mean() / plain.mean(),
        }


PREDICTABLE = partial(curved_confounding, treatment_signal=3, treatment_noise=0.25)
LINEAR = {"design": linear_confounding, "model": {"learner": LeastSquares()}}
TABLES = {
    "slides": [
        Cell("Curved", nobs=nobs, n_folds=n_folds)
        for nobs in (500, 1000, 2000)
        for n_folds in (2, 5)
    ],
    "hard": [
        Cell("Predictable treatment", PREDICTABLE),
        Cell("Linear, 20 controls", **LINEAR),
        Cell("Linear, 20 controls", n_folds=2, **LINEAR),
        Cell("Strong outcome signal", partial(curved_confounding, outcome_signal=5), n_folds=2),
    ],
    "repeats": [Cell("Curved", n_folds=n_folds, n_repeats=30) for n_folds in (2, 5)],
    "defaults": [
        Cell("Curved", n_repeats=5, n_subsamples=21, model={}),
        Cell("Binary, aipw", binary_treatment, n_subsamples=21, model={"score": "aipw"}),
    ],
}


def slides_layout(rows):
    """One column for each size and number of folds, as in the slides' Table 1."""
    columns = [f"n = {row['n']}, K = {row['Folds']}" for row in rows]
    table = pd.DataFrame(rows, index=columns).loc[:, "rho (K - 1)":]
    return table.T.reset_index(names="")


def bonus_model(learner=None):
    """The slides' example: does a cash bonus shorten unemployment, whatever the seed?"""
    data = (
        pd.read_csv(Path(REAL_DATA) / "penn_bonus.csv")
        .query("tg in (0, 4)")
        .astype({"tg": "category", "dep": "category"})
    )
    controls = data.columns.drop(["tg", "inuidur1"])
    return DML.from_formula("np.log(inuidur1) ~ tg", data, controls, learner)


def seed_table(study):
    model = bonus_model()

    def run(options, rng):
        fit = model.fit(**options, rng=rng, progress=False)
        return fit.params.iloc[0], fit.bse.iloc[0]

    rows = []
    plain = {"n_repeats": 1, "calibration": None}
    for name, options in (("One plain cross-fit", plain), ("Default", {})):
        estimates, bse = np.transpose(study.repeat(name, partial(run, options), 20, quick_runs=2))
        rows.append(
            {
                "Fit": name,
                "Mean estimate": f"{estimates.mean():.4f}",
                "SD over seeds": f"{estimates.std(ddof=1):.5f}",
                "Mean SE": f"{bse.mean():.4f}",
                "Range of the SE, over its mean": f"{np.ptp(bse) / bse.mean():.1%}",
            }
        )
    return pd.DataFrame(rows)


def main(argv=None):
    study = Study("dml", argv, parts=(*TABLES, "seeds"))
    for name in study.parts:
        if name in TABLES:
            rows = [cell.row(study) for cell in TABLES[name]]
            study.table(name, slides_layout(rows) if name == "slides" else pd.DataFrame(rows))
        elif REAL_DATA:
            study.table(name, seed_table(study))
        else:
            print("No seeds table: set SM_PPI_DATA to the folder that holds penn_bonus.csv.")


if __name__ == "__main__":
    main()
