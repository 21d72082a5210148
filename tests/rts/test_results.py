"""What a user reads, plots and saves."""

import copy
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from statsmodels.base.model import Results

from docs.studies import guo_shah
from sm_ppi import RTSTest, rts
from tests.rts.functions import QUICK, half_mean, normal_rows


@pytest.fixture(scope="module")
def model():
    return RTSTest(normal_rows(), half_mean, null="normal")


@pytest.mark.parametrize("rng", [None, np.random.default_rng(3), np.int64(7)])
def test_the_seed_in_the_summary_repeats_the_run(model, rng):
    results = model.fit(**QUICK | {"rng": rng})
    seed = int(re.search(r"Seed: +(\d+)", str(results.summary()))[1])
    again = model.fit(**QUICK | {"rng": seed})
    assert np.array_equal(again.subsample_statistics, results.subsample_statistics)
    assert str(again.summary()) == str(results.summary())


def test_defaults():
    results = RTSTest(normal_rows(1000), rts.SplitMean()).fit(rng=0)
    assert isinstance(results, Results)
    assert results.subsample_statistics.shape == (1000, 50)
    assert results.subsample_size == round(1000 / np.log(1000))
    assert results.statistic == pytest.approx(results.split_statistics.mean())


def test_tidy_and_glance(model):
    results = model.fit(aggregate=("mean", "max"), **QUICK)
    tidy, glance = results.tidy().set_index("term"), results.glance().iloc[0]
    assert tidy.loc["max", "p.value"] == model.fit(aggregate="max", **QUICK).pvalue
    assert tidy.loc["adaptive", "p.value"] == glance["p.value"] == results.pvalue
    assert glance["statistic"] == tidy.loc[["mean", "max"], "p.value"].min()


def test_the_plot_marks_the_observed_aggregate(model):
    results, ax = model.fit(**QUICK), Figure().subplots()
    assert results.plot(ax) is ax.figure
    assert ax.lines[0].get_xdata()[0] == results.statistic
    assert ax.patches[0].get_x() == pytest.approx(results.null_distribution.min())


def test_names_stay_text(model):
    summary = model.fit(aggregate={"<b>50%_off</b>": np.mean}, **QUICK).summary()
    assert "&lt;b&gt;50%_off" in summary.as_html() and "<b>" not in summary.as_html()
    assert r"50\%\_off" in summary.as_latex()


def test_saved_results_hold_no_data_and_report_the_same(model, tmp_path):
    results = model.fit(aggregate=["mean", lambda row: row.max()], **QUICK)
    results.save(tmp_path / "results.pickle")
    loaded = rts.RTSResults.load(tmp_path / "results.pickle")
    assert loaded.model is None and results.model is model
    assert str(loaded.summary()) == str(results.summary()) == str(copy.copy(results).summary())


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_short_run_shows_progress_only_on_request(model, progress, capsys, monkeypatch):
    monkeypatch.setattr("sm_ppi.learning.runner.SECONDS_BEFORE_PROGRESS", 3600)
    model.fit(progress=progress, **QUICK)
    assert ("subsampling" in capsys.readouterr().err) == bool(progress)


def test_the_study_runs(capsys):
    pytest.importorskip("diptest")
    guo_shah.main(["--quick"])
    assert re.search(r"\| Effect on the spread \| 1.000 ", capsys.readouterr().out)
