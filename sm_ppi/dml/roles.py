"""Which learners the ``learner`` argument gives to each variable."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sm_ppi.dml.scores import instrument_keys
from sm_ppi.dml.variables import Variables
from sm_ppi.learning.features import Features
from sm_ppi.learning.learners import Learner, prepare_learner

ROLES = ("outcome", "treatment", "instrument")
PAIR = ROLES[:2]


def learners_by_role(learner: Any) -> dict[str, Any]:
    """Spell out one learner for all roles, a pair, or a dict. A role's list is a stack."""
    if isinstance(learner, Mapping):
        if set(learner) <= {*ROLES, "stack"}:
            return {role: learner.get(role, learner.get("stack")) for role in ROLES}
    elif not isinstance(learner, tuple | list):
        return dict.fromkeys(ROLES, learner)
    elif len(learner) == len(PAIR):
        return learners_by_role(dict(zip(PAIR, learner, strict=True)))
    raise ValueError(
        "learner must be one estimator, a pair (outcome, treatment), a dict with the keys "
        "'outcome' and 'treatment' (and 'instrument'), or to stack several, "
        f"{{'stack': [a, b, ...]}}; got {learner!r}."
    )


def prepare_learners(
    learner: Any, variables: Variables, treatment: np.ndarray, features: Features
) -> dict[str, Learner]:
    given, name = learners_by_role(learner), variables.outcome_name
    outcome, prediction, names = variables.outcome, variables.prediction, variables.treatment.names
    if prediction is not None:  # it learns the outcome less some multiple of the prediction
        outcome, name = outcome - prediction.values / np.pi, f"{name} less its prediction"
    learners = {
        "outcome": prepare_learner("outcome", given["outcome"], features, outcome, name),
        "treatment": prepare_learner(
            "treatment", given["treatment"], features, treatment, names[0], len(names) > 1
        ),
    }
    if (instruments := variables.instruments) is not None:
        keys = instrument_keys(len(instruments.names))
        for key, values, name in zip(keys, instruments.values.T, instruments.names, strict=True):
            learners[key] = prepare_learner(key, given["instrument"], features, values, name)
    if prediction is not None:
        if any(each.levels is not None for each in learners["outcome"].candidates):
            raise ValueError("with predicted=, the outcome learner must be a regressor.")
        own = prediction.values
        learners["predicted"] = prepare_learner("outcome", given["outcome"], features, own, name)
    return learners
