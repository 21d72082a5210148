"""Which learners the ``learner`` argument gives to each variable."""

from collections.abc import Mapping
from typing import Any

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
