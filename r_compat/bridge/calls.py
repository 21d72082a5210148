"""Call a function of this package's .R files. Arguments travel as values, never as code."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

from r_compat.bridge.into_r import into_r
from r_compat.bridge.out_of_r import out_of_r
from r_compat.bridge.startup import missing_packages, rinterface


@cache
def _functions() -> Any:
    """A private environment below stats and base, so that a user's definitions mask nothing."""
    base = rinterface().baseenv
    functions = base["new.env"](parent=base["asNamespace"]("stats"))
    for script in sorted(Path(__file__).parents[1].rglob("*.R")):
        base["sys.source"](str(script), functions)
    return functions


def call_for_object(function: str, /, **arguments: Any) -> Any:
    """The function's value, as an rpy2 object. R's errors and warnings become Python's."""
    with rinterface().openrlib.rlock:
        value, error, messages = _functions()["guarded"](_functions()[function], into_r(arguments))
    for message in messages:
        warnings.warn(f"R: {message}", stacklevel=3)
    if len(error):
        raise ValueError(f"R stopped: {error[0]}")
    return value


def call(function: str, /, **arguments: Any) -> Any:
    """The function's value, as dicts, lists and arrays."""
    return out_of_r(call_for_object(function, **arguments))


def require(*packages: str) -> None:
    """Start R and load these packages, without attaching them."""
    found = call("load_packages", names=list(packages))
    if len(found["missing"]):
        raise missing_packages(list(found["missing"]), found["home"][0])
