"""Whole-number outcomes made continuous for a regression quantile (Machado and Santos Silva)."""

from dataclasses import replace

import numpy as np

from sm_ppi.equations.quantile import Quantile
from sm_ppi.numerics.linalg import constant_columns
from sm_ppi.sampling.design import design_of
from sm_ppi.sampling.sample import Sample

GOLDEN = 0.6180339887498949  # its multiples' fractions are as even as any can be


def tied_step(equation: Quantile, sample: Sample) -> float:
    """The spacing of the outcomes, if they lie on a grid and the fit passes through ties."""
    gold, values = design_of(sample).gold, np.unique(sample.gold.endog)
    if not 2 < len(values) < len(gold) or constant_columns(gold.exog).all():
        return 0.0
    gaps = np.diff(values)
    step = float(gaps.min())
    is_grid = np.abs(gaps / step - np.round(gaps / step)).max() < 1e-4
    return step if is_grid and equation.count_ties(gold, sample.about) > 0 else 0.0


def spread(sample: Sample, step: float) -> Sample:
    """Add offsets that are even within each value and cell, and need no seed."""
    if not step:
        return sample
    gold, offsets = sample.gold, np.empty(len(sample.gold))
    order = np.lexsort((gold.masses, sample.proxy.endog, *gold.exog.T, gold.endog))
    offsets[order] = step * ((np.arange(len(gold)) + 0.5) * GOLDEN % 1 - 0.5)
    return replace(sample, gold=replace(gold, endog=gold.endog + offsets))
