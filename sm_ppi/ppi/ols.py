"""Prediction-powered least squares."""

from collections.abc import Mapping
from typing import Any, Self

from sm_ppi.design.options import Options
from sm_ppi.ppi.model import PPIModel


class PPIOLS(PPIModel):
    """Least squares when a variable is predicted on all rows and measured on a few.

    Parameters
    ----------
    endog
        Gold values of the outcome; NaN marks an unlabeled row.
    exog
        The design matrix, with a constant if one is wanted. None estimates a mean.
    predicted
        Predictions of the outcome on the same rows.
    exog_unlabeled, predicted_unlabeled
        Further rows without labels.
    weights
        Survey weights.
    label_prob
        Each row's probability of being labeled; ``"estimate"`` to fit these; or ``"equal"`` to
        state that labels were drawn at random.
    absorb
        Group IDs of fixed effects, or a list of such arrays.

    ``weights``, ``label_prob`` and ``absorb`` cover all rows, those of ``endog`` first.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> exog = np.column_stack([np.ones(2000), rng.normal(size=2000)])
    >>> y = exog @ [1, 2] + rng.normal(size=2000)
    >>> predicted = 0.5 * y + 0.1 * rng.normal(size=2000)
    >>> y[100:] = np.nan
    >>> PPIOLS(y, exog, predicted).fit().params.round(1)
    array([1., 2.])
    """

    _streams = True

    def __init__(
        self,
        endog: Any,
        exog: Any,
        predicted: Any,
        *,
        exog_unlabeled: Any = None,
        predicted_unlabeled: Any = None,
        weights: Any = None,
        label_prob: Any = None,
        absorb: Any = None,
    ) -> None:
        options = Options(weights, label_prob, absorb)
        self._read_arrays(endog, exog, predicted, exog_unlabeled, predicted_unlabeled, options)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        predicted: str | Mapping[str, str] | None = None,
        *,
        unlabeled: Any = None,
        weights: Any = None,
        label_prob: Any = None,
        absorb: Any = None,
    ) -> Self:
        """Build the model from a formula over gold columns.

        ``predicted`` names the outcome's prediction, or maps each gold column to its prediction.
        A row is labeled when all its gold columns are present. ``unlabeled`` is a second table,
        whose gold columns are not read. The other options name columns.
        """
        options = Options(weights, label_prob, absorb)
        return cls._blank()._read_formula(formula, data, predicted, unlabeled, options)
