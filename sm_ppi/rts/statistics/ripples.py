"""The step of a grid that survives only as ripples, as when principal components are dropped."""

import numpy as np

# In SDs. Five evenly spaced clusters are further apart than this, so they stay clusters.
LONGEST_STEP = 2 / 3
BINS_PER_SD, N_BINS, MOST_ROWS = 128, 4096, 2000
# A periodogram's values are about 1 by chance, and exceed this once in 160,000.
LEAST_PEAK = 12
# Clusters and edges raise the lower frequencies too, and a grid does not.
LOWER_BAND, LEAST_RISE = (0.4, 0.7), 4


def ripple_step(points: np.ndarray, hunted: np.ndarray) -> float:
    """The longest period that stands out in the rows' density along the hunts; or else 0."""
    some = points[:: len(points) // MOST_ROWS + 1] @ hunted.T
    if not (width := some.clip(*np.quantile(some, [0.01, 0.99], axis=0)).std() / BINS_PER_SD):
        return 0.0
    bins = (np.floor(points @ direction / width) % N_BINS for direction in hunted)
    counts = [np.bincount(each.astype(int), minlength=N_BINS) for each in bins]
    power = np.mean(np.abs(np.fft.rfft(counts)) ** 2, axis=0) / len(points)
    for waves in np.flatnonzero(power > LEAST_PEAK):
        low, high = (int(share * waves) for share in LOWER_BAND)
        is_fine = waves * LONGEST_STEP * BINS_PER_SD > N_BINS
        is_peak = power[waves] == power[high : 2 * waves + 1 - high].max()
        if is_fine and is_peak and power[waves] > LEAST_RISE * power[low:high].max():
            return float(width * N_BINS / waves)
    return 0.0
