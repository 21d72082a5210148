"""Hunt for what a linear model missed on one half, and test it on the other."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sm_ppi.rts.source import Source, canonical_order
from sm_ppi.rts.statistics.base import Evaluator, Statistic, settled_size
from sm_ppi.rts.statistics.learners import CosineSmoother, Hunter, ScikitHunter
from sm_ppi.rts.statistics.losses import CheckLoss, Loss, RobustLoss, SquaredLoss, unit_residuals
from sm_ppi.rts.statistics.regression import leverages, orthonormal_basis, residuals
from sm_ppi.rts.statistics.splits import random_split, ratio

MAX_COEFFICIENTS = 300
SPARE_ROWS = 5
# Below this share of its size, what is left of a prediction is rounding error.
NOTHING_LEFT = 1e-6


@dataclass(frozen=True)
class GoodnessOfFit(Statistic):
    """Test that a linear model is right for the mean, a quantile or a loss. Gives z-scores.

    ``loss`` is a statsmodels robust norm, or a function that returns the loss of each residual;
    it sees residuals in units of their robust standard deviation. ``learner`` is a scikit-learn
    regressor or classifier, in place of the fast default. Without a formula, the first column is
    the outcome and the model has an intercept.

    >>> from sm_ppi import RTSTest, rts
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> model = RTSTest.from_formula("y ~ x", {"x": x, "y": x**2 + noise}, rts.GoodnessOfFit(0.75))
    >>> model.fit(n_subsamples=99, rng=1).pvalue
    0.01
    """

    quantile: float | None = None
    loss: Any = None
    learner: Any = None
    null = "normal"

    def __post_init__(self) -> None:
        self._loss()
        is_estimator = all(hasattr(self.learner, name) for name in ("fit", "predict", "get_params"))
        if self.learner is not None and (isinstance(self.learner, type) or not is_estimator):
            raise ValueError(
                "learner must be a scikit-learn estimator, such as RandomForestRegressor(); "
                f"got {self.learner!r}."
            )

    def _loss(self) -> Loss:
        if self.quantile is None:
            return SquaredLoss() if self.loss is None else RobustLoss.of(self.loss)
        if self.loss is not None:
            raise ValueError("a quantile has a loss of its own. Give quantile or loss, not both.")
        if not (isinstance(self.quantile, Real) and 0 < self.quantile < 1):
            raise ValueError(f"quantile must lie strictly between 0 and 1; got {self.quantile!r}.")
        return CheckLoss(float(self.quantile))

    def bind(self, source: Source) -> Evaluator:
        endog, exog, n_dropped = _regression(source)
        order = canonical_order(np.column_stack([endog, exog]))
        endog, exog = endog[order], exog[order]
        basis, loss = orthonormal_basis(exog), self._loss()
        nobs, rank = basis.shape
        _refuse_saturated(exog, rank)
        covariates = exog[:, np.ptp(exog, axis=0) > 0]
        hunter: Hunter = (
            CosineSmoother(covariates)
            if self.learner is None
            else ScikitHunter(covariates, self.learner)
        )
        # Each half must fit the model and, for a quantile, have rows on its thinner side.
        tail = 0.5 if self.quantile is None else min(self.quantile, 1 - self.quantile)
        return Evaluator(
            _ScoreTest(basis, unit_residuals(basis, endog, loss), loss, hunter).z_scores,
            nobs,
            n_dropped,
            max(settled_size(nobs), 6 * rank, round(2 * rank / tail)),
            min_size=max(2 * (rank + SPARE_ROWS), round(4 / tail)),
            why_min_size=f" to fit {rank} coefficients by {loss.name} on each half (fewer "
            "covariates or levels, or a quantile nearer 0.5, would need fewer)",
            width=3 * exog.shape[1] + 10,
            if_undefined="The learner predicted nothing outside the model: make it more flexible "
            "(a linear one cannot work), or raise subsample_size.",
            notes=(f"The model has {rank} coefficients and is fitted by {loss.name}.",),
        )


def _regression(source: Source) -> tuple[np.ndarray, np.ndarray, int]:
    if source.formula is None:
        frame, n_dropped = source.columns()
        exog = frame.to_numpy(copy=True)
        endog, exog[:, 0] = exog[:, 0].copy(), 1
    else:
        design = source.design()
        if design.endog is None:
            raise ValueError(f"GoodnessOfFit needs an outcome: write 'y ~ {source.formula}'.")
        endog, exog, n_dropped = design.endog, design.exog, design.n_dropped
    if not np.ptp(exog, axis=0).any():
        raise ValueError("GoodnessOfFit needs an outcome and at least one covariate that varies.")
    if exog.shape[1] > MAX_COEFFICIENTS:
        raise ValueError(
            f"the model has {exog.shape[1]:,} coefficients, past the limit of {MAX_COEFFICIENTS}. "
            "Drop covariates or merge the levels of a factor."
        )
    return endog, exog, n_dropped


def _refuse_saturated(exog: np.ndarray, rank: int) -> None:
    patterns = set()
    for row in exog:
        patterns.add(tuple(row))
        if len(patterns) > rank:
            return
    raise ValueError(
        f"the model has a coefficient for each of its {rank} distinct rows of covariates, so it "
        "cannot lack fit. Use more rows or fewer covariates, or add a continuous one."
    )


@dataclass(frozen=True)
class _ScoreTest:
    basis: np.ndarray
    endog: np.ndarray
    loss: Loss
    hunter: Hunter

    def z_scores(self, rows: np.ndarray, n_splits: int, rng: np.random.Generator) -> np.ndarray:
        train, test = random_split(len(rows), n_splits, rng)
        basis, endog = self.basis[rows], self.endog[rows]
        _, seen_gradient = self.loss.fit(basis[train], endog[train])
        prediction = self.hunter(rows, train, seen_gradient, test, rng)

        exog = basis[test]
        resid, gradient = self.loss.fit(exog, endog[test])
        # With these weights, the error in the fitted coefficients leaves the score unmoved.
        new = residuals(exog, prediction, self.loss.curvature(resid))
        scores = new * gradient
        variance = np.sum(scores**2 / np.maximum(1 - leverages(exog), NOTHING_LEFT), axis=1)
        is_new = np.abs(new).max(axis=1) > NOTHING_LEFT * np.abs(prediction).max(axis=1)
        return np.where(is_new, ratio(scores.sum(axis=1), np.sqrt(variance)), np.nan)
