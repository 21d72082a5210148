"""The default learner's features: a line and a curve for each control, and products of two."""

import numpy as np
from scipy import special

from sm_ppi.numerics.cosines import cosine_series
from sm_ppi.numerics.rows import block_slices

MOST_CURVES = 20
FEWEST_WAVES, MOST_WAVES = 4, 14
COARSE_WAVES = 3
RANK_KNOTS = 33
ROWS_PER_FREE_LINE = 4
MOST_PRODUCTS = 30
CHANCE_OF_A_FALSE_PRODUCT = 0.05


class AdditiveBasis:
    """Standardized controls, then cosine waves in each control that takes three values or more.

    Wave j is scaled by 1 / j^2, so a ridge penalty on the waves is a spline's on the curvature.
    Features in one of the ``groups`` share a penalty, and ``coarse`` ones may enter products.
    """

    def __init__(self, controls: np.ndarray, target: np.ndarray) -> None:
        ordered = np.sort(controls, axis=0)
        n_values = 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
        self.varying = np.flatnonzero(n_values > 1)
        ordered = ordered[:, self.varying]
        self.center, self.scale = ordered.mean(axis=0), ordered.std(axis=0)

        self.curved = np.flatnonzero(n_values[self.varying] > 2)
        quarter = len(ordered) // 4
        marks = (ordered[[0, quarter, -1 - quarter, -1]] - self.center) / self.scale
        self.low, self.high = np.arcsinh(marks[[0, -1]])
        # Where tails make the standard deviation exceed the interquartile range, as with incomes,
        # most rows would share a sliver of each wave. Such a control is placed by its ranks.
        self.rank_maps = {
            column: _rank_map((ordered[:, column] - self.center[column]) / self.scale[column])
            for column in self.curved[(marks[2] - marks[1])[self.curved] < 1]
        }
        if len(self.curved) > MOST_CURVES:
            self.curved = self.curved[self._most_related(controls, target)]
        n_waves = min(max(round(1.3 * len(controls) ** (1 / 3)), FEWEST_WAVES), MOST_WAVES)
        self.frequencies = np.arange(1, n_waves + 1)

        n_lines, n_curves = len(self.varying), len(self.curved)
        lines = np.arange(n_lines)
        # A penalty for each line finds the few that matter, but overfits when rows are scarce.
        line_groups = lines if len(controls) >= ROWS_PER_FREE_LINE * n_lines else lines * 0
        curve_groups = line_groups.max(initial=0) + 1 + np.arange(n_curves).repeat(n_waves)
        self.groups = np.concatenate([line_groups, curve_groups])
        waves = n_lines + np.arange(n_curves * n_waves).reshape(n_curves, n_waves)
        self.coarse = np.concatenate([lines, waves[:, 1:COARSE_WAVES].ravel()])

    def expand(self, controls: np.ndarray) -> np.ndarray:
        features = np.empty((len(controls), len(self.groups)))
        for rows in block_slices(features.shape):
            lines = self._lines(controls[rows])
            waves = self._waves(lines, len(self.frequencies)) / self.frequencies**2
            features[rows] = np.concatenate([lines, waves.reshape(len(lines), -1)], axis=1)
        return features

    def _lines(self, controls: np.ndarray) -> np.ndarray:
        return (controls[:, self.varying] - self.center) / self.scale

    def _waves(self, lines: np.ndarray, count: int) -> np.ndarray:
        low, high = self.low[self.curved], self.high[self.curved]
        # arcsinh draws in long tails, which would otherwise take up most of each wave.
        position = ((np.arcsinh(lines[:, self.curved]) - low) / (high - low)).clip(0, 1)
        for at, column in enumerate(self.curved):
            if column in self.rank_maps:
                position[:, at] = np.interp(lines[:, column], *self.rank_maps[column])
        # Cosines are flat at 0 and pi, so the data keeps clear of both.
        return cosine_series(np.cos(np.pi * (0.1 + 0.8 * position)), count)

    def _most_related(self, controls: np.ndarray, target: np.ndarray) -> np.ndarray:
        waves = self._waves(self._lines(controls), COARSE_WAVES)
        covariances = np.tensordot(target - target.mean(), waves, axes=1)
        return np.argsort(-(covariances**2).sum(axis=1), kind="stable")[:MOST_CURVES]


def _rank_map(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantiles at evenly spaced normal scores, and their positions in [0, 1]."""
    positions = np.linspace(0, 1, RANK_KNOTS)
    levels = special.ndtr(special.ndtri(0.5 / len(ordered)) * (1 - 2 * positions))
    knots, tie = np.unique(ordered[(levels * len(ordered)).astype(int)], return_inverse=True)
    return knots, np.bincount(tie, positions) / np.bincount(tie)


def strongest_products(
    features: np.ndarray, candidates: np.ndarray, residual: np.ndarray
) -> np.ndarray:
    """Pairs of centered features whose product explains more of ``residual`` than chance would."""
    factors = features[:, candidates]
    weighted = factors * residual[:, None]
    evidence = (weighted.T @ factors) ** 2
    chance = (weighted**2).T @ factors**2
    n_pairs = max(len(candidates) * (len(candidates) + 1) / 2, 1)
    threshold = special.ndtri(CHANCE_OF_A_FALSE_PRODUCT / 2 / n_pairs) ** 2
    first, second = np.nonzero(evidence > threshold * chance)
    first, second = first[first <= second], second[first <= second]
    strongest = np.argsort(-evidence[first, second] / chance[first, second])[:MOST_PRODUCTS]
    return candidates[np.column_stack([first, second])[strongest]]
