from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from statsmodels.iolib.summary2 import summary_col

from sm_ppi import PPIOLS, WangOLS

METHODS = ["analytic", "analytic_code", "parametric", "nonparametric"]


def fit(frame, method="analytic", formula="y ~ x + z", **options):
    return WangOLS.from_formula(formula, frame, "y_hat").fit(method, **{"rng": 0} | options)


@pytest.mark.parametrize("method", METHODS)
def test_every_form_of_input_gives_the_same_fit(frame, method):
    before = frame.copy()
    y, y_hat, x = frame.y.to_numpy(), frame.y_hat.to_numpy(), np.c_[np.ones(1000), frame.x, frame.z]
    messy = frame.astype({"y": "Float64", "x": "float64[pyarrow]"}).set_axis([7] * 1000)
    messy = pd.concat([messy, messy[:2].assign(z=np.nan)])
    models = [
        WangOLS.from_formula("y ~ x + z", messy, {"y": "y_hat"}),
        WangOLS.from_formula("y ~ x + z", frame[:150], "y_hat", unlabeled=frame[150:]),
        WangOLS(y[:, None], x, y_hat),
        WangOLS(
            y[:150], x[:150], y_hat[:150], exog_unlabeled=x[150:], predicted_unlabeled=y_hat[150:]
        ),
    ]
    expected = fit(frame, method).conf_int().to_numpy()
    for model in models:
        assert np.asarray(model.fit(method, rng=0).conf_int()) == pytest.approx(expected, rel=1e-9)
    assert models[0].fit().n_dropped == 2
    assert isinstance(models[2].fit(method).params, np.ndarray)
    pd.testing.assert_frame_equal(frame, before)


def test_a_transform_of_the_outcome_applies_to_the_predictions(frame):
    raw = frame.assign(y=np.exp(frame.y), y_hat=np.exp(frame.y_hat))
    logged = fit(raw, formula="np.log(y) ~ x + z")
    pd.testing.assert_series_equal(logged.params, fit(frame).params)


@pytest.mark.parametrize("method", ["analytic", "nonparametric"])
@pytest.mark.parametrize("change", [lambda f: f.assign(y_hat=0.3), lambda f: f.dropna()])
def test_with_nothing_to_correct_the_fit_is_labeled_only(frame, change, method):
    results = fit(change(frame), method)
    labeled = PPIOLS.from_formula("y ~ x + z", frame, "y_hat").fit("labeled", cov_type="HC3")
    pd.testing.assert_frame_equal(results.tidy(), labeled.tidy())
    assert results.method == "labeled"
    assert "labeled rows alone" in results.summary().as_text()


@pytest.mark.parametrize("method", METHODS)
def test_statsmodels_tools_work_by_name(frame, method):
    results = fit(frame, method, "y ~ x + g")
    assert results.t_test("x = 0").pvalue == pytest.approx(results.pvalues["x"])
    assert results.f_test("x = 0").fvalue == pytest.approx(results.tvalues["x"] ** 2)
    at = results.get_prediction(pd.DataFrame({"x": [0], "g": ["a"]})).summary_frame()
    assert list(at.iloc[0, :2]) == pytest.approx([results.params.iloc[0], results.bse.iloc[0]])
    assert list(results.wald_test_terms().table.index) == ["Intercept", "g", "x"]
    assert f"{results.params['x']:.4f}" in summary_col([results]).as_text()


@pytest.mark.parametrize("remove_data", [False, True])
def test_results_survive_saving(frame, tmp_path, remove_data):
    results = fit(frame, "parametric", relationship="mgcv")
    results.save(tmp_path / "fit.pickle", remove_data=remove_data)
    loaded = results.load(tmp_path / "fit.pickle")
    assert loaded.summary().as_text() == results.summary().as_text()
    assert (loaded.relationship_fit is None) == remove_data


def test_names_stay_text_in_both_tables(frame):
    frame["g"] = frame.g.replace("b", "b<i>_1")
    summary = fit(frame, formula="y ~ g").summary()
    assert summary.as_html().count("b&lt;i&gt;_1") == summary.as_latex().count(r"\_1") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "x"}, "no valid form for weights"),
        ({"absorb": "g"}, "no valid form for absorb"),
        ({"label_prob": "estimate"}, "no valid form for a label_prob"),
        ({"label_prob": np.full(1000, 0.15)}, "no valid form for a label_prob"),
        ({"predicted": {"y": "y_hat", "x": "z"}}, r"predicted regressor \('x'\)"),
    ],
)
def test_options_without_a_valid_form_are_refused(frame, options, message):
    with pytest.raises(ValueError, match=f"{message}.*PPIOLS"):
        WangOLS.from_formula("y ~ x", frame, **{"predicted": "y_hat"} | options)


def relationship_with(**fitted):
    return SimpleNamespace(fit=lambda predicted, gold: SimpleNamespace(**fitted))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "tuned"}, "method must be one of"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "g"}}, "no valid form for clusters"),
        ({"relationship": "loess"}, "'loess' is unknown"),
        ({"n_boot": 1}, "n_boot"),
        ({"n_boot": 50.5}, "n_boot"),
        ({"n_boot": 10**9}, "100,000"),
        ({"method": "nonparametric", "n_boot": 3}, "from 4"),
        ({"relationship": relationship_with(predict=np.sin)}, "sigma"),
        ({"relationship": relationship_with(predict=np.mean, sigma=1)}, "each prediction"),
    ],
)
def test_bad_fit_options_are_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, **{"method": "parametric"} | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f[:153], "too few unlabeled rows"),
        (lambda f: f[140:], "more than 10 labeled rows"),
        (lambda f: f.assign(z=f.index < 3), r"unlabeled rows alone, and on them 'z\[T.True\]'"),
        (
            lambda f: f.assign(z=pd.Categorical(np.minimum(f.index % 500, 8))),
            "very few",
        ),
    ],
)
def test_data_that_the_method_cannot_fit_is_refused(frame, change, message):
    with pytest.raises(ValueError, match=message):
        fit(change(frame), "parametric", relationship="mgcv")


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.drop(columns="z"),
        lambda f: f.assign(z=2 * f.x),
        lambda f: f.assign(y=np.nan),
        lambda f: f.assign(y_hat=np.inf),
        lambda f: f.assign(x=np.sort(f.x)),
        lambda f: f.assign(y_hat=f.y_hat.where(f.index >= 100)),
    ],
)
def test_bad_data_gets_the_errors_of_ppiols(frame, change):
    messages = []
    for model in (PPIOLS, WangOLS):
        with pytest.raises(ValueError) as error:
            model.from_formula("y ~ x + z", change(frame), "y_hat").fit()
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_stating_that_labels_are_random_skips_the_check(frame):
    frame["x"] = np.sort(frame.x)
    assert WangOLS.from_formula("y ~ x", frame, "y_hat", label_prob="equal").fit().n_labeled == 150


def test_real_text_annotations(real_data):
    data = real_data("politeness")
    data["polite"] = data.polite.where(np.random.default_rng(0).random(len(data)) < 0.1)
    model = WangOLS.from_formula("polite ~ hedge + first_person_pl", data, "polite_gpt4o")
    analytic, bootstrap = model.fit(), model.fit("parametric", n_boot=400, rng=0)
    # The predictions take two values, so the spline is the analytic form's line.
    assert (abs(bootstrap.params - analytic.params) < 0.25 * analytic.bse).all()
