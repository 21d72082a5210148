"""Summaries follow statsmodels' ways of editing them, and predictions its ways of asking."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.iolib.table import SimpleTable

from sm_ppi import PPIGLM, PPIOLS
from sm_ppi.results.summaries import Summary
from tests.models.samples import complete, hidden

DATA = hidden()
RESULTS = PPIOLS.from_formula("y ~ x + g", DATA, "y_hat").fit()
OTHER = smf.ols("w ~ z", complete()).fit()
PILOT = pd.DataFrame({"a": [1.5]}, ["pilot"])


def outputs(report):
    texts = report.as_text(), report.as_html(), report.as_latex(), report.as_csv()
    return *texts, str(report), report._repr_html_(), report._repr_latex_()


ADDITIONS = [
    ("summary", lambda s: s.add_extra_txt(["pilot"])),
    ("summary", lambda s: setattr(s, "extra_txt", "pilot")),
    ("summary", lambda s: s.add_table_params(OTHER, xname=["one", "pilot"])),
    ("summary", lambda s: s.add_table_2cols(OTHER, gleft=[("a", ["pilot"])], gright=[("b", [1])])),
    ("summary", lambda s: s.tables.append(SimpleTable([[1]], ["pilot"], ["row"]))),
    ("summary", lambda s: setattr(s.tables[0], "title", "pilot")),
    ("summary", lambda s: setattr(s.tables[1][1][0], "data", "pilot")),
    ("summary", lambda s: s.tables[1].insert(1, ["pilot"], "stub")),
    ("summary2", lambda s: s.add_dict({"Sample": "pilot"})),
    ("summary2", lambda s: s.add_df(PILOT)),
    ("summary2", lambda s: s.add_array(np.array([["pilot"]]))),
    ("summary2", lambda s: s.add_text("pilot")),
    ("summary2", lambda s: s.add_title("pilot")),
    ("summary2", lambda s: s.add_base(OTHER, xname=["one", "pilot"])),
    ("summary2", lambda s: s.tables.insert(0, PILOT)),
    ("summary2", lambda s: s.tables.__setitem__(1, s.tables[1].rename({"x": "pilot"}))),
    ("summary2", lambda s: s.tables[1].insert(0, "pilot", 1)),
    ("summary2", lambda s: s.settings[1].update(float_format="%.1f pilot")),
]


@pytest.mark.parametrize(("kind", "edit"), ADDITIONS)
def test_an_addition_is_in_every_output(kind, edit):
    edit(report := getattr(RESULTS, kind)())
    for text in outputs(report):
        assert "pilot" in text and "T.b" in text


@pytest.mark.parametrize("kind", ["summary", "summary2"])
def test_a_removal_is_in_every_output(kind):
    report = getattr(RESULTS, kind)()
    report.tables.pop(0)
    for text in outputs(report):
        assert "Labeled rows" not in text and "Intercept" in text and "0.975" in text
    report.tables.clear()
    report.extra_txt = report.extra_txt[:0]
    assert not any("Intercept" in text or "Predictions" in text for text in outputs(report))


def test_what_users_add_stays_text():
    first, second = RESULTS.summary(), RESULTS.summary2()
    first.tables.append(SimpleTable([["<b>_"]], title="<b>_"))
    second.add_dict({"<b>_": "<b>_"})
    for report in first, second:
        assert "<b>" not in report.as_html() and ">_" not in report.as_latex()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from("=+-@"), st.text('aA(1,"\r= ').map("{}A1".format), st.floats(-1e300, -1e-9))
def test_csv_holds_no_formula_and_keeps_negative_numbers(sign, rest, number):
    name = sign + rest
    report = Summary(name, {name: name}, [pd.DataFrame({name: [number]}, [name])], [name])
    for text in report.as_csv(), report.tables[1].as_csv():
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        (risky,) = [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]
        assert float(risky) == pytest.approx(number, rel=0.05)


def test_a_series_is_a_row_or_a_column():
    expected = RESULTS.predict(DATA[5:8])
    pd.testing.assert_series_equal(RESULTS.predict(DATA.loc[5]), expected[:1])
    one = PPIOLS.from_formula("y ~ x + I(x**2)", DATA, "y_hat").fit()
    for column in DATA["x"][5:8], DATA["x"][5:8].rename(None):
        pd.testing.assert_series_equal(one.predict(column), one.predict(DATA[5:8]))
    for results, series in (one, DATA["w"]), (RESULTS, DATA["x"]):
        with pytest.raises(ValueError, match="'x'"):
            results.predict(series)
    counts = PPIGLM.from_formula(
        "visits ~ x", DATA, "visits_hat", family="poisson", exposure="weight"
    ).fit()
    assert_allclose(counts.predict(DATA.loc[5]), counts.predict(DATA[5:6]))


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_a_series_suits_an_array_fit(convert):
    y, guess = DATA["y"].to_numpy(), DATA["y_hat"].to_numpy()
    two = PPIOLS(y, convert(DATA[["x", "w"]]), guess).fit()
    for row in pd.Series([2.0, 3.0]), pd.Series({"x": 2.0, "w": 3.0}):
        assert_allclose(two.predict(row), two.params @ [2, 3])
    one = PPIOLS(y, convert(DATA[["x"]]), guess).fit()
    pd.testing.assert_series_equal(
        one.predict(DATA["x"]), (DATA["x"] * one.params.item()).rename(None)
    )


def test_predictions_inherit_from_statsmodels_private_base():
    """No public class has these without assuming a new observation's variance or a GLM's link."""
    prediction = RESULTS.get_prediction(DATA[:3])
    statistic, pvalue = prediction.t_test(1, "larger")
    assert_allclose(prediction.tvalues, prediction.predicted / prediction.se_mean)
    assert_allclose(statistic, (prediction.predicted_mean - 1) / prediction.se)
    assert_allclose(pvalue, stats.t.sf(statistic, prediction.df))
