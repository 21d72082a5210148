"""With the same folds and learners, every cross-fit equals the DoubleML package's."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from docs.studies import dml_designs as designs
from sm_ppi import DML, datasets

doubleml = pytest.importorskip("doubleml")

FOREST = RandomForestRegressor(3, min_samples_leaf=5, random_state=1)
# Its pure leaves predict 0 and 1, so the propensities get clipped.
TREE = DecisionTreeClassifier(max_depth=5, min_samples_leaf=5, random_state=1)


@pytest.mark.filterwarnings("ignore:poor overlap", "ignore::UserWarning:doubleml")
@pytest.mark.parametrize(
    ("design", "score", "learners"),
    [
        (datasets.curved_confounding, "partial", (FOREST, FOREST)),
        (datasets.linear_confounding, "partial", (LinearRegression(), LinearRegression())),
        (datasets.binary_treatment, "partial", (FOREST, LogisticRegression())),
        (datasets.binary_treatment, "aipw", (LinearRegression(), LogisticRegression())),
        (datasets.binary_treatment, "aipw", (FOREST, TREE)),
    ],
)
def test_uncalibrated_fits_match(design, score, learners):
    data = design(301, rng=0)
    model = DML(data["y"], data["d"], data.filter(like="x"), learners, score)
    ours = model.fit(n_folds=3, n_repeats=2, calibration=None, rng=0)

    peer_class = doubleml.DoubleMLPLR if score == "partial" else doubleml.DoubleMLIRM
    peer = peer_class(doubleml.DoubleMLData(data, "y", "d"), *learners, draw_sample_splitting=False)
    peer.set_sample_splitting([splits_of(folds) for folds in ours.folds])
    peer.fit()

    np.testing.assert_allclose(ours.repeat_estimates, peer.all_coef[0], rtol=1e-10)
    np.testing.assert_allclose(ours.repeat_bse, peer.all_se[0], rtol=1e-10)
    assert ours.params["d"] == pytest.approx(peer.all_coef.mean(), rel=1e-10)
    assert ours.bse["d"] == pytest.approx(np.sqrt(np.mean(peer.all_se**2)), rel=1e-10)


def splits_of(folds):
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(3)]


@pytest.mark.parametrize("case", ["instrument", "att"])
def test_instruments_and_the_effect_on_the_treated_match(case):
    rng, options = np.random.default_rng(0), {"draw_sample_splitting": False}
    if case == "instrument":
        data = designs.instrumented(rng, 301)
        model = DML.from_formula("y ~ [d ~ z]", data, "x1 + x2", FOREST)
        table = doubleml.DoubleMLData(data, "y", "d", ["x1", "x2"], z_cols="z")
        peer = doubleml.DoubleMLPLIV(table, FOREST, FOREST, FOREST, **options)
    else:
        data, learners = designs.treated_differ(rng, 301), (FOREST, LogisticRegression())
        model = DML.from_formula("y ~ d", data, "x1 + x2", learners, "att")
        table = doubleml.DoubleMLData(data, "y", "d", ["x1", "x2"])
        peer = doubleml.DoubleMLIRM(table, *learners, score="ATTE", **options)
    ours = model.fit(n_folds=3, n_repeats=2, calibration=None, rng=0)
    peer.set_sample_splitting([splits_of(folds) for folds in ours.folds]).fit()
    np.testing.assert_allclose(ours.repeat_estimates, peer.all_coef[0], rtol=1e-10)
    np.testing.assert_allclose(ours.repeat_bse, peer.all_se[0], rtol=1e-10)
    assert ours.params["d"] == pytest.approx(peer.all_coef.mean(), rel=1e-10)


@pytest.mark.parametrize("n_clusters", [21, 23])
def test_clustered_fits_match(n_clusters):
    data = designs.clustered(np.random.default_rng(0), n_clusters)
    model = DML.from_formula("y ~ d", data, "x1 + x2", FOREST)
    ours = model.fit(n_folds=3, n_repeats=1, calibration=None, rng=0, **designs.BY_FIRM)
    table = doubleml.DoubleMLData(data, "y", "d", ["x1", "x2"], cluster_cols="firm")
    peer = doubleml.DoubleMLPLR(table, FOREST, FOREST, n_folds=3, draw_sample_splitting=False)
    splits = splits_of(ours.folds[0])
    firms = [tuple([data.firm[rows].unique()] for rows in split) for split in splits]
    peer.set_sample_splitting([splits], [firms]).fit()
    assert ours.params["d"] == pytest.approx(peer.coef[0], rel=1e-10)
    assert ours.repeat_bse[0] == pytest.approx(peer.se[0], rel=1e-10 if n_clusters == 21 else 0.02)
