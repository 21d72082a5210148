"""The authors' code: as recorded, always; and live, when SM_PPI_AUTHORS names a folder with it."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from r_compat import cross_check
from r_compat.authors import motwani_witten, multisplit
from r_compat.authors.folder import find_script
from sm_ppi import PPIOLS, RTSTest, WangOLS, rts
from tests.r_compat.studies import DATA, POINTS, STATISTICS, assert_passes, failing, fit

REFERENCE = Path(__file__).parents[1] / "reference"
SAMPLES = ["linear", "curved", "tied"]
# The key of the recorded numbers, and the fit that must give them.
EXACT = {
    "ppi": (PPIOLS, {"method": "ppi", "cov_type": "HC0"}),
    "naive": (PPIOLS, {"method": "naive", "cov_type": "nonrobust"}),
    "labeled": (PPIOLS, {"method": "labeled", "cov_type": "nonrobust"}),
    "wang_analytic": (WangOLS, {"method": "analytic"}),
}


def reference_fit(sample, model, **options):
    data = pd.read_csv(REFERENCE / f"{sample}.csv")
    return model.from_formula("y ~ x1", data, "pred").fit(**options)


def folder_of(code):
    folder = os.environ.get("SM_PPI_AUTHORS", "")
    try:
        find_script(Path(folder), code.REPOSITORY, code.SCRIPT)
    except FileNotFoundError:
        pytest.skip(f"SM_PPI_AUTHORS does not name a folder with {code.REPOSITORY}")
    return folder


@pytest.mark.r
@pytest.mark.parametrize("key", EXACT)
@pytest.mark.parametrize("sample", SAMPLES)
def test_our_r_code_gives_the_recorded_numbers(sample, key):
    model, options = EXACT[key]
    table = assert_passes(reference_fit(sample, model, **options)).table
    r = table.query("term == 'x1'").set_index("quantity")["r"]
    recorded = json.loads((REFERENCE / f"{sample}.json").read_text())[key]
    expected = [recorded["estimate"], recorded["se"]]
    np.testing.assert_allclose(r[["estimate", "std.error"]], expected, rtol=1e-8)


@pytest.mark.r
@pytest.mark.parametrize("key", [*EXACT, "parametric", "nonparametric"])
@pytest.mark.parametrize("sample", SAMPLES)
def test_regression_functions(sample, key):
    model, options = EXACT.get(key, (WangOLS, {"method": key, "n_boot": 1000, "rng": 0}))
    check = assert_passes(
        reference_fit(sample, model, **options), authors=folder_of(motwani_witten)
    )
    function = motwani_witten.COUNTERPARTS[options["method"]][0]
    assert {f"{function}: estimate", f"{function}: std.error"} <= {*check.table["quantity"]}


@pytest.mark.r
@pytest.mark.parametrize("aggregate", ["mean", ["mean", "max", np.median]], ids=["one", "adaptive"])
@pytest.mark.parametrize("alternative", [None, "two-sided"])
@pytest.mark.parametrize("name", ["z", "p", "tied p"])
def test_multisplit(name, alternative, aggregate):
    statistic, null = STATISTICS[name]
    test = RTSTest(POINTS, statistic, null=null, alternative=alternative)
    results = test.fit(n_splits=5, n_subsamples=60, aggregate=aggregate, rng=0)
    check = assert_passes(results, authors=folder_of(multisplit))
    assert "test.multisplit: p.value" in {*check.table["quantity"]}


@pytest.mark.r
def test_planted_error_fails_against_predpowinf():
    results = reference_fit("linear", PPIOLS, method="ppi")
    results.params += 1e-6
    assert "predpowinf: estimate" in failing(results, authors=folder_of(motwani_witten))


@pytest.mark.r
def test_planted_error_fails_against_multisplit():
    results = RTSTest(POINTS, rts.SplitMean()).fit(n_splits=5, n_subsamples=49, rng=0)
    results.pvalue += 0.02
    assert "test.multisplit: p.value" in failing(results, authors=folder_of(multisplit))


@pytest.mark.r("dplyr", "broom", "gam")
def test_only_function_definitions_are_run(tmp_path):
    (tmp_path / Path(motwani_witten.SCRIPT).name).write_text(
        "library(notInstalled)\n"
        "simulation = stop('hours of work')\n"
        "predpowinf = function(d) data.frame(predpowinf_beta = sum(d$set == 'testing'), "
        "predpowinf_se = n_sim)\n"
    )
    results = reference_fit("linear", PPIOLS, method="ppi", cov_type="HC0")
    assert cross_check(results, authors=tmp_path).failures["r"].tolist() == [results.n_labeled, 1]


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: fit("ols", "ppi"), "an intercept and one covariate"),
        (lambda: fit("binary ols", "tuned"), "no form for method='tuned'"),
        (lambda: fit("binary ols", "ppi", lam=0.5), "lam"),
        (lambda: fit("binary ols", "ppi", design={"weights": "w"}), "no form for weights"),
        (lambda: fit("logit", "ppi"), "no form for PPIGLM"),
        (
            lambda: WangOLS.from_formula("y ~ x", DATA, "y_hat").fit(
                "parametric", relationship="mgcv"
            ),
            "other than 'gam'",
        ),
    ],
)
def test_fits_that_their_code_lacks_are_refused(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        cross_check(make(), authors=tmp_path)


def test_folder_without_their_code_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="copy of keshav-motwani/PredictionBasedInference"):
        cross_check(fit("binary ols", "ppi"), authors=tmp_path)
