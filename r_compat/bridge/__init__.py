"""Start R, move values in and out of it, and call the functions in this package's .R files."""

from r_compat.bridge.calls import call, call_for_object, require
from r_compat.bridge.startup import RUnavailable

__all__ = ["RUnavailable", "call", "call_for_object", "require"]
