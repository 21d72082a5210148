"""The check of DML."""

from r_compat.dml.check import check_dml

__all__ = ["check_dml"]
