"""Every way to give one or two columns of cluster IDs."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pytest

from sm_ppi import PPIOLS
from sm_ppi.numerics.rows import gather
from sm_ppi.sampling.clusters import clusters_name
from tests.models.samples import assert_same_fit, hidden

DATA = hidden().assign(firm=lambda d: "f" + d["firm"].astype(str)).set_axis(np.arange(600)[::-1])
BOTH = DATA[["firm", "year"]]


def clustered(data, groups):
    sample = PPIOLS.from_formula("y ~ x", data, "y_hat").sample
    return sample.origin.clustered(sample, groups)


@pytest.mark.parametrize(
    ("data", "groups", "name"),
    [
        (DATA, ["firm", "year"], "firm and year"),
        (DATA, BOTH.columns, "firm and year"),
        (DATA, BOTH, "firm and year"),
        (DATA, polars.from_pandas(BOTH), "firm and year"),
        (DATA, ("firm", DATA["year"].to_numpy()), "firm and groups[1]"),
        (DATA, BOTH.to_numpy(), "groups[0] and groups[1]"),
        (DATA, BOTH.to_numpy().tolist(), "groups[0] and groups[1]"),
        (dd.from_pandas(DATA, npartitions=3, sort=False), ["firm", "year"], "firm and year"),
    ],
)
def test_two_ways_give_cells_and_each_cells_clusters(data, groups, name):
    sample = clustered(data, groups)
    cells = np.concatenate([sample.gold.groups, gather(sample.unlabeled).groups])
    assert clusters_name(groups) == name
    assert sample.n_groups == len(BOTH.drop_duplicates()) == len(set(cells))
    for way, column in zip(sample.ways, BOTH, strict=True):
        assert len(way) == sample.n_groups
        assert (pd.factorize(way[cells])[0] == pd.factorize(DATA[column])[0]).all()


@pytest.mark.parametrize("groups", [["firm"], [DATA["firm"]], DATA[["firm"]], list(DATA["firm"])])
def test_a_list_of_one_is_one_way(groups):
    model = PPIOLS.from_formula("y ~ x", DATA, "y_hat")
    assert_same_fit(*(model.fit(cov_kwds={"groups": each}) for each in (groups, "firm")))
    assert clustered(DATA, groups).ways == ()


@pytest.mark.parametrize("hold", [lambda d: d, lambda d: dd.from_pandas(d, npartitions=2)])
def test_each_way_needs_its_ids_on_the_rows_that_are_used(hold):
    data = DATA.assign(year=DATA["year"].mask(DATA.index < 3))
    with pytest.raises(ValueError, match="'year' is missing in 3 rows"):
        clustered(hold(data), ["firm", "year"])
    assert clustered(hold(data.assign(x=data["x"].mask(data.index < 3))), ["firm", "year"]).ways
    with pytest.raises(ValueError, match="groups has 3 columns"):
        clustered(hold(data), ["firm", "year", "g"])
