import os
import subprocess
import sys

import pytest
import statsmodels.api as sm

from tests.storage.fixtures import wage

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits, modes and links")


@pytest.fixture(scope="module")
def results():
    return wage("experience").fit()


@posix
def test_a_write_that_fails_partway_leaves_the_earlier_file(results, tmp_path):
    results.save(path := tmp_path / "fit.pickle")
    before = path.read_bytes()
    code = f"""
import pickle, resource
results = pickle.load(open({str(path)!r}, "rb"))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
results.save({str(path)!r})
"""
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert "File too large" in done.stderr
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@posix
def test_modes_and_links_are_as_after_any_write(results, tmp_path):
    path, link, other = (tmp_path / name for name in ("fit", "link", "other"))
    results.save(str(path), remove_data=True)
    other.touch()
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    results.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert len(sm.load(path).predict()) == results.n_labeled


def test_an_open_file_is_written_in_place_and_left_open(results, tmp_path):
    with open(tmp_path / "fits", "w+b") as file:
        results.save(file)
        results.save(file, remove_data=True)
        file.seek(0)
        assert all(results.load(file).params.equals(results.params) for _ in range(2))


def test_a_missing_folder_is_named(results, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        results.save(tmp_path / "nowhere" / "fit")
