"""Saved results: a pickle of the format version and, as bytes, the results themselves.

The version is read before any class is looked up, so a file from a later release gets a clear
error. Keep what is stored to builtins, NumPy arrays and this package's own classes: pandas,
patsy and scikit-learn objects do not survive upgrades of those libraries.
"""

import pickle
from typing import Any

from statsmodels.iolib.smpickle import load_pickle, save_pickle

FORMAT_VERSION = 1


def restore(version: int, payload: bytes) -> Any:
    """Every saved file names this function: never move or rename it."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"these results are in format {version}, and this sm_ppi reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sm_ppi to open them."
        )
    return pickle.loads(payload)


class _Envelope:
    def __init__(self, payload: bytes) -> None:
        self.payload = payload

    def __reduce__(self) -> tuple[Any, tuple[int, bytes]]:
        return restore, (FORMAT_VERSION, self.payload)


class Storable:
    """``save`` and ``load``. List it before the statsmodels base class."""

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write the results to a path or an open file.

        With ``remove_data`` the file holds no rows of data; the object in memory keeps them.
        """
        import cloudpickle

        # Pickled before the file is opened, so that a failure cannot destroy an earlier file.
        payload = cloudpickle.dumps(self._without_data() if remove_data else self, protocol=5)
        save_pickle(_Envelope(payload), fname)

    def _without_data(self) -> Any:
        """A copy that holds no rows of data. Override it if the results hold any."""
        return self

    @classmethod
    def load(cls, fname: Any) -> Any:
        """Read results that ``save`` wrote. Like any pickle, the file must be one you trust."""
        return load_pickle(fname)
