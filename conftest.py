"""Tests and examples that need R skip where it is missing, and say why. In CI they fail instead."""

import os

import dask
import pytest

from r_compat import RUnavailable
from r_compat.bridge import require
from tests import no_dashboard

IS_CI = os.environ.get("CI", "").lower() in ("true", "1")
PACKAGES_OF_EXAMPLES = ("sandwich", "mgcv", "gam")

dask.config.set({"distributed.worker.preload": [no_dashboard.__file__]})


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        examples = item.dtest.examples if isinstance(item, pytest.DoctestItem) else []
        if any("r_compat" in example.source for example in examples):
            item.add_marker(pytest.mark.r(*PACKAGES_OF_EXAMPLES))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("r"):
        require(*marker.args)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo is None or not item.get_closest_marker("r"):
        return report
    reason = str(call.excinfo.value)
    if IS_CI and report.skipped and "SM_PPI_" not in reason:  # those name optional folders
        report.outcome, report.longrepr = "failed", f"an R test may not skip in CI: {reason}"
    elif not IS_CI and call.excinfo.errisinstance(RUnavailable):
        report.outcome, report.longrepr = "skipped", (str(item.path), 1, reason)
    return report
