"""The arguments of ``DML.fit``, checked."""

import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from sm_ppi.debias.settings import Settings, checked_settings
from sm_ppi.learning.subsampling import checked_count
from sm_ppi.sampling.clusters import require_ids, ways_of
from sm_ppi.sampling.origin import Origin

DEFAULT_N_SUBSAMPLES = 100
LEAST_N_SUBSAMPLES = 10
COV_TYPES = ("HC0", "HC3", "cluster")


def checked_n_subsamples(calibration: str | None, n_subsamples: int | None) -> int:
    """Zero stands for no calibration."""
    if calibration not in ("rts", None):
        raise ValueError(f"calibration must be 'rts' or None; got {calibration!r}.")
    if calibration is None:
        if n_subsamples is not None:
            warnings.warn("n_subsamples has no use with calibration=None.", stacklevel=3)
        return 0
    if n_subsamples is None:
        return DEFAULT_N_SUBSAMPLES
    return checked_count(n_subsamples, "n_subsamples", LEAST_N_SUBSAMPLES)


def checked_covariance(
    cov_type: str | None, cov_kwds: Mapping[str, Any] | None, is_classic: bool
) -> tuple[Settings, Any]:
    """The final regression's settings, and the cluster IDs or their column's name."""
    if cov_type is not None and cov_type not in COV_TYPES:
        raise ValueError(f"cov_type must be one of {COV_TYPES}; got {cov_type!r}.")
    if cov_type is None and is_classic and (cov_kwds or {}).get("groups") is None:
        cov_type = "HC0"
    about: Any = SimpleNamespace(absorb=[], n_unlabeled=1)  # so "HC3" always has the corrections
    return checked_settings(about, "tuned", None, cov_type, cov_kwds, None)


def cluster_codes(origin: Origin, groups: Any) -> np.ndarray:
    """The kept rows' clusters, numbered from 0 without gaps."""
    (name, ids), *others = ways_of(groups)
    if others:
        raise ValueError(
            "DML clusters in one way, since no folds can keep the clusters of two ways whole. "
            "Pass the column within which rows depend on each other most."
        )
    codes = origin.codes(ids, name)[0]
    require_ids(int(np.count_nonzero(codes < 0)), name)
    return np.unique(codes, return_inverse=True)[1]
