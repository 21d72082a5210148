"""The fits whose saved files are kept, and what is recorded of each.

    python -m tests.storage.fixtures FOLDER [NAME ...]

writes the files that FOLDER lacks. It uses documented calls alone, so it runs under any release.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

from sm_ppi import DML, PPIGLM, PPIIV, PPIOLS, PPIQuantReg, RTSTest, WangOLS, datasets, rts

DATA = datasets.job_postings(400, 150).assign(
    weight=lambda d: 1 + d["fiber"],
    chance=0.375,
    hours=lambda d: 1 + d["firm"] % 3,
    applicant=lambda d: "applicant " + d.index.astype(str),
)
NEW = pd.DataFrame(
    {"experience": [2, 7, 12], "sector": ["retail", "software", "retail"], "fiber": [0, 1, 1]}
).assign(remote=[1.0, 0.0, 1.0], hours=[1, 2, 3], firm=[0, 1, 2])
GAPS = DATA.assign(wage_hat=DATA["wage_hat"].where(DATA.index % 9 > 0))


def wage(right, data=DATA, **options):
    return PPIOLS.from_formula(f"np.log(wage) ~ {right}", data, "wage_hat", **options)


def remote():
    return PPIGLM.from_formula("remote ~ experience + fiber", DATA, "remote_hat").fit()


def on_dask():
    import dask.dataframe as dd

    return wage("center(experience) + sector", dd.from_pandas(GAPS, npartitions=3)).fit()


def own_function():
    power = 0.5

    def damped(years):
        return np.log1p(years) ** power

    return PPIOLS.from_formula("wage ~ damped(experience) + sector", DATA, "wage_hat").fit()


def seniority(years):
    return years / DATA["experience"].max()


def own_aggregator():
    def trimmed(statistics):
        return np.sort(statistics)[2:-2].mean()

    test = RTSTest(datasets.shifted_normal(rng=0), rts.SplitMean())
    return test.fit(n_splits=10, n_subsamples=40, aggregate=["mean", trimmed], rng=1)


def bootstrapped(relationship):
    model = WangOLS.from_formula("wage ~ experience", DATA, "wage_hat")
    return model.fit("parametric", relationship=relationship, n_boot=10, rng=0)


def aipw():
    model = DML.from_formula("y ~ d", datasets.binary_treatment(200, rng=0), "x1", score="aipw")
    return model.fit(n_repeats=2, n_subsamples=10, rng=0)


def dated():
    data = DATA.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA["fiber"], "D"))
    return wage("C(day) + pd.cut(experience, [-1, 7, 20]) + I(fiber > 0):experience", data).fit()


FITS = {
    "filled": lambda: wage("experience + sector", GAPS).fit(),
    "standardize": lambda: wage("standardize(experience) + I(fiber - fiber.mean())").fit(),
    "cr": lambda: wage("cr(experience, df=3, constraints='center') + C(sector, Sum)").fit(),
    "dask": on_dask,
    "margins": lambda: remote().get_margeff(dummy=True),
    "no_data": lambda: wage("bs(experience, df=4) + sector").fit(cov_kwds={"groups": "firm"}),
    "function": own_function,
    "function_of_table": lambda: PPIOLS.from_formula(
        "wage ~ seniority(experience)", DATA, "wage_hat"
    ).fit(),
    "aggregator": own_aggregator,
    "weighted": lambda: wage("experience", weights="weight", label_prob="chance").fit(
        "ppi", lam=0.5
    ),
    "estimated": lambda: wage("experience", label_prob="estimate").fit(cov_type="HC0"),
    "naive": lambda: wage("experience").fit("naive", cov_type="nonrobust"),
    "regressor": lambda: PPIIV.from_formula(
        "wage ~ experience + [remote ~ fiber]", DATA, {"wage": "wage_hat", "remote": "remote_hat"}
    ).fit(cov_kwds={"groups": "firm"}),
    "poisson": lambda: PPIGLM.from_formula(
        "applications ~ remote", DATA, {"remote": "remote_hat"}, family="poisson", exposure="hours"
    ).fit(),
    "upper_quantile": lambda: PPIQuantReg.from_formula("wage ~ fiber", DATA, "wage_hat").fit(q=0.8),
    "dated": dated,
    "wang_gam": lambda: bootstrapped("gam"),
    "wang_mgcv": lambda: bootstrapped("mgcv"),
    "wang_no_data": lambda: bootstrapped("linear"),
    "aipw": aipw,
    "aipw_no_data": aipw,
}


def answers(results):
    """What the results give for each use. A use that they refuse or lack is left out."""
    uses = {
        "summary": lambda: str(results.summary()),
        "glance": lambda: json.loads(results.glance().to_json(double_precision=15)),
        "cov": lambda: np.asarray(results.cov_params()).tolist(),
        "predict": lambda: np.asarray(results.get_prediction(NEW).summary_frame()).tolist(),
        "fitted": lambda: np.asarray(results.predict())[:5].tolist(),
        "compare": lambda: results.compare().params.to_dict("list"),
        "plan": lambda: results.plan(len(results.params) - 1).se(results.n_labeled + 50),
    }
    found = {}
    for name, use in uses.items():
        try:
            found[name] = use()
        except (ValueError, AttributeError, NotImplementedError):
            continue
    return found


def write(folder, names):
    for name in names or FITS:
        if not (path := folder / f"{name}.pickle").exists():
            FITS[name]().save(path, remove_data=name.endswith("no_data"))
    for path in folder.glob("*.pickle"):
        if not path.with_suffix(".json").exists():
            results = sm.load(path)
            path.with_suffix(".json").write_text(json.dumps(answers(results), indent=1) + "\n")
            if not path.with_suffix(".csv").exists():
                results.tidy().to_csv(path.with_suffix(".csv"), index=False)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    write(Path(sys.argv[1]), sys.argv[2:])
