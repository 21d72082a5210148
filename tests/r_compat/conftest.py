import pytest

from r_compat import from_r
from r_compat.bridge.startup import rinterface


@pytest.fixture
def in_r():
    """Evaluate R code with some objects in scope, as a user at R's prompt would."""

    def evaluate(code, **objects):
        base = rinterface().baseenv
        scope = base["list2env"](base["list"](**objects), parent=rinterface().globalenv)
        return from_r(base["eval"](rinterface().parse(code), scope))

    return evaluate
