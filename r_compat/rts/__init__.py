"""The checks of rank-transformed subsampling and of DML."""

from r_compat.rts.check import check_rts
from r_compat.rts.dml import check_dml

__all__ = ["check_dml", "check_rts"]
