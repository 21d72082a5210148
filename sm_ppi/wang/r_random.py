"""R's ``set.seed(seed); sample(n, size)``, which decides where mgcv puts its knots."""

import numpy as np

_STATE_WORDS = 624
_WARM_UP = 51


def r_sample(n: int, size: int, seed: int) -> np.ndarray:
    """The zero-based positions that R 3.6 and later draw without replacement."""
    twister = _seeded_twister(seed)
    remaining = np.arange(n)
    chosen = np.empty(size, dtype=int)
    for draw in range(size):
        position = _below(n - draw, twister)
        chosen[draw] = remaining[position]
        remaining[position] = remaining[n - draw - 1]
    return chosen


def _seeded_twister(seed: int) -> np.random.MT19937:
    """R fills the Mersenne Twister's state from a linear congruential sequence."""
    words = [seed := (69069 * seed + 1) % 2**32 for _ in range(_WARM_UP + _STATE_WORDS)]
    twister = np.random.MT19937()
    key = np.array(words[_WARM_UP:], dtype=np.uint32)
    twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": _STATE_WORDS}}
    return twister


def _below(limit: int, twister: np.random.MT19937) -> int:
    """Rejection sampling on the top 16 bits of successive outputs."""
    bits = (limit - 1).bit_length()
    while True:
        value = 0
        for _ in range(bits // 16 + 1):
            value = value << 16 | twister.random_raw() >> 16
        if (candidate := value % 2**bits) < limit:
            return candidate
