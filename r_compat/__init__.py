"""Recompute any sm_ppi result in R, fit R's smoothers, and hand results and data to R."""

from r_compat.bridge import RUnavailable
from r_compat.check import cross_check
from r_compat.export import R_METHODS, from_r, to_r
from r_compat.gams import GamGam, MgcvGam
from r_compat.report import CrossCheck

__all__ = [
    "R_METHODS",
    "CrossCheck",
    "GamGam",
    "MgcvGam",
    "RUnavailable",
    "cross_check",
    "from_r",
    "to_r",
]
