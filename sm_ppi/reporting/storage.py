"""Every saved file calls ``sm_ppi.reporting.storage.restore``: never move or rename it."""

from sm_ppi.storage.files import restore

__all__ = ["restore"]
