"""What a user without a working R sees. Each case runs in a new Python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from r_compat import RUnavailable
from r_compat.bridge import require, startup

# A fit works whatever the state of R, and the check then gives one message.
SCRIPT = """
import sys
from sm_ppi import PPIOLS
results = PPIOLS([1, 4, 2, 9, float("nan")], None, [2, 3, 1, 7, 4]).fit()
assert "r_compat" not in sys.modules
import r_compat
assert "rpy2" not in sys.modules
sys.prefix = sys.argv[1]
try:
    r_compat.cross_check(results)
except r_compat.RUnavailable as error:
    print(error)
"""


def message(tmp_path, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "R_HOME"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, str(tmp_path)],
        env=inherited | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_missing_r(tmp_path):
    assert "Run: conda install -c conda-forge r-base rpy2" in message(tmp_path, PATH=str(tmp_path))


def test_rpy2_too_new_for_r(tmp_path):
    (tmp_path / "library" / "base").mkdir(parents=True)
    (tmp_path / "rpy2").mkdir()
    (tmp_path / "rpy2" / "__init__.py").write_text(
        "import logging\n"
        "logging.getLogger('rpy2.rinterface_lib').warning('Trying to import in ABI mode.')\n"
        "raise Exception(\"symbol 'R_getVar' not found in library 'libR.so'\")"
    )
    printed = message(tmp_path, R_HOME=str(tmp_path), PYTHONPATH=str(tmp_path))
    assert "R_getVar" in printed
    assert "Run: pip install" in printed
    assert "rpy2-rinterface<3.6.6" in printed


def test_missing_rpy2(tmp_path, monkeypatch):
    (tmp_path / "library" / "base").mkdir(parents=True)
    monkeypatch.setenv("R_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rpy2", None)
    with pytest.raises(RUnavailable, match="Run: pip install rpy2"):
        startup.rinterface.__wrapped__()


def test_wrong_r_home(tmp_path, monkeypatch):
    monkeypatch.setenv("R_HOME", str(tmp_path))
    with pytest.raises(RUnavailable, match="Run: unset R_HOME"):
        startup.rinterface.__wrapped__()


@pytest.mark.r
def test_missing_package():
    with pytest.raises(RUnavailable, match=r"missing: notInstalled\. Run: .*install"):
        require("stats", "notInstalled")


def test_command_suits_the_installation(tmp_path):
    home = str(tmp_path / "lib" / "R")
    assert 'install.packages(c("Matrix"))' in str(startup.missing_packages(["Matrix"], home))
    (tmp_path / "conda-meta").mkdir()
    assert "conda-forge r-matrix" in str(startup.missing_packages(["Matrix"], home))
