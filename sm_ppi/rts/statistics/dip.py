"""Evidence of a second mode in sorted samples, one sample to a row."""

import numpy as np

from sm_ppi.rts.statistics.splits import ratio

WINDOW = 0.315  # half the width of a window, in distances between the two centers
TROUGH_WEIGHT = 0.15


def bimodality(samples: np.ndarray) -> np.ndarray:
    """The log of Hartigan's dip times root n, raised where two peaks stand above a trough.

    The dip alone is as large for a chance ripple anywhere as for a trough between the clusters.
    """
    from diptest import dipstat

    dips = np.array([dipstat(sample, allow_zero=False, sort_x=False) for sample in samples])
    bonus = TROUGH_WEIGHT * np.fmax(trough_depth(samples) + 1, 0)
    return np.log(np.sqrt(samples.shape[1]) * dips) + bonus


def trough_depth(samples: np.ndarray) -> np.ndarray:
    """The z-score by which the density at both 2-means centers exceeds that midway between them."""
    size = samples.shape[1]
    centered = samples - samples.mean(axis=1, keepdims=True)
    sums = np.cumsum(centered, axis=1)[:, :-1]
    below = np.arange(1, size)
    cut = np.argmax(sums**2 / (below * (size - below)), axis=1, keepdims=True)
    lower_sum = np.take_along_axis(sums, cut, axis=1)
    lower, upper = lower_sum / below[cut], -lower_sum / (size - below[cut])
    scaled = (centered - lower) * ratio(np.ones(1), WINDOW * (upper - lower))

    def window(position: float) -> np.ndarray:
        return np.maximum(1 - (scaled - position / WINDOW) ** 2, 0)

    def z_score(excess: np.ndarray) -> np.ndarray:
        total = excess.sum(axis=1)
        return ratio(total, np.sqrt(np.maximum(np.vecdot(excess, excess) - total**2 / size, 0)))

    middle = window(0.5)
    return np.minimum(z_score(window(0) - middle), z_score(window(1) - middle))


def flatness(samples: np.ndarray) -> np.ndarray:
    """The central 70% over itself plus the shorter tail: 0.83 if uniform, 0.60 if normal."""
    size = samples.shape[1]
    shoulder, tip = max(round(0.15 * (size - 1)), 1), max(int(0.02 * size), 1)
    low, high = samples[:, shoulder], samples[:, -1 - shoulder]
    tail = np.minimum(low - samples[:, :tip].mean(axis=1), samples[:, -tip:].mean(axis=1) - high)
    return ratio(high - low, high - low + tail, otherwise=1.0)
