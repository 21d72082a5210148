import numpy as np
import pytest

from r_compat import GamGam, MgcvGam
from sm_ppi import WangOLS
from tests.r_compat.studies import assert_passes, study

pytestmark = pytest.mark.r

DATA = study(n_rows=500)


def model(data=DATA, formula="y ~ x + g"):
    return WangOLS.from_formula(formula, data, "y_hat")


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x - 1", "y ~ 1", "y ~ I(1.7e9 + 1e5 * x)"])
@pytest.mark.parametrize("method", ["analytic", "analytic_code"])
def test_analytic_forms(method, formula):
    assert_passes(model(formula=formula).fit(method))


@pytest.mark.parametrize("relationship", ["gam", "mgcv", "linear", MgcvGam(k=5), GamGam()], ids=str)
@pytest.mark.parametrize("method", ["parametric", "nonparametric"])
def test_bootstraps(method, relationship):
    assert_passes(model().fit(method, relationship=relationship, rng=0))


@pytest.mark.parametrize("n_values", [2, 3, 4, 7])
@pytest.mark.parametrize("relationship", ["gam", "mgcv"])
def test_few_distinct_predictions(relationship, n_values):
    data = DATA.assign(y_hat=np.floor(DATA["y_hat"].rank() / 501 * n_values))
    assert_passes(model(data, "y ~ x").fit("parametric", relationship=relationship, rng=0))


def test_level_that_resamples_can_miss():
    data = DATA.copy()
    data.loc[[*data.index[data["y"].notna()][:3], *data.index[data["y"].isna()][:2]], "g"] = "rare"
    assert_passes(model(data).fit("nonparametric", rng=0))


@pytest.mark.parametrize("data", [DATA.dropna(), DATA.assign(y_hat=1.0)], ids=["labeled", "flat"])
def test_nothing_to_correct(data):
    assert_passes(model(data).fit())
