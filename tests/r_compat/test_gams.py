"""Our smoothers and the dip against R's own packages, run live."""

import io

import numpy as np
import pytest

from r_compat import GamGam, MgcvGam
from r_compat.bridge.into_r import into_r
from sm_ppi import WangOLS
from sm_ppi.wang.relationship import fit_relationship
from tests.r_compat.studies import DATA

pytestmark = pytest.mark.r

SHAPES = {"normal": lambda z: z, "tied": lambda z: np.round(2 * z), "skewed": np.exp}


def curve(shape="normal", n=200):
    z, noise = np.random.default_rng(n).normal(size=(2, n))
    return SHAPES[shape](z), z + np.sin(2 * z) + noise


@pytest.mark.parametrize("n", [60, 5000])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name, package", [("gam", GamGam()), ("mgcv", MgcvGam())])
def test_native_smoothers_follow_r(name, package, shape, n):
    x, y = curve(shape, n)
    at = np.r_[np.quantile(x, np.linspace(0, 1, 21)), x.min() - x.std(), x.max() + x.std()]
    ours, theirs = fit_relationship(name, x, y), package.fit(x, y)
    np.testing.assert_allclose(ours.predict(at), theirs.predict(at), rtol=0, atol=0.01 * y.std())
    assert ours.sigma == pytest.approx(theirs.sigma, rel=1e-3)


def test_mgcv_options_are_passed_through(in_r):
    x, y = curve()
    fitted = MgcvGam(k=5, bs="cr", method="REML").fit(x, y)
    code = "as.vector(fitted(mgcv::gam(y ~ s(x, k = 5, bs = 'cr'), method = 'REML')))"
    np.testing.assert_allclose(fitted.predict(x), in_r(code, x=into_r(x), y=into_r(y)), atol=1e-10)
    assert np.abs(fitted.predict(x) - MgcvGam().fit(x, y).predict(x)).max() > 0.01


def test_gam_df_is_passed_through(in_r):
    model = GamGam(df=7).fit(*curve()).model
    assert in_r("model$df.residual", model=model).item() == pytest.approx(200 - 8, abs=0.01)


@pytest.mark.parametrize("options", [{"bs": "cr'); stop('run"}, {"method": "best"}, {"k": 500}])
def test_bad_options_give_the_message_of_mgcv(options):
    with pytest.raises(ValueError, match=r"R stopped: (no applicable|unknown smooth|A term has)"):
        MgcvGam(**options).fit(*curve())


@pytest.mark.parametrize("relationship", [MgcvGam(), GamGam()], ids=str)
def test_results_with_an_r_model_can_be_saved(relationship):
    model, file = WangOLS.from_formula("y ~ x", DATA, "y_hat"), io.BytesIO()
    results = model.fit("parametric", relationship=relationship, rng=0)
    results.save(file)
    file.seek(0)
    loaded = type(results).load(file).relationship_fit
    assert loaded.predict([1.0]) == results.relationship_fit.predict([1.0])
