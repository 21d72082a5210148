"""A result's design matrices, as R gets them."""

from typing import Any

import numpy as np

from sm_ppi.numerics.rows import Rows, Stored
from sm_ppi.sampling.sample import Sample

MAX_CELLS = 10_000_000
MAX_COLUMNS = 500


def checkable_sample(results: Any) -> Sample:
    """The fit's sample, if R can hold it."""
    sample = results.model.sample  # refuses results whose data was removed
    sample = getattr(results, "sample", sample)  # with the fit's clusters, if it can have any
    if not isinstance(sample.unlabeled, Stored):
        raise ValueError(
            "cross_check needs the rows in memory, and these results streamed a Dask DataFrame. "
            "Fit data.compute(), or a sample of it, and check that."
        )
    about = sample.about
    require_size(about.n_labeled + about.n_unlabeled, len(about.columns))
    return sample


def require_size(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS or n_columns > MAX_COLUMNS:
        raise ValueError(
            f"cross_check takes up to {MAX_CELLS:,} numbers in up to {MAX_COLUMNS} columns, and "
            f"this fit has {n_rows:,} rows of {n_columns:,}. Check a smaller fit of the same model."
        )


def rows_for_r(rows: Rows, n_regressors: int, first_row: int = 0) -> dict[str, Any]:
    """``unit`` is what the jackknife leaves out: the cluster, or else the row itself."""
    return {
        "y": rows.endog,
        "X": rows.exog[:, :n_regressors],
        "Z": rows.exog[:, n_regressors:],
        "w": rows.masses,
        "offset": np.zeros(len(rows)) if rows.offset is None else rows.offset,
        "unit": 1 + (first_row + np.arange(len(rows)) if rows.groups is None else rows.groups),
    }


def sample_for_r(sample: Sample) -> dict[str, Any]:
    width = sample.about.n_regressors
    return {
        "gold": rows_for_r(sample.gold, width),
        "proxy": rows_for_r(sample.proxy, width),
        "unlabeled": rows_for_r(sample.unlabeled.collect(), width, len(sample.gold)),
    }
