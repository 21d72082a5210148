"""The per-row options of a model: weights, label probabilities, groups and offsets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sm_ppi.tables.arrays import as_table
from sm_ppi.tables.columns import as_floats
from sm_ppi.tables.containers import has_index, unwrap

LABEL_RULES = ("estimate", "equal")
UNBOUNDED = (-np.inf, np.inf)
_FEWEST_ROWS = 5  # a shorter list holds factors, not one factor's values


@dataclass(frozen=True)
class Options:
    """Each is a column's name, or values over all rows."""

    weights: Any = None
    label_prob: Any = None
    absorb: Any = None
    offset: Any = None
    exposure: Any = None
    domain: tuple[float, float] = UNBOUNDED  # of the outcome

    @property
    def label_rule(self) -> str | None:
        is_rule = isinstance(self.label_prob, str) and self.label_prob in LABEL_RULES
        return self.label_prob if is_rule else None

    @property
    def absorbed(self) -> list[Any]:
        absorb = self.absorb
        if absorb is None:
            return []
        if isinstance(absorb, str):
            return [absorb]
        if not isinstance(absorb, list | tuple):
            if (table := unwrap(absorb, "absorb")).ndim == 1:
                return [absorb]
            return [
                each if has_index(absorb) else each.array for _, each in as_table(table).items()
            ]
        # A factor's own values repeat, and names do not.
        are_names = all(isinstance(each, str) for each in absorb) and len({*absorb}) == len(absorb)
        is_several = len(absorb) < _FEWEST_ROWS or are_names or not np.isscalar(absorb[0])
        return list(absorb) if is_several else [absorb]

    def given(self) -> dict[str, Any]:
        """The options that stand for a column, by role."""
        roles = {"weights": self.weights, "offset": self.offset, "exposure": self.exposure}
        roles["label_prob"] = None if self.label_rule else self.label_prob
        roles |= {f"absorb[{at}]": values for at, values in enumerate(self.absorbed)}
        return {role: values for role, values in roles.items() if values is not None}


def _refuse(bad: np.ndarray, name: str, fault: str, way_out: str) -> None:
    if count := np.count_nonzero(bad):
        raise ValueError(f"{name!r} is {fault} in {count:,} rows. {way_out}")


def checked_weights(values: Any, name: str, kept: np.ndarray) -> np.ndarray:
    weights = as_floats(values, name)
    way_out = "Give each row a weight of zero or more, or drop those rows."
    _refuse(np.isnan(weights) & kept, name, "missing", way_out)
    _refuse((weights < 0) & kept, name, "negative", way_out)
    return weights


def checked_probabilities(
    values: Any, name: str, labeled: np.ndarray, kept: np.ndarray | bool = True
) -> np.ndarray:
    """Those of the labeled rows. Unlabeled rows may leave theirs empty."""
    chances = as_floats(values, name)
    way_out = "It must be each row's probability of being labeled."
    _refuse((chances <= 0) | (chances > 1), name, "outside (0, 1]", way_out)
    _refuse(np.isnan(chances[labeled]), name, "missing, though the row is labeled,", way_out)
    is_certain = chances == 1
    is_certain[labeled] = False
    _refuse(is_certain & kept, name, "1, though the row has no label,", way_out)
    return chances[labeled]


def total_offset(columns: dict[str, Any], labels: dict[str, str]) -> np.ndarray | None:
    offset = as_floats(columns["offset"], labels["offset"]) if "offset" in columns else None
    if "exposure" not in columns:
        return offset
    exposure = as_floats(columns["exposure"], labels["exposure"])
    _refuse(exposure <= 0, labels["exposure"], "zero or negative", "Drop those rows.")
    return np.log(exposure) + (0 if offset is None else offset)


def clipped_to_domain(
    predicted: np.ndarray, domain: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray | bool]:
    """Predicted outcomes within the model's range, and which rows were moved."""
    if domain == UNBOUNDED:
        return predicted, False
    return np.clip(predicted, *domain), (predicted < domain[0]) | (predicted > domain[1])
