"""The losses of ``GoodnessOfFit``. Each fits a stack of regressions to an outcome of unit scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import special

from sm_ppi.rts.statistics.blocks import is_large
from sm_ppi.rts.statistics.quantile_fit import fit_quantiles
from sm_ppi.rts.statistics.regression import bulk, residuals

TOLERANCE = 3e-3
MAX_REWEIGHTINGS = 50
MAX_RESCALINGS = 8
SMALL_STEP = 1e-4
FARTHEST = 1e9

# The size of the noise in each row, relative to the typical one.
Scale = np.ndarray | float


class Loss(Protocol):
    @property
    def is_linear(self) -> bool:
        """Whether the gradient is the residual itself."""

    @property
    def name(self) -> str: ...

    def fit(
        self, exog: np.ndarray, endog: np.ndarray, scale: Scale = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and the gradient of the loss at each, with weights ``1 / scale``."""

    def curvature(self, resid: np.ndarray, scale: Scale) -> np.ndarray:
        """How much each row's gradient follows the fit, up to a factor."""

    def slope(self, resid: np.ndarray, scale: Scale) -> np.ndarray:
        """The curvature with its factor, as a Newton step needs it."""


class SquaredLoss:
    name = "least squares"
    is_linear = True

    def fit(
        self, exog: np.ndarray, endog: np.ndarray, scale: Scale = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        resid = residuals(exog, endog, np.ones_like(endog) / scale)
        return resid, resid

    def curvature(self, resid: np.ndarray, scale: Scale) -> np.ndarray:
        return np.ones_like(resid)

    slope = curvature


@dataclass(frozen=True)
class CheckLoss:
    quantile: float
    is_linear = False

    @property
    def name(self) -> str:
        return f"quantile {self.quantile:g}"

    def fit(
        self, exog: np.ndarray, endog: np.ndarray, scale: Scale = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        # A loose fit blurs the signs. Under skewed noise that biases a score, by root n.
        tolerance = TOLERANCE / np.sqrt(exog.shape[1])
        if is_large(exog.shape[1]):
            resid, scores = fit_quantiles(exog, endog / scale, self.quantile, tolerance, scale)
        else:
            scaled = exog / np.expand_dims(scale, -1)
            resid, scores = fit_quantiles(scaled, endog / scale, self.quantile, tolerance)
        return resid * scale, scores

    def curvature(self, resid: np.ndarray, scale: Scale) -> np.ndarray:
        """Powell's kernel weights for the density at zero, with Hall and Sheather's bandwidth."""
        resid = resid / scale
        return 1 / (1 + (resid / self._bandwidth(resid)) ** 2) / scale

    def slope(self, resid: np.ndarray, scale: Scale) -> np.ndarray:
        return self.curvature(resid, scale) / (np.pi * self._bandwidth(resid / scale))

    def _bandwidth(self, resid: np.ndarray) -> np.ndarray:
        size = resid.shape[1]
        z = special.ndtri(self.quantile)
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        share = (1.96**2 * 1.5 * density**2 / (2 * z**2 + 1) / size) ** (1 / 3)
        near = min(int(2 * share * size), size - 1)
        return np.partition(np.abs(resid), near, axis=1)[:, [near]] + TOLERANCE


@dataclass(frozen=True)
class RobustLoss:
    """Any loss with its minimum at zero, known by its gradient ``psi``."""

    psi: Callable[[np.ndarray], np.ndarray]
    name: str
    is_linear = False

    @classmethod
    def of(cls, loss: Any) -> "RobustLoss":
        """From an object with a ``psi`` method, or from the loss as a function of residuals."""
        if isinstance(loss, type) or not (hasattr(loss, "psi") or callable(loss)):
            raise ValueError(
                "loss must be a robust norm such as statsmodels' HuberT(), or a function that "
                f"returns the loss of each residual; got {loss!r}."
            )
        psi = getattr(loss, "psi", lambda resid: _slope(loss, resid, SMALL_STEP))
        result = cls(psi, getattr(loss, "__name__", type(loss).__name__))
        probe = np.array([-0.5, 0.5])
        if not np.array_equal(np.sign(psi(probe)), np.sign(probe)):
            raise ValueError(
                f"loss {result.name!r} must return one value for each residual and grow on both "
                "sides of zero. Pass the loss itself, not its gradient."
            )
        return result

    def gradient(self, resid: np.ndarray) -> np.ndarray:
        return np.asarray(self.psi(resid.ravel()), dtype=float).reshape(resid.shape)

    def fit(
        self, exog: np.ndarray, endog: np.ndarray, scale: Scale = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        resid = endog
        for _ in range(MAX_REWEIGHTINGS):
            nonzero = np.copysign(np.maximum(np.abs(resid), SMALL_STEP), resid)
            weights = self.gradient(nonzero) / nonzero / scale
            previous, resid = resid, residuals(exog, resid, weights)
            if np.abs(resid - previous).mean(axis=1).max() < TOLERANCE:
                break
        return resid, self.gradient(resid)

    def curvature(self, resid: np.ndarray, scale: Scale) -> np.ndarray:
        # A wide step also serves a loss with a kink, where it estimates the density.
        return _slope(self.gradient, resid, 2 * scale * resid.shape[1] ** (-1 / 3))

    slope = curvature


def _slope(function: Callable, at: np.ndarray, step: Scale) -> np.ndarray:
    return (function(at + step) - function(at - step)) / (2 * step)


def unit_fit(basis: np.ndarray, endog: np.ndarray, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    """Fitted values and residuals of a fit to all rows, over the robust SD of the latter.

    The residuals give each half the outcome's own test, with a good start and a known scale.
    """
    median, width = bulk(endog)
    if width:
        # Any farther out, a missing-value code would round every other residual away.
        endog = np.clip(endog, median - FARTHEST * width, median + FARTHEST * width)
    resid = residuals(basis[None], residuals(basis[None], endog[None]))
    if np.abs(resid).max() <= 1e-13 * np.abs(endog).max():
        raise ValueError(
            "the covariates give the outcome exactly, so there are no residuals to test. "
            "Check that the outcome varies and is not among the covariates."
        )
    # An outlier drags least squares along and inflates the scale, so refit until that settles.
    unit = 1.0
    for attempt in range(MAX_RESCALINGS):
        unit *= (size := _scale(resid))
        resid, _ = loss.fit(basis[None], resid / size)
        if attempt and _scale(resid) > 0.5:
            break
    size = _scale(resid)
    return ((endog - median) / unit - resid[0]) / size, resid[0] / size


def _scale(resid: np.ndarray) -> float:
    """The normal-consistent median of |resid|, kept from zero where most rows fit exactly."""
    sizes = np.abs(resid)
    return float(
        max(1.4826 * np.median(sizes), 0.1 * np.quantile(sizes, 0.95), 1e-12 * sizes.max())
    )
