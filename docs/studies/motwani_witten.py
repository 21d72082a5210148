"""Figures 1 to 6 of Motwani and Witten (2024), with the tuned estimator as a seventh method."""

from functools import partial
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import norm

from docs.studies.common import FOLDER, Study
from sm_ppi import PPIOLS, WangOLS, datasets
from sm_ppi.results.plots import METHOD_COLORS

AUTHORS = FOLDER.parents[1] / "tests" / "reference" / "motwani_witten_results.csv"
N_RUNS = 1000
SIZES = [(n, 10 * n) for n in (100, 200, 400, 800, 1600)]
FIXED_MODELS = ["model 1", "model 2", "model 3", "oracle"]
METHODS = ["naive", "wang", "wang parametric", "wang nonparametric", "labeled", "ppi", "tuned"]
CELL = ["model", "beta", "n_labeled", "n_unlabeled"]
CRITICAL = 1.96
NOMINAL = {"color": "black", "linestyle": "--", "linewidth": 0.8}


def run(model, beta, n_labeled, n_unlabeled, predictor, rng):
    """Each method's estimate of the slope, its SE and, for Wang's, the consistency p-value."""
    data = datasets.motwani_witten(n_labeled, n_unlabeled, beta=beta, predictor=predictor, rng=rng)
    inputs = data["y"].to_numpy(), np.vander(data["x1"], 2), data["y_hat"].to_numpy()
    ppi, wang = PPIOLS(*inputs, label_prob="equal"), WangOLS(*inputs, label_prob="equal")
    analytic = wang.fit("analytic_code")
    bootstrap = wang.fit("parametric", n_boot=10 if model == "retrained" else 100, rng=rng)
    fits = {
        "naive": ppi.fit("naive", cov_type="nonrobust"),
        "wang": analytic,
        "wang parametric": bootstrap,
        "labeled": ppi.fit("labeled", cov_type="nonrobust"),
        "ppi": ppi.fit("ppi", cov_type="HC0"),
        "tuned": ppi.fit(),
    }
    rows = {method: [fit.params[0], fit.bse[0], np.nan] for method, fit in fits.items()}
    rows["wang parametric"][2] = bootstrap.consistency_test().pvalue
    # As in the paper, the two bootstraps share their resamples.
    se = bootstrap.bootstrap.nonparametric_se[0]
    rows["wang nonparametric"] = [bootstrap.params[0], se, np.nan]
    return [rows[method] for method in METHODS]


def simulate(study):
    """One row for each run and method."""
    designs = [*product(FIXED_MODELS, SIZES), *product(["retrained"], [(300, 300), *SIZES])]
    cells = []
    for (model, sizes), beta in product(designs, (0, 1)):
        predictor = model
        if model.startswith("model"):
            predictor = datasets.motwani_witten_predictor(beta=beta, rng=int(model[-1]))
        cell = dict(zip(CELL, (model, beta, *sizes), strict=True))
        label = f"{model}, slope {beta}, {sizes[0]} labels"
        runs = study.repeat(label, partial(run, *cell.values(), predictor), N_RUNS, quick_runs=2)
        table = pd.DataFrame(np.concatenate(runs), columns=["estimate", "se", "consistency"])
        cells.append(table.assign(method=METHODS * len(runs), **cell))
    results = pd.concat(cells, ignore_index=True)
    results["z"] = (results.estimate - results.beta) / results.se
    return results.assign(coverage=results.z.abs() <= CRITICAL)


def beside_the_authors(results):
    """Our coverage and theirs in each cell that does not depend on their training draws."""
    authors = pd.read_csv(AUTHORS).rename(columns={"beta1": "beta", "coverage": "authors"})
    authors["model"] = authors.model.fillna("retrained")
    authors["method"] = authors.method.replace("wang_analytic", "wang").str.replace("_", " ")
    ours = results.groupby([*CELL, "method"], sort=False).coverage.agg(["mean", "size"])
    both = ours.reset_index().merge(authors)
    pooled = (both["mean"] * both["size"] + both.authors * N_RUNS) / (both["size"] + N_RUNS)
    error = np.sqrt(pooled * (1 - pooled) * (1 / both["size"] + 1 / N_RUNS))
    return both.assign(z=(both["mean"] - both.authors) / error)


