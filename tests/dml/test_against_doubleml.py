"""With the same folds and learners, every cross-fit equals the DoubleML package's."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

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
    peer.set_sample_splitting(
        [
            [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(3)]
            for folds in ours.folds
        ]
    )
    peer.fit()

    np.testing.assert_allclose(ours.repeat_estimates, peer.all_coef[0], rtol=1e-10)
    np.testing.assert_allclose(ours.repeat_bse, peer.all_se[0], rtol=1e-10)
    assert ours.params["d"] == pytest.approx(peer.all_coef.mean(), rel=1e-10)
    assert ours.bse["d"] == pytest.approx(np.sqrt(np.mean(peer.all_se**2)), rel=1e-10)
