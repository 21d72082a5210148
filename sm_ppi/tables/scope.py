"""The user's own names, which a formula may call."""

import inspect
from collections import ChainMap
from collections.abc import Mapping
from typing import Any


def caller_namespace() -> Mapping[str, Any]:
    """The names visible to the first caller outside this package; none when R is the caller."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("sm_ppi."):
        frame = frame.f_back
    return {} if frame is None else ChainMap(dict(frame.f_locals), frame.f_globals)
