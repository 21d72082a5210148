"""One row of the benchmark table."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """``prepare()`` makes the data, untimed, and returns our call and the peer's (or None)."""

    job: str
    prepare: Callable
    peer: str = ""
    target: float | None = None  # the least acceptable ratio of the peer's time to ours
