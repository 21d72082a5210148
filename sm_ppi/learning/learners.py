"""Users' learners: checked once, then copied and seeded for every fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sm_ppi.learning.seeding import Seeder
from sm_ppi.learning.spline_ridge import SplineRidge, SplineRidgeClassifier

ROLES = ("outcome", "treatment")


@dataclass(frozen=True)
class Learner:
    """An unfitted estimator that predicts the conditional mean of one variable.

    ``levels`` holds the variable's two values if the estimator is a classifier.
    """

    role: str
    seeder: Seeder
    levels: np.ndarray | None
    bounds: tuple[float, float]

    def predict(
        self, train: np.ndarray, target: np.ndarray, test: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Fit a fresh copy to ``train`` and ``target``, and predict at ``test``."""
        if target.min() == target.max():  # classifiers refuse this, and a rare outcome causes it
            return np.full(len(test), target[0])
        estimator = self.seeder.copy(rng)
        if self.levels is None:
            estimator.fit(train, target)
            return self._checked(estimator.predict(test), len(test)).clip(*self.bounds)
        low, high = self.levels
        estimator.fit(train, (target == high).astype(int))
        chance = np.asarray(estimator.predict_proba(test))[:, 1]
        return low + (high - low) * self._checked(chance, len(test))

    def _checked(self, predictions: Any, n_rows: int) -> np.ndarray:
        values = np.asarray(predictions, float).ravel()
        if len(values) != n_rows or not np.isfinite(values).all():
            raise ValueError(
                f"the {self.role} learner {type(self.seeder.estimator).__name__} must predict one "
                f"finite number a row, but gave {np.isfinite(values).sum()} for {n_rows} rows. "
                "Check its settings, or pass another learner."
            )
        return values


def learners_by_role(learner: Any) -> dict[str, Any]:
    """Spell out the ``learner`` argument: one for both roles, a pair, or a dict."""
    if isinstance(learner, Mapping):
        if set(learner) <= set(ROLES):
            return {role: learner.get(role) for role in ROLES}
    elif not isinstance(learner, tuple | list):
        return dict.fromkeys(ROLES, learner)
    elif len(learner) == len(ROLES):
        return dict(zip(ROLES, learner, strict=True))
    raise ValueError(
        "learner must be one estimator, a pair (outcome, treatment), or a dict with the keys "
        f"'outcome' and 'treatment'; got {learner!r}."
    )


def prepare_learner(role: str, estimator: Any, target: np.ndarray, name: str) -> Learner:
    """Check that ``estimator`` can learn ``target``, whose column is ``name``."""
    levels = np.unique(target)
    bounds = -np.inf, np.inf
    if estimator is None:
        bounds = levels[0], levels[-1]  # a control miscoded as 999 must not be extrapolated
        estimator = SplineRidgeClassifier() if len(levels) == 2 else SplineRidge()
    else:
        estimator = _unfitted_copy(role, estimator)
    classifies = hasattr(estimator, "predict_proba")
    if classifies and len(levels) != 2:
        raise ValueError(
            f"the {role} learner {type(estimator).__name__} is a classifier, but {name!r} takes "
            f"{len(levels)} values. Give each its own: "
            "learner={'outcome': ..., 'treatment': ...}."
        )
    return Learner(role, Seeder(estimator), levels if classifies else None, bounds)


def _unfitted_copy(role: str, estimator: Any) -> Any:
    from sklearn.base import clone, is_classifier

    if isinstance(estimator, type):
        raise ValueError(
            f"the {role} learner is a class. Pass an instance, as in {estimator.__name__}()."
        )
    missing = [name for name in ("fit", "predict") if not callable(getattr(estimator, name, None))]
    if missing:
        raise ValueError(
            f"the {role} learner needs the methods fit and predict, but {estimator!r} has no "
            f"{' or '.join(missing)}. Pass a scikit-learn estimator, or None for the default."
        )
    tagged = hasattr(estimator, "__sklearn_tags__")
    if tagged and is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"the {role} learner {type(estimator).__name__} predicts classes but has no "
            "predict_proba. Wrap it in CalibratedClassifierCV, or pass a regressor."
        )
    return clone(estimator, safe=False)
