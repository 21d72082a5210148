"""Users' learners, checked once and gathered into a stack."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sm_ppi.learning.candidates import Candidate, DefaultCandidate, Split, weight_keyword
from sm_ppi.learning.default_stack import CANDIDATES
from sm_ppi.learning.features import Features, Form
from sm_ppi.learning.seeding import Seeder, parts_of
from sm_ppi.learning.spline_ridge import MOST_CONTROLS

TRIAL_ROWS = 300


@dataclass(frozen=True)
class Learner:
    """The candidates for one variable. A factor has ``levels``, and gets a chance for each."""

    role: str
    candidates: tuple[Candidate, ...]
    levels: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.candidates]

    @property
    def takes_missing(self) -> bool:
        return all(each.takes_missing for each in self.candidates)

    @property
    def reads_table(self) -> bool:
        return any(each.form == "table" for each in self.candidates)


def prepare_learner(
    role: str,
    estimator: Any,
    features: Features,
    target: np.ndarray,
    name: str,
    is_factor: bool = False,
) -> Learner:
    """Check that ``estimator`` can learn ``target``, which is NaN where it is unknown.

    ``estimator`` may be a list to stack, and None stands for the default candidates. A factor's
    ``target`` holds a number for each level. Errors speak of ``role``, and of the column ``name``.
    """
    given = list(estimator) if isinstance(estimator, list | tuple) else [estimator]
    if not given:
        raise ValueError(f"the list of {role} learners is empty. Add one, or pass None.")
    levels = np.unique(target[~np.isnan(target)])
    candidates: list[Candidate] = []
    for each in given:
        if each is None:
            _require_few_numbers(features)
            is_binary = is_factor or len(levels) == 2
            candidates += [
                DefaultCandidate(
                    kind, Seeder(None), "filled", takes_missing=True, kind=kind, is_binary=is_binary
                )
                for kind in CANDIDATES
            ]
            continue
        own = _unfitted_copy(role, each)
        classifies = hasattr(own, "predict_proba")
        if classifies and len(levels) != 2 and not is_factor:
            raise ValueError(
                f"the {role} learner {type(own).__name__} is a classifier, but {name!r} takes "
                f"{len(levels)} values. Give each its own: "
                "learner={'outcome': ..., 'treatment': ...}."
            )
        candidate = Candidate(
            type(own).__name__,
            Seeder(own),
            levels=levels if classifies else None,
            weight_keyword=weight_keyword(own),
        )
        candidates.append(_after_trial(candidate, features, target))
    return Learner(role, _named_apart(candidates), levels if is_factor else None)


def _require_few_numbers(features: Features) -> None:
    if features.numbers is None:
        raise ValueError("the default learner takes only numbers and factors. Pass a learner.")
    if (width := features.numbers.shape[1]) > MOST_CONTROLS:
        raise ValueError(
            f"the default learner takes at most {MOST_CONTROLS} controls, but there are {width}. "
            "Pass a learner made for wide data, such as scikit-learn's LassoCV."
        )


def _named_apart(candidates: list[Candidate]) -> tuple[Candidate, ...]:
    counts = Counter(each.name for each in candidates)
    return tuple(
        replace(each, name=f"{each.name} {at + 1}") if counts[each.name] > 1 else each
        for at, each in enumerate(candidates)
    )


def _unfitted_copy(role: str, estimator: Any) -> Any:
    from sklearn.base import clone, is_classifier
    from sklearn.frozen import FrozenEstimator

    if isinstance(estimator, type):
        raise ValueError(
            f"the {role} learner is a class. Pass an instance, as in {estimator.__name__}()."
        )
    if any(isinstance(part, FrozenEstimator) for part in parts_of(estimator)):
        raise ValueError(
            f"the {role} learner is or holds a FrozenEstimator, which is never refitted, so it may "
            "have seen the rows that it predicts. Pass the estimator itself. If it was fitted to "
            "other data, add its output to the table as a column."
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


def _after_trial(candidate: Candidate, features: Features, target: np.ndarray) -> Candidate:
    """Find whether it needs the table and takes missing values, by fitting it to a few rows.

    scikit-learn's tags tell neither for a pipeline. Other objects get complete numbers, since
    they might not complain of anything else.
    """
    forms: list[Form] = [f for f in ("numbers", "table") if getattr(features, f) is not None]  # type: ignore[misc]
    has_gaps = features.is_missing.any()
    if not hasattr(candidate.seeder.estimator, "get_params") or (len(forms) == 1 and not has_gaps):
        return replace(candidate, form=forms[0])
    is_known, complaints = ~np.isnan(target), []
    for with_gaps in (True, False) if has_gaps else (False,):
        usable = is_known & ~features.is_missing.any(axis=1) if has_gaps else is_known
        train = np.flatnonzero(is_known if with_gaps else usable)
        train = train[:: max(len(train) // TRIAL_ROWS, 1)]
        test = train
        if with_gaps:
            test = np.union1d(train, features.is_missing.argmax(axis=0))
            train = test[is_known[test]]
        for form in forms:
            trial = replace(candidate, form=form, takes_missing=with_gaps)
            complaints.append(_complaint(trial, features, train, test, target))
            if complaints[-1] is None:
                return trial
    # It fails for a reason of its own, which the real fit will report.
    wants_table = "dataframe" in str(complaints[0]).lower()
    return replace(candidate, form=forms[-1] if wants_table else forms[0])


def _complaint(
    candidate: Candidate,
    features: Features,
    train: np.ndarray,
    test: np.ndarray,
    target: np.ndarray,
) -> str | None:
    # Any target serves, and this one has no rare class.
    values = np.arange(len(train)) % 2.0 if candidate.levels is not None else target[train]
    if candidate.levels is not None:
        candidate = replace(candidate, levels=np.array([0, 1]))
    try:
        with warnings.catch_warnings(action="ignore"):
            values = values + (np.ptp(values) == 0) * np.arange(len(values))
            mean = candidate.mean(features, Split(train, test, values), np.random.default_rng(0))
    except Exception as error:
        return str(error)
    return None if np.isfinite(mean).all() else "its predictions are not finite"
