"""The probability of the second treatment that each row received, known or fitted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sm_ppi.formula.complete import CompleteDesign
from sm_ppi.numerics.likelihood import Likelihood
from sm_ppi.numerics.newton import Diverged, newton
from sm_ppi.numerics.rows import Rows
from sm_ppi.rts.statistics.regression import orthonormal_basis
from sm_ppi.tables.columns import as_floats

CERTAIN = 1e-6
NOT_RANDOMIZED = (
    "code them as untreated (0) with propensity 0, and give the column of propensities: the test "
    "then runs within the untreated arm, which every history allows."
)


@dataclass(frozen=True)
class Assignment:
    treated: np.ndarray
    propensity: np.ndarray  # P(treated | history)

    @property
    def received(self) -> np.ndarray:
        return np.where(self.treated, self.propensity, 1 - self.propensity)

    @property
    def acceptance(self) -> np.ndarray:
        """Kept with these probabilities, rows get the treatment whatever their history.

        An arm that some history rules out is never kept.
        """
        least = np.where(self.treated, self.propensity.min(), 1 - self.propensity.max())
        return least / self.received


def known_assignment(rows: pd.DataFrame, treatment: str, propensity: str) -> Assignment:
    treated = _as_flags(as_floats(rows[treatment], treatment), treatment)
    probabilities = as_floats(rows[propensity], propensity)
    if count := np.count_nonzero((probabilities < 0) | (probabilities > 1)):
        raise ValueError(
            f"{propensity!r} is not between 0 and 1 in {count:,} rows. It must hold "
            f"P({treatment} = 1 | history)."
        )
    if count := np.count_nonzero(probabilities == ~treated):
        raise ValueError(
            f"{propensity!r} rules out the {treatment!r} that {count:,} rows received. It must "
            f"hold P({treatment} = 1 | history)."
        )
    if probabilities.min() == 0 and probabilities.max() == 1:
        raise ValueError(
            f"{propensity!r} is 0 in some rows and 1 in others, so no arm of {treatment!r} is open "
            "to every history. If an option was open to all, code it as 0 and the others as 1."
        )
    _refuse_contradiction(treated, probabilities, treatment, propensity)
    return Assignment(treated, probabilities)


def fitted_assignment(design: CompleteDesign) -> Assignment:
    """From a logit of the treatment on the history."""
    assert design.endog is not None
    treated = _as_flags(design.endog, str(design.endog_name))
    rows, logit = Rows(design.endog, orthonormal_basis(design.exog)), Likelihood("logit")
    basis = np.eye(rows.exog.shape[1])
    try:
        params = newton(lambda at: logit.derivatives(rows, basis, at)[:2], 0 * basis[0], 1)
        probabilities = logit.response(rows.exog @ params)[0]
    except Diverged:
        probabilities = design.endog
    if (np.minimum(probabilities, 1 - probabilities) < CERTAIN).any():
        raise ValueError(
            f"the history all but decides {design.endog_name!r} in some rows. Leaving out those "
            "rows, or a variable of the history, would bias the test. If they were not randomized "
            f"again, {NOT_RANDOMIZED}"
        )
    return Assignment(treated, probabilities)


def _as_flags(values: np.ndarray, name: str) -> np.ndarray:
    if (found := np.unique(values)).tolist() != [0, 1]:
        raise ValueError(
            f"the second treatment {name!r} must take the values 0 and 1; it has "
            f"{found[:5].tolist()}. Code it as 0 and 1, with rows of both."
        )
    return values == 1


def _refuse_contradiction(
    treated: np.ndarray, probabilities: np.ndarray, treatment: str, propensity: str
) -> None:
    """Catch P(a2 = 0 | history), or the probability of the treatment received, given by mistake."""
    surprise, variance = treated - probabilities, probabilities * (1 - probabilities)
    for contrast in (np.ones(len(treated)), probabilities - probabilities.mean()):
        if abs(contrast @ surprise) > 6 * np.sqrt(contrast**2 @ variance):
            raise ValueError(
                f"{propensity!r} plainly is not P({treatment} = 1 | history): it is more than six "
                "standard errors from the treatments given. Check that it is the probability of 1 "
                f"in every row, or fit it with NoDirectEffect('{treatment} ~ ...')."
            )
