import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from sm_ppi import PPIOLS, datasets
from sm_ppi.reporting import storage
from tests.models.samples import hidden

SAVED = Path(__file__).parents[1] / "reference" / "saved"
DATA = hidden().assign(secret="patient 4711")


def fit():
    def cube(values):
        return values**3

    formula = "y ~ bs(x, df=4) + cube(center(w)) + np.abs(z) + C(g, Sum)"
    return PPIOLS.from_formula(formula, DATA, "y_hat").fit(cov_kwds={"groups": "firm"})


def test_results_work_in_a_new_process(tmp_path):
    results = fit()
    results.wald_test_terms()  # caches patsy objects, which cannot be pickled
    results.save(tmp_path / "fit.pickle")
    uses = "r.summary(), r.compare(), r.wald_test_terms(), "
    uses += "r.predict(dict(x=[0], w=[1], z=[2], g=['b']))"
    code = f"import pickle; r = pickle.load(open('fit.pickle', 'rb')); print(*map(str, [{uses}]))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.strip() == " ".join(map(str, eval(uses, {"r": results}))).strip(), (
        done.stderr
    )


def test_a_file_holds_no_unused_column_and_no_pandas_object(tmp_path):
    fit().save(tmp_path / "fit.pickle")
    content = (tmp_path / "fit.pickle").read_bytes()
    assert b"patient 4711" not in content and b"pandas." not in content


def test_remove_data_leaves_no_rows_in_the_file_and_all_in_memory(tmp_path):
    results = fit()
    results.save(tmp_path / "fit.pickle", remove_data=True)
    content = (tmp_path / "fit.pickle").read_bytes()
    assert not any(value.tobytes() in content for value in DATA["y"].to_numpy()[:150])
    light = sm.load_pickle(tmp_path / "fit.pickle")
    assert str(light.summary()) == str(results.summary())
    np.testing.assert_array_equal(light.predict(DATA), results.predict(DATA))
    assert len(results.compare().params) == len(results.params)
    with pytest.raises(ValueError, match="were removed"):
        light.compare()


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade sm_ppi"):
        storage.restore(storage.FORMAT_VERSION + 1, pickle.dumps(None))


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.pickle")), ids=lambda path: path.stem)
def test_files_of_every_released_format_open_whole(path):
    """Each was written by ``save``, beside the table that ``tidy`` gave then."""
    results, table = sm.load(path), pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(results.tidy(), table, check_dtype=False, rtol=1e-9)
    assert results.summary().as_latex() and len(results.glance()) == 1
    if hasattr(results, "compare"):
        refitted = results.compare().params[results.method]
        np.testing.assert_allclose(refitted, table["estimate"], atol=table["std.error"].min() / 2)
    if path.stem in ("ols", "glm", "iv", "quantile", "wang"):
        new = datasets.job_postings(5, 5).assign(experience=7)
        assert np.isfinite(results.predict(new)).all()
