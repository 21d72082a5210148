"""Guo and Shah's figures, and the level, power and replicability of every built-in test."""

from functools import partial

import numpy as np
import pandas as pd

from docs.studies import guo_shah_designs as designs
from docs.studies import guo_shah_figures as figures
from docs.studies.common import Study
from sm_ppi import RTSTest, datasets, rts

ALPHA = 0.05
QUICK_SIZES = {"n_splits": 4, "n_subsamples": 19}
EXTREMES = {"normal": "max", "uniform": "min"}


def verdicts(model, rng, sizes):
    """Whether each method rejects; for one split, the share of splits that do."""
    aggregate = {"mean": "mean", "min": EXTREMES[model.null]}
    results = model.fit(aggregate=aggregate, rng=rng, progress=False, **sizes)
    pvalues = results.aggregate_pvalues | {
        "adaptive": results.pvalue,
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


def level_table(study, builders, heading, n_runs):
    sizes = QUICK_SIZES if study.quick else {"n_splits": 20, "n_subsamples": 99}
    rows = {
        name: rates(study, f"level {name}", partial(one_seed, build, sizes), n_runs)
        for name, build in builders.items()
    }
    return pd.DataFrame(rows).T.reindex(columns=list(figures.COLORS)[:5]).reset_index(names=heading)


def level(study):
    study.table("level", level_table(study, designs.NULLS, "Null", 1000))
    study.table("plateau", level_table(study, designs.PLATEAUS, "reference", 200))


def over_effects(study, names, sizes, n_runs):
    cells = {}
    for name in names:
        build, _, effects = designs.ALTERNATIVES[name]
        for effect in effects[-1:] if study.quick else effects:
            run = partial(two_seeds, partial(build, effect=effect), sizes)
            cells[name, effect] = rates(study, f"power {name} {effect}", run, n_runs)
    return pd.DataFrame(cells).T.rename_axis(["Design", "effect"])


def power(study):
    sizes = QUICK_SIZES if study.quick else {"n_splits": 50, "n_subsamples": 199}
    table = over_effects(study, designs.ALTERNATIVES, sizes, 60)
    curves = table["power"][list(figures.COLORS)]
    study.figure("guo_shah_power", figures.power_curves(curves, designs.ALTERNATIVES, ALPHA))
    study.table("power", curves.groupby("Design", sort=False).mean().reset_index())
    study.table("replicability", replicability(table))


def replicability(table):
    disagreement = table["disagreement"].groupby("Design", sort=False).mean()
    disagreement["mean / one split"] = disagreement["mean"] / disagreement["one split"]
    return disagreement[["one split", "mean", "adaptive", "mean / one split"]].reset_index()


def at_default_sizes(names, n_runs, table_name, study):
    """The designs whose verdicts vary most with the seed, again with the default B."""
    table = over_effects(study, names, QUICK_SIZES if study.quick else {}, n_runs)
    study.table(table_name, replicability(table))


def single_split(study):
    def on_balls(separation, rng):
        return rts.Unimodality()(datasets.two_balls(separation=separation, rng=rng), rng) <= ALPHA

    def on_median(bend, rng):
        return rts.GoodnessOfFit(0.5)(datasets.bent_regression(bend=bend, rng=rng), rng) >= 1.645

    rows = []
    for name, rejects, effects in [
        ("Two balls", on_balls, (1.25, 1.5)),
        ("Median regression", on_median, (2, 4)),
    ]:
        for effect in effects:
            outcomes = study.repeat(f"one split {name} {effect}", partial(rejects, effect), 1000)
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


PARTS = {part.__name__: part for part in (null, ranks, level, single_split, power)}
PARTS["default_trial"] = partial(
    at_default_sizes, ["NoDirectEffect, mean", "NoDirectEffect, spread"], 60, "default trial"
)
PARTS["default_balls"] = partial(at_default_sizes, ["Unimodality, balls"], 30, "default balls")


def main(argv=None):
    study = Study("guo_shah", argv, parts=list(PARTS))
    for name in study.parts:
        PARTS[name](study)


if __name__ == "__main__":
    main()
