"""Choosing the rows to label, beside a fit to the same table."""

from functools import partial

from sm_ppi import PPIOLS
from tests.benchmarks.case import Case
from tests.benchmarks.data import make


def choice(has_labels):
    data = make(1_000_000, 10)
    formula = f"y ~ {data.terms}"
    table = data.frame if has_labels else data.frame.drop(columns="y")
    return (
        partial(PPIOLS.choose_labels, formula, table, "y_hat", n=1000, rng=0),
        lambda: PPIOLS.from_formula(formula, data.frame, "y_hat").fit().conf_int(),
    )


CASES = [
    Case("choose_labels, 1,000,000 x 10, first batch", partial(choice, False), "our fit", 0.2),
    Case("choose_labels, 1,000,000 x 10, later batch", partial(choice, True), "our fit", 0.2),
]
