"""The results of DML."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from sm_ppi.dml.estimation import Estimation
from sm_ppi.results.coefficients import CoefficientResults, CoefficientWrapper

if TYPE_CHECKING:
    from sm_ppi.dml.model import DML

TITLES = {"partial": "partially linear model", "aipw": "average treatment effect (AIPW)"}


class DMLResults(CoefficientResults):
    """statsmodels results for one effect. Tests and intervals all use ``bse`` and the normal law.

    Attributes
    ----------
    bse_uncorrected : array
        The usual DML standard error.
    fold_correlation : float
        The estimated correlation between two folds' estimates; NaN without calibration.
    split_sd : float
        The standard deviation of the estimate from seed to seed; NaN with one repeat.
    seed : int
        Pass it as ``rng`` to repeat the fit.
    repeat_estimates, repeat_bse : array
        Each cross-fit's estimate and usual standard error.
    folds : array
        Each row's fold, repeats x rows. The rows are those that ``model.kept`` marks.
    predictions : dict of arrays
        The out-of-fold predictions, each repeats x rows. Propensities are not yet clipped.
    calibration : Calibration or None
        The subsamples' fold estimates, and the ``inflation`` of the variance that they imply.

    Examples
    --------
    >>> from sm_ppi import DML, datasets
    >>> model = DML.from_formula("y ~ d", datasets.curved_confounding(rng=0), "x1 + x2")
    >>> results = model.fit(n_repeats=3, n_subsamples=20, rng=0)
    >>> results.folds.shape, results.calibration.fold_estimates.shape
    ((3, 500), (20, 5))
    """

    warning: str | None = None
    # Set under score="aipw" only.
    propensity_bounds: tuple[float, float] | None = None
    clipped_share = 0.0

    def __init__(self, model: "DML", estimation: Estimation, n_folds: int, seed: int) -> None:
        calibration = estimation.calibration
        nobs = len(model.endog)
        super().__init__(
            model,
            np.array([estimation.estimates.mean()]),
            np.sqrt([[estimation.variance]]),
            nobs=nobs,
            df_resid=nobs - 1,
            use_t=False,
            cov_type="uncorrected" if calibration is None else "rts",
        )
        self.title = f"Double machine learning: {TITLES[model.score_name]}"
        self.n_folds, self.n_repeats, self.seed = n_folds, len(estimation.estimates), seed
        self.n_dropped = len(model.kept) - nobs
        self.bse_uncorrected = np.sqrt([estimation.usual_variance])
        self.split_sd = float(np.sqrt(estimation.split_variance / self.n_repeats))
        self.repeat_estimates, self.repeat_bse = estimation.estimates, np.sqrt(estimation.variances)
        self.folds, self.predictions = estimation.folds, estimation.predictions
        self.calibration = calibration
        self.fold_correlation = np.nan if calibration is None else calibration.fold_correlation

    def _facts(self) -> dict[str, Any]:
        subsamples = "none"
        if self.calibration is not None:
            subsamples = f"{len(self.calibration.bse)} x {self.calibration.subsample_size:,} rows"
        return super()._facts() | {
            "No. Observations": self.nobs,
            "Controls": len(self.model.control_names),
            "Outcome learner": self.model.learner_names["outcome"],
            "Treatment learner": self.model.learner_names["treatment"],
            "Folds x repeats": f"{self.n_folds} x {self.n_repeats}",
            "Subsamples": subsamples,
            "Uncorrected SE": self.bse_uncorrected[0],
            "Fold correlation": _or_unknown(round(self.fold_correlation, 3) or 0.0),
            "SD from splitting": _or_unknown(self.split_sd),
            "Seed": str(self.seed),
        }

    def _notes(self) -> list[str]:
        notes = []
        if self.calibration is None:
            notes.append("The standard error ignores the correlation between folds.")
        if self.n_dropped:
            notes.append(f"Rows dropped for missing values: {self.n_dropped:,}.")
        if self.clipped_share and self.propensity_bounds:
            low, high = self.propensity_bounds
            notes.append(
                f"Propensities clipped to [{low:.3g}, {high:.4g}]: {self.clipped_share:.1%}."
            )
        if self.warning:
            notes.append(f"Warning: {self.warning}")
        return notes

    def _glance(self) -> dict[str, Any]:
        return super()._glance() | {
            "n.folds": self.n_folds,
            "n.repeats": self.n_repeats,
            "std.error.uncorrected": self.bse_uncorrected[0],
            "fold.correlation": self.fold_correlation,
            "split.sd": self.split_sd,
            "seed": self.seed,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Learners are left out, since pickle refuses those that hold a lambda."""
        return vars(self) | {"model": self.model._without("_score")}

    def _without_data(self) -> "DMLResults":
        bare = copy.copy(self)
        bare.model = bare.model._without("endog", "treatment", "exog", "controls", "kept")
        bare.__dict__.update(folds=None, predictions=None)
        return bare


class DMLResultsWrapper(CoefficientWrapper):
    _wrap_attrs = CoefficientWrapper._wrap_attrs | {"bse_uncorrected": "columns"}


def _or_unknown(value: float) -> float | str:
    return "not estimated" if np.isnan(value) else value
