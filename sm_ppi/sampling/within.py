"""Predictions and features under absorbed effects, where only their variation within counts."""

from dataclasses import replace

import numpy as np

from sm_ppi.numerics.demean import demeaned
from sm_ppi.sampling.predictors import Inputs
from sm_ppi.sampling.sample import Sample

_ROUNDING = 1e-6  # of a column's range; demeaning is iterative


def within_groups(sample: Sample) -> Sample:
    """Every column less its group effects, which become features (Mundlak's device)."""
    found = sample.predictors
    if found is None or found.stored is None or not sample.absorbed:
        return sample
    keep, n_labeled = np.flatnonzero(sample.unlabeled.keep), sample.about.n_labeled
    parts = found.labeled, found.stored[keep]
    factors = [np.concatenate([labeled, stored[keep]]) for labeled, stored in sample.absorbed]
    weights = np.concatenate([sample.gold.masses, sample.unlabeled.rows.masses[keep]])
    raw, effects = np.vstack([part.controls for part in parts]), []

    def split(columns: np.ndarray) -> np.ndarray:
        if not columns.shape[1]:
            return columns
        within, least = demeaned(columns, factors, weights), _ROUNDING * np.ptp(columns, axis=0)
        least[least == 0] = np.inf
        effects.append((effect := columns - within)[:, np.ptp(effect, axis=0) > least])
        return within * (np.ptp(within, axis=0) > least)

    controls = split(raw)
    features, flags = found.feature_cleaner(np.vstack([part.features for part in parts]), raw)
    others, predictions = [split(features), flags], {}
    for code, cleaners in found.cleaners.items():
        columns = [
            split(cleaner(np.vstack([part.versions(code, at) for part in parts]), raw)[0])
            for at, cleaner in enumerate(cleaners)
        ]
        by_name = np.stack(columns, axis=2).transpose(1, 0, 2)
        by_name = by_name[..., 0] if len(columns) == 1 else by_name
        predictions[code] = dict(zip(found.labeled.predictions[code], by_name, strict=True))
    every = Inputs(controls, predictions, np.hstack([*others, *effects]))
    place = np.zeros(len(found.stored), np.intp)  # rows that are not kept are never read
    place[keep] = n_labeled + np.arange(len(keep))
    stored = every[place]
    within = replace(
        found,
        labeled=replace(every[:n_labeled], design=found.labeled.design),
        glimpse=replace(stored[sample.origin.glimpsed], design=found.glimpse.design),
        stored=replace(stored, design=found.stored.design),
    )
    return replace(sample, predictors=within)
