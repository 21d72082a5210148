"""The figures of the Guo and Shah study."""

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

COLORS = {
    "mean": "#0072B2",
    "adaptive": "#D55E00",
    "mean and min": "#009E73",
    "one split": "#000000",
    "twice the mean": "#CC79A7",
    "IPW": "#E69F00",
}


def power_curves(curves, alternatives, alpha):
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots(1, len(alternatives), sharey=True, squeeze=False)
    for ax, (name, (_, effect, _)) in zip(axes.flat, alternatives.items(), strict=True):
        for method, curve in curves.loc[name].items():
            ax.plot(curve, marker="o", markersize=4, color=COLORS[method], label=method)
        ax.axhline(alpha, color="0.5", linestyle=":", label=f"level {alpha}")
        ax.set(title=name, xlabel=effect, ylim=(-0.03, 1.03))
    axes[0, 0].set_ylabel("share of runs that reject")
    figure.legend(*axes[-1, -1].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure


def averaged_null(means, estimate):
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    ax = figure.subplots()
    grid = np.linspace(-2.5, 3.5, 61)
    ax.hist(means, grid, density=True, color="0.8", label="true null, simulated")
    label = "estimated from one data set"
    ax.hist(
        estimate, grid, density=True, histtype="step", color=COLORS["mean"], lw=1.5, label=label
    )
    normal = stats.norm.pdf(grid, means.mean(), means.std())
    ax.plot(grid, normal, color="0.3", linestyle="--", label="normal, same mean and variance")
    ax.set(xlabel="mean of 200 single-split z-scores", ylabel="density")
    ax.legend()
    return figure


def before_and_after(fits):
    figure = Figure(figsize=(6.5, 6), layout="constrained")
    axes = figure.subplots(2, 2, sharex=True, sharey=True)
    for row, (name, results) in zip(axes, fits.items(), strict=True):
        stages = {
            "raw": results.subsample_statistics,
            "transformed": results.transformed_statistics,
        }
        for ax, (stage, pairs) in zip(row, stages.items(), strict=True):
            ax.axhline(0, color="0.8")
            ax.axvline(0, color="0.8")
            ax.plot(*pairs.T, ".", markersize=3, color="0.35")
            ax.set_title(f"{name}, {stage}")
    figure.supxlabel("z-score of the first split")
    figure.supylabel("z-score of the second split")
    return figure
