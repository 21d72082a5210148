"""The check of the prediction-powered models."""

from r_compat.ppi.check import check_ppi

__all__ = ["check_ppi"]
