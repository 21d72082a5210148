"""The check of Wang's method."""

from r_compat.wang.check import check_wang

__all__ = ["check_wang"]
