import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, StackingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sm_ppi.learning.cross_prediction import cross_predict
from sm_ppi.learning.features import Features
from sm_ppi.learning.learners import prepare_learner
from sm_ppi.learning.runner import run_tasks

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": RNG.choice(list("pq"), 300)})
Y = X[:, 0] + np.abs(X[:, 1]) + RNG.normal(size=300)
FOLDS = np.arange(300) % 3
NUMBERS = Features(X)


def predict(estimator, features=NUMBERS, target=Y, weights=None, is_factor=False):
    learner = prepare_learner("outcome", estimator, features, target, "y", is_factor)
    folds = np.arange(len(target)) % 3
    return cross_predict(learner, features, target, folds, np.random.default_rng(0), weights)


def by_sklearn(estimator, features, target=Y, **options):
    return cross_val_predict(estimator, features, target, cv=PredefinedSplit(FOLDS), **options)


@pytest.mark.parametrize(
    "step",
    [
        make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough"),
        make_column_transformer((StandardScaler(), make_column_selector("a"))),
        FunctionTransformer(lambda table: table[["b"]]),
    ],
)
def test_a_pipeline_that_names_columns_gets_the_table(step):
    pipeline = make_pipeline(step, Ridge())
    ours = predict(pipeline, Features(X, TABLE)).values
    np.testing.assert_allclose(ours, by_sklearn(pipeline, TABLE))


def test_a_pipeline_that_counts_columns_gets_numbers():
    pipeline = make_pipeline(FunctionTransformer(lambda x: x[:, :1]), Ridge())
    np.testing.assert_allclose(
        predict(pipeline, Features(X, TABLE)).values, by_sklearn(pipeline, X)
    )


def test_text_gives_a_chance_for_each_class():
    classes = np.digitize(Y, [0, 1.5]).astype(float)
    text = pd.Series([f"w{round(a)}x v{round(b)}x" for a, b in X + 5])
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    ours = predict(pipeline, Features(None, text), classes, is_factor=True).values
    np.testing.assert_allclose(ours, by_sklearn(pipeline, text, classes, method="predict_proba"))


def test_the_default_stack_gives_a_chance_for_each_class():
    x = RNG.normal(size=(1500, 2))
    chances = special.softmax(np.c_[0 * x[:, 0], x[:, 0], 2 * (x[:, 1] > 0)], axis=1)
    classes = 1.0 * (RNG.random((1500, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    ours = predict(None, Features(x), classes, is_factor=True).values
    np.testing.assert_allclose(ours.sum(axis=1), 1)
    assert np.mean((ours - chances) ** 2) < 0.1 * chances.var(axis=0).mean()


def test_unknown_targets_are_predicted_but_not_learned_from():
    target = np.where(np.arange(300) < 90, Y, np.nan)
    ours = predict(DummyRegressor(), target=target).values
    np.testing.assert_allclose(ours, [np.nanmean(target[fold != FOLDS]) for fold in FOLDS])


def test_weights_reach_a_pipelines_last_step():
    weights = np.exp(Y / 2)
    ours = predict(make_pipeline(StandardScaler(), LinearRegression()), weights=weights).values
    theirs = by_sklearn(LinearRegression(), X, params={"sample_weight": weights})
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("estimator", [None, KNeighborsRegressor(50)])
def test_weights_move_every_learner_to_the_weighted_mean(estimator):
    target = 1.0 * (RNG.random(300) < 0.5)
    ours = predict(estimator, target=target, weights=1 + 3 * target).values
    assert ours.mean() == pytest.approx(np.average(target, weights=1 + 3 * target), abs=0.04)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.floats(1e-6, 1e6))
def test_the_shares_are_the_best_mixture(neighbors, units):
    stack = predict([Ridge(), KNeighborsRegressor(neighbors)], target=Y * units)
    first, second = stack.candidates / units
    best = optimize.minimize_scalar(
        lambda share: np.mean((Y - share * first - (1 - share) * second) ** 2), bounds=(0, 1)
    )
    np.testing.assert_allclose(stack.shares, [best.x, 1 - best.x], atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "takes_missing"),
    [
        (None, True),
        (HistGradientBoostingRegressor(max_iter=2), True),
        (GridSearchCV(make_pipeline(SimpleImputer(), Ridge()), {}, cv=2), True),
        (make_pipeline(StandardScaler(), Ridge()), False),
        ([None, Ridge()], False),
    ],
)
def test_which_learners_take_missing_values(estimator, takes_missing):
    gaps = Features(np.where(np.arange(600).reshape(300, 2) == 5, np.nan, X))
    assert prepare_learner("outcome", estimator, gaps, Y, "y").takes_missing == takes_missing


FROZEN = FrozenEstimator(Ridge().fit(X, Y))


@pytest.mark.parametrize(
    "estimator",
    [
        FROZEN,
        [Ridge(), FROZEN],
        make_pipeline(StandardScaler(), FROZEN),
        StackingRegressor([("frozen", FROZEN)]),
        GridSearchCV(make_pipeline(Ridge()), {"ridge": [FROZEN]}),
    ],
)
def test_a_frozen_estimator_is_refused(estimator):
    with pytest.raises(ValueError, match="FrozenEstimator"):
        predict(estimator)


def test_the_multiprocessing_backend_takes_a_lambda():
    with joblib.parallel_config("multiprocessing"):
        assert run_tasks(lambda f, task: f(task), lambda x: 2 * x, [1, 2], n_jobs=2) == [2, 4]