def write_tables(study, results):
    both = beside_the_authors(results)
    agreement = both.groupby("model", sort=False).z.agg(
        **{
            "cells": "size",
            "beyond 2 SE": lambda z: (z.abs() > 2).sum(),
            "beyond 3 SE": lambda z: (z.abs() > 3).sum(),
            "root mean square, in SE": lambda z: np.sqrt(np.mean(z**2)),
        }
    )
    study.table("agreement", agreement.reset_index())

    text = both["mean"].map("{:.3f}".format) + both.authors.map(" ({:.3f})".format)
    cells = both.assign(text=text).pivot(index=CELL, columns="method", values="text")
    cells["tuned"] = results[results.method == "tuned"].groupby(CELL).coverage.mean()
    names = {"beta": "slope", "n_labeled": "labeled", "n_unlabeled": "unlabeled"}
    study.table("coverage", cells[METHODS].reset_index().rename(columns=names))

    valid = results[results.method.isin(["labeled", "ppi", "tuned"])]
    per_cell = valid.groupby([*CELL, "method"])[["coverage", "se"]].mean().unstack()
    ratios = per_cell.se.div(per_cell.se["labeled"], axis=0)
    summary = {
        "mean coverage": per_cell.coverage.mean(),
        "lowest cell": per_cell.coverage.min(),
        "relative SE, trained models": ratios.drop("oracle").mean(),
        "relative SE, oracle": ratios.loc["oracle"].mean(),
    }
    study.table("valid methods", pd.DataFrame(summary).reset_index())

    tested = results.dropna(subset="consistency").query("n_unlabeled > n_labeled")
    rejects = (tested.consistency < 0.05).groupby([tested.model, tested.n_labeled]).mean()
    study.table("consistency", rejects.unstack().add_suffix(" labels").reset_index())


def draw_statistics(axes, results):
    for shift, method in zip(np.linspace(-0.33, 0.33, len(METHODS)), METHODS, strict=True):
        by_size = results[results.method == method].groupby("n_labeled").z
        at, color = np.arange(len(SIZES)) + shift, METHOD_COLORS[method]
        axes.vlines(at, by_size.quantile(0.025), by_size.quantile(0.975), color, linewidth=1.2)
        axes.vlines(at, by_size.quantile(0.25), by_size.quantile(0.75), color, linewidth=4.5)
    for limit in (-CRITICAL, CRITICAL):
        axes.axhline(limit, **NOMINAL)
    axes.set_xticks(range(len(SIZES)), [n for n, _ in SIZES])


def draw_pvalues(axes, results):
    for method, z in results.groupby("method").z:
        pvalues = np.sort(2 * norm.sf(z.abs()))
        axes.plot((np.arange(len(z)) + 0.5) / len(z), pvalues, color=METHOD_COLORS[method])
    axes.plot([0, 1], [0, 1], **NOMINAL)
    axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])


def draw_coverage(axes, results):
    for method, rows in results.groupby("method"):
        coverage = rows.groupby("n_labeled").coverage.mean().to_numpy()
        axes.plot(coverage, marker="o", markersize=3, color=METHOD_COLORS[method])
    axes.axhline(0.95, **NOMINAL)
    axes.set_xticks(range(len(SIZES)), [n for n, _ in SIZES])
    axes.set_ylim(-0.03, 1.03)


LABELS = {
    draw_statistics: ("Labeled rows (ten unlabeled rows for each)", "(estimate - truth) / SE"),
    draw_pvalues: ("Uniform quantile", "p-value quantile"),
    draw_coverage: ("Labeled rows (ten unlabeled rows for each)", "Coverage of 95% intervals"),
}


def panels(draw, results, title, shape, size):
    """A grid with a panel for each value of ``title``, a format string over the cell."""
    figure, grid = plt.subplots(*shape, figsize=size, sharex=True, layout="constrained")
    cells = results[CELL].drop_duplicates()
    cells["title"] = [title.format(**cell) for cell in cells.to_dict("records")]
    groups = results.merge(cells).groupby("title", sort=False)
    for axes, (name, rows) in zip(np.ravel(grid), groups, strict=True):
        draw(axes, rows)
        axes.set_title(name, fontsize=10)
    figure.supxlabel(LABELS[draw][0], fontsize=11)
    figure.supylabel(LABELS[draw][1], fontsize=11)
    lines = [plt.Line2D([], [], color=METHOD_COLORS[method], linewidth=3) for method in METHODS]
    figure.legend(lines, METHODS, loc="outside upper center", ncols=4, frameon=False)
    return figure


def write_figures(study, results):
    null, alternative = (results.query(f"model != 'retrained' and beta == {b}") for b in (0, 1))
    retrained = results[results.model == "retrained"]
    growing = retrained.query("beta == 1 and n_unlabeled > n_labeled")
    sizes = "{n_labeled} labeled, {n_unlabeled} unlabeled"
    figures = [
        (draw_statistics, null, "{model}", (2, 2), (10, 6.5)),
        (draw_statistics, alternative, "{model}", (2, 2), (10, 6.5)),
        (draw_pvalues, retrained[retrained.beta == 0], sizes, (2, 3), (8.5, 6)),
        (draw_coverage, growing, "{model}", (1, 1), (7, 4.5)),
        (draw_pvalues, null, "{model}, {n_labeled} labeled", (4, 5), (10.5, 8.5)),
        (draw_coverage, alternative, "{model}", (1, 4), (10.5, 3.8)),
    ]
    for number, arguments in enumerate(figures, start=1):
        figure = panels(*arguments)
        study.figure(f"motwani_witten_{number}", figure)
        plt.close(figure)


def main(argv=None):
    study = Study("motwani_witten", argv)
    results = simulate(study)
    write_tables(study, results)
    write_figures(study, results)
    return results


if __name__ == "__main__":
    main()
