import pandas as pd
import pytest

from docs.studies import motwani_witten as study


def test_the_study_runs_in_quick_mode(capsys):
    results = study.main(["--quick"])
    assert len(results.groupby([*study.CELL, "method"])) == 52 * 7
    assert len(study.beside_the_authors(results)) == 22 * 6
    assert "beyond 3 SE" in capsys.readouterr().out

    trained = results[results.model != "oracle"].groupby("method").coverage.mean()
    assert trained[["labeled", "ppi", "tuned"]].min() > 0.85
    assert trained[["naive", "wang", "wang parametric", "wang nonparametric"]].max() < 0.7

    authors = pd.read_csv(study.AUTHORS).query("model == 'oracle' and n_labeled == 1600")
    ours = results.query("model == 'oracle' and n_labeled == 1600")
    assert ours.query("method != 'tuned'").se.mean() == pytest.approx(
        authors.mean_se.mean(), rel=0.03
    )
