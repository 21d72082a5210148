"""The check of rank-transformed subsampling."""

from r_compat.rts.check import check_rts

__all__ = ["check_rts"]
