"""The DML model."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

from sm_ppi.dml import inputs
from sm_ppi.dml.checks import as_zero_one, check_enough_rows, check_variables
from sm_ppi.dml.estimation import Problem, estimate
from sm_ppi.dml.overlap import clipped_share, leverage_warning, overlap_warning
from sm_ppi.dml.results import DMLResults, DMLResultsWrapper
from sm_ppi.dml.roles import learners_by_role
from sm_ppi.dml.sample import Sample
from sm_ppi.dml.scores import DoublyRobust, PartiallyLinear, Score, propensity_bounds
from sm_ppi.formula.names import Labels, NamedModel
from sm_ppi.learning.features import Features
from sm_ppi.learning.learners import prepare_learner
from sm_ppi.learning.subsampling import Seed, checked_count, resolve_seed
from sm_ppi.tables.scope import caller_namespace

DEFAULT_N_SUBSAMPLES = 100
LEAST_N_SUBSAMPLES = 10


class DML(NamedModel):
    """The effect of a treatment, adjusted for controls by double machine learning.

    Parameters
    ----------
    endog, treatment : array_like
        One value a row. Rows with a missing value here or in ``controls`` are dropped.
    controls : array_like
        Numeric confounders, one column each.
    learner : estimator, pair or dict, optional
        Anything with ``fit`` and ``predict``; or one for each role, as ``(outcome, treatment)``
        or ``{"outcome": ..., "treatment": ...}``. None stands for a penalized spline model.
    score : {"partial", "aipw"}
        The partially linear model, or the doubly robust average effect of a binary treatment.

    Examples
    --------
    >>> from sm_ppi import DML, datasets
    >>> data = datasets.curved_confounding(500, effect=1, rng=0)
    >>> model = DML(data["y"], data["d"], data[["x1", "x2"]])
    >>> model.fit(n_repeats=5, n_subsamples=20, rng=0).params.round(1)
    d    1.0
    dtype: float64
    """

    def __init__(
        self, endog: Any, treatment: Any, controls: Any, learner: Any = None, score: str = "partial"
    ) -> None:
        self._set_up(inputs.from_arrays(endog, treatment, controls), learner, score)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        controls: str | Sequence[str],
        learner: Any = None,
        score: str = "partial",
    ) -> "DML":
        """Build the model from ``"outcome ~ treatment"`` and the controls' terms or column names.

        >>> from sm_ppi import DML, datasets
        >>> data = datasets.binary_treatment(500, rng=0)
        >>> DML.from_formula("y ~ d", data, controls="x1 + C(x2 > 0)", score="aipw").control_names
        ['C(x2 > 0)[T.True]', 'x1']
        """
        model = cls.__new__(cls)
        model._set_up(
            inputs.from_formula(formula, data, controls, caller_namespace()), learner, score
        )
        model.formula = formula
        return model

    def _set_up(self, variables: inputs.Variables, learner: Any, score: str) -> None:
        if score not in ("partial", "aipw"):
            raise ValueError(f"score must be 'partial' or 'aipw'; got {score!r}.")
        given = learners_by_role(learner)
        check_variables(variables)
        outcome_name, treatment_name = variables.outcome_name, variables.treatment_name
        super().__init__(Labels(outcome_name, [treatment_name], variables.is_pandas))
        self.endog, self.treatment = variables.outcome, variables.treatment
        if score == "aipw":
            self.treatment = as_zero_one(self.treatment, treatment_name)
        self.exog = self.treatment[:, None]
        self.controls = variables.controls.copy(order="C")  # folds are gathered row by row
        self.control_names, self.kept = variables.control_names, variables.kept

        learners = (
            prepare_learner(
                "outcome", given["outcome"], Features(self.controls), self.endog, outcome_name
            ),
            prepare_learner(
                "treatment",
                given["treatment"],
                Features(self.controls),
                self.treatment,
                treatment_name,
            ),
        )
        self.score_name = score
        self.learner_names = {
            each.role: "stack" if len(each.names) > 1 else each.names[0] for each in learners
        }
        self._score: Score | None = (
            DoublyRobust(*learners, propensity_bounds(self.treatment))
            if score == "aipw"
            else PartiallyLinear(*learners)
        )

    def fit(
        self,
        *,
        n_folds: int = 5,
        n_repeats: int = 30,
        calibration: str | None = "rts",
        n_subsamples: int | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> DMLResultsWrapper:
        """Average the estimates of ``n_repeats`` cross-fits, and calibrate the standard error.

        Parameters
        ----------
        n_folds : int
            Folds in each cross-fit.
        n_repeats : int
            Cross-fits on fresh splits. The seed's effect falls with the square root of this.
        calibration : {"rts", None}
            Rank-transformed subsampling, or None for the usual DML interval.
        n_subsamples : int, optional
            Subsamples for the calibration; 100 by default. More make the standard error steadier.
        rng : int or numpy.random.Generator, optional
            Fixes the splits, the subsamples and every learner whose ``random_state`` is None.
        n_jobs : int, optional
            Workers, as in joblib. The results do not depend on it.
        progress : bool, optional
            Whether to show a progress bar. By default it appears after a few seconds.

        Examples
        --------
        >>> from sm_ppi import DML, datasets
        >>> model = DML.from_formula("y ~ d", datasets.curved_confounding(rng=0), "x1 + x2")
        >>> model.fit(n_repeats=1, calibration=None, rng=0).bse.round(2)
        d    0.04
        dtype: float64
        """
        if self._score is None:
            raise ValueError("saved results keep no learners. Build the model again to refit it.")
        n_folds = checked_count(n_folds, "n_folds", 2)
        n_repeats = checked_count(n_repeats, "n_repeats", 1)
        n_subsamples = _checked_n_subsamples(calibration, n_subsamples)
        sample, name = Sample.of(self.endog, self.treatment, self.controls), self.exog_names[0]
        check_enough_rows(sample, name, n_folds, calibrated=n_subsamples > 0)
        problem = Problem(sample, self._score, name, n_folds, resolve_seed(rng))
        estimation = estimate(problem, n_repeats, n_subsamples, n_jobs, progress)

        results = DMLResults(self, estimation, n_folds, problem.seed)
        predicted = estimation.predictions["treatment"]
        if isinstance(self._score, DoublyRobust):
            results.propensity_bounds = self._score.bounds
            results.clipped_share = clipped_share(self._score, predicted)
            results.warning = overlap_warning(self._score, self.treatment, predicted[0], name)
        else:
            results.warning = leverage_warning(self.treatment - predicted, self.kept, name)
        if results.warning:
            warnings.warn(results.warning, stacklevel=2)
        return DMLResultsWrapper(results)

    def _without(self, *names: str) -> "DML":
        bare = copy.copy(self)
        bare.__dict__.update(dict.fromkeys(names))
        return bare


def _checked_n_subsamples(calibration: str | None, n_subsamples: int | None) -> int:
    """Zero stands for no calibration."""
    if calibration not in ("rts", None):
        raise ValueError(f"calibration must be 'rts' or None; got {calibration!r}.")
    if calibration is None:
        if n_subsamples is not None:
            warnings.warn("n_subsamples has no use with calibration=None.", stacklevel=3)
        return 0
    if n_subsamples is None:
        return DEFAULT_N_SUBSAMPLES
    return checked_count(n_subsamples, "n_subsamples", LEAST_N_SUBSAMPLES)
