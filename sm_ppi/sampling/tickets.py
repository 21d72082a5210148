"""Probabilities as whole tickets in a lottery, which is how ``choose_labels`` states them.

Whole numbers add up exactly, so a draw has exactly its size and its probabilities. The number of
tickets is a prime, which no other source of probabilities divides by. A column that has been
through a CSV therefore still shows that it is such a draw, of what, and of how many.
"""

from math import remainder

import numpy as np

ROW_TICKETS = 2_147_483_647
CLUSTER_TICKETS = 2_147_483_629
_ROUNDING = 1e-5  # of a ticket; R writes 15 digits


def is_whole_tickets(chance: float) -> bool:
    return any(abs(remainder(chance * n, 1)) < _ROUNDING for n in (ROW_TICKETS, CLUSTER_TICKETS))


def tickets_behind(chances: np.ndarray) -> int:
    """The tickets of certainty if these are a draw's probabilities, and otherwise 0."""
    chances = chances[(chances > 1 / ROW_TICKETS) & (chances < 1)]
    for certain in (ROW_TICKETS, CLUSTER_TICKETS) if len(chances) else ():
        held = chances * certain
        if np.abs(held - np.rint(held)).max() < _ROUNDING:
            return certain
    return 0


def as_tickets(chances: np.ndarray, certain: int, total: int, order: np.ndarray) -> np.ndarray:
    """Rounded to add up to ``total`` certainties. The first units in ``order`` take up the rest."""
    tickets = np.rint(chances * certain).astype(np.int64)
    while rest := total * certain - int(tickets.sum()):
        # No unit becomes certain or impossible, or ceases to be.
        is_free = (tickets > (rest < 0)) & (tickets < certain - (rest > 0))
        if not len(free := order[is_free[order]][: abs(rest)]):
            break
        tickets[free] += np.sign(rest)
    return tickets


def draw(tickets: np.ndarray, certain: int, rng: np.random.Generator) -> np.ndarray:
    """Madow's systematic sample: the positions that hold every ``certain``-th ticket."""
    ends = np.cumsum(tickets)
    return np.searchsorted(ends, np.arange(rng.integers(certain), ends[-1], certain), "right")
