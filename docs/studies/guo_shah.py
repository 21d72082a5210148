"""Guo and Shah's figures, and the level, power and replicability of every built-in test."""

from functools import partial

import numpy as np
import pandas as pd

from docs.studies import guo_shah_designs as designs
from docs.studies import guo_shah_figures as figures
from docs.studies.common import Study
from sm_ppi import RTSTest, datasets, rts
from sm_ppi.rts.calibration import Hypothesis

ALPHA = 0.05
LEVEL_RUNS, POWER_RUNS = 1000, 100
QUICK_SIZES = {"n_splits": 4, "n_subsamples": 19}
AGGREGATED = ["mean", "adaptive", "mean and min"]
EXTREMES = {"normal": "max", "uniform": "min"}


def mean_and_min(results):
    """The slides' adaptive test, on the same splits and subsamples."""
    return rts.RTSResults(
        results.model,
        Hypothesis(results.null, results.alternative),
        {"mean": "mean", "min": EXTREMES[results.null]},
        results.split_statistics,
        results.subsample_statistics,
        results.subsample_size,
        results.seed,
    )


def verdicts(model, rng, sizes):
    """Whether each method rejects; for one split, the share of splits that do."""
    results = model.fit(aggregate="adaptive", rng=rng, progress=False, **sizes)
    pvalues = {
        "mean": results.aggregate_pvalues["mean"],
        "adaptive": results.pvalue,
        "mean and min": mean_and_min(results).pvalue,
        "one split": results.split_pvalues,
        "twice the mean": results.merged_pvalues["twice the mean"],
    }
    if "ipw_pvalue" in results.extras:
        pvalues["IPW"] = results.ipw_pvalue
    return {method: np.mean(np.less_equal(pvalue, ALPHA)) for method, pvalue in pvalues.items()}


def one_seed(build, sizes, rng):
    return verdicts(build(rng), rng, sizes)


def two_seeds(build, sizes, rng):
    """Each method's power, and its chance of two different verdicts on the same data."""
    model = build(rng)
    first, second = (pd.Series(verdicts(model, rng, sizes)) for _ in range(2))
    disagreement = first * (1 - second) + second * (1 - first)
    return pd.concat({"power": (first + second) / 2, "disagreement": disagreement})


def rates(study, label, run, n_runs):
    return pd.DataFrame(study.repeat(label, run, n_runs, quick_runs=1)).mean()


def level_table(study, nulls, n_subsamples, n_splits=50):
    sizes = QUICK_SIZES if study.quick else {"n_splits": n_splits, "n_subsamples": n_subsamples}
    rows = {
        name: rates(study, f"level {name}", partial(one_seed, build, sizes), LEVEL_RUNS)
        for name, build in nulls.items()
    }
    return pd.DataFrame(rows).T[list(figures.COLORS)[:5]].reset_index(names="Null")


def over_effects(study, alternatives):
    cells = {}
    for name, (build, _, effects) in alternatives.items():
        for effect in effects[-1:] if study.quick else effects:
            run = partial(
                two_seeds, partial(build, effect=effect), QUICK_SIZES if study.quick else {}
            )
            cells[name, effect] = rates(study, f"power {name} {effect}", run, POWER_RUNS)
    return pd.DataFrame(cells).T.rename_axis(["Design", "effect"])


def level(test, study):
    study.table(f"{test} level", level_table(study, designs.NULLS[test], 500))


def hard(test, study):
    study.table(f"{test} hard", level_table(study, designs.HARD_NULLS[test], 99, 20))


def learners(study):
    study.table("learners", level_table(study, designs.LEARNER_NULLS, 39, 10))


def power(test, study):
    alternatives = designs.ALTERNATIVES[test]
    table = over_effects(study, alternatives)
    study.figure(f"guo_shah_{test}", figures.power_curves(table["power"], alternatives, ALPHA))
    means = table.groupby("Design", sort=False).mean()
    one_split = means["disagreement"][["one split"]]
    relative = means["disagreement"][AGGREGATED] / one_split.to_numpy()
    study.table(f"{test} power", means["power"].reset_index())
    study.table(f"{test} seeds", one_split.join(relative.add_suffix(" / one split")).reset_index())


def single_split(study):
    def on_balls(reference, separation, rng):
        data = datasets.two_balls(separation=separation, rng=rng)
        return rts.Unimodality(reference)(data, rng) <= ALPHA

    def on_median(bend, rng):
        return rts.GoodnessOfFit(0.5)(datasets.bent_regression(bend=bend, rng=rng), rng) >= 1.645

    rows = []
    for name, rejects, effects in [
        ("Two balls", partial(on_balls, "matched"), (1.25, 1.5)),
        ('Two balls, reference="uniform"', partial(on_balls, "uniform"), (1.5,)),
        ("Median regression", on_median, (2, 4)),
    ]:
        for effect in effects:
            outcomes = study.repeat(f"one split {name} {effect}", partial(rejects, effect), 5000)
            rows.append((name, f"{effect:g}", np.mean(outcomes)))
    study.table("single", pd.DataFrame(rows, columns=["Design", "effect", "power"]))


def null(study):
    def mean_of_splits(rng):
        results = designs.split_mean(rng).fit(n_splits=200, n_subsamples=2, rng=rng)
        return results.statistic

    means = np.array(study.repeat("null", mean_of_splits, 5000))
    n_subsamples = 19 if study.quick else 5000
    estimate = designs.split_mean(0).fit(n_splits=200, n_subsamples=n_subsamples, rng=0)
    study.figure("guo_shah_null", figures.averaged_null(means, estimate.null_distribution))


def ranks(study):
    fits = {
        name: RTSTest(datasets.shifted_normal(shift=shift, rng=0), rts.SplitMean()).fit(
            n_splits=2, rng=0
        )
        for name, shift in [("Null", 0), ("Alternative", 10)]
    }
    study.figure("guo_shah_ranks", figures.before_and_after(fits))


PARTS = {part.__name__: part for part in (null, ranks, single_split, learners)} | {
    f"{test}_{part.__name__}": partial(part, test)
    for part, tests in [(level, designs.NULLS), (hard, designs.HARD_NULLS), (power, designs.NULLS)]
    for test in tests
}


def main(argv=None):
    study = Study("guo_shah", argv, parts=list(PARTS))
    for name in study.parts:
        PARTS[name](study)


if __name__ == "__main__":
    main()
