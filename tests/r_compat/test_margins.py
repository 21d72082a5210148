"""Marginal effects against R's marginaleffects."""

import pytest
from numpy.testing import assert_allclose

from r_compat import to_r
from tests.results.test_margins import FULL, model

pytestmark = [
    pytest.mark.r("marginaleffects", "sandwich"),
    pytest.mark.filterwarnings("ignore:No row is unlabeled"),
]
FAMILIES = {
    "logit": ("yes", "binomial"),
    "poisson": ("visits", "poisson"),
    "linear": ("y", "gaussian"),
}


@pytest.mark.parametrize(
    ("link", "right", "method", "fixed"),
    [
        ("logit", "age + I(age^2) + g * x + d", "dydx", {}),
        ("poisson", "log(age) * g + year + flag:x", "dydx", {"x": 0.5, "g": "b"}),
        ("poisson", "log(age) * x + I(x^2)", "eyex", {}),
        ("linear", "age * x * g + I(x^3)", "dydx", {}),
    ],
)
def test_effects_and_their_errors_equal_marginaleffects(in_r, link, right, method, fixed):
    outcome, family = FAMILIES[link]
    factored = FULL.astype({"year": "category"})
    theirs = in_r(
        f"""
        fit <- glm({outcome} ~ {right}, {family}, data, control = list(epsilon = 1e-14))
        found <- marginaleffects::avg_slopes(
          fit, newdata = rows, slope = "{method}", vcov = sandwich::vcovHC(fit, "HC0"),
          numderiv = list("fdcenter", eps = 1e-4), eps = 1e-3
        )
        data.frame(found)[c("term", "estimate", "std.error")]
        """,
        data=to_r(factored),
        rows=to_r(factored.assign(**fixed)),
    )
    fit = model(right, factored, link).fit(cov_type="HC0")
    ours = fit.get_margeff(method=method, atexog=fixed, dummy=method == "dydx").tidy()
    ours["term"] = ours["term"].str.replace(r"\[.*", "", regex=True)
    ours = ours.sort_values("term", kind="stable")
    assert list(ours["term"]) == list(theirs["term"])
    assert_allclose(ours["estimate"], theirs["estimate"], 1e-5)
    assert_allclose(ours["std.error"], theirs["std.error"], 1e-3)
