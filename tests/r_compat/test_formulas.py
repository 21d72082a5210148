"""A formula in R's spelling gives the model that lm fits, or an error. Never another model."""

import numpy as np
import pytest

from r_compat import to_r
from sm_ppi import PPIOLS
from tests.r_compat.studies import DATA

SURVEY = DATA.assign(**{"my.x": DATA["z"], "two words": DATA["z2"]})
SAME = [
    "I(x^2)",
    "I(year^2)",
    "I(-x^2 + v)",
    "(x + v + z)^2",
    "x + v^2",
    "log(w) + factor(year)",
    "my.x + `two words`",
    "g / x",
    "0 + g:x",
]
REFUSED = {
    "I(2^year * x)": "is a power in R",
    "I(x > 0 & v > 0)": "bind before comparisons",
    "poly(x, 2)": "is R's",
    "x + offset(v)": "is R's",
    "x | firm": "absorb=",
    "x %in% g": "neither a column nor Python code",
}


@pytest.mark.r
@pytest.mark.parametrize("terms", SAME)
def test_same_fit_as_lm(terms, in_r):
    ours = PPIOLS.from_formula(f"y - y_hat ~ {terms}", SURVEY).fit("labeled")
    code = "as.vector(fitted(lm(as.formula(formula), survey)))"
    theirs = in_r(code, formula=f"y ~ {terms}", survey=to_r(SURVEY))
    np.testing.assert_allclose(ours.predict(), theirs, atol=1e-9)


@pytest.mark.parametrize("terms", REFUSED)
def test_other_spellings_are_refused(terms):
    with pytest.raises(ValueError, match=REFUSED[terms]):
        PPIOLS.from_formula(f"y - y_hat ~ {terms}", SURVEY)
