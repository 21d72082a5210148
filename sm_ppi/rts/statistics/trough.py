"""Evidence that the middle is sparser than both sides, in sorted samples, one sample to a row."""

import numpy as np
from scipy import special

from sm_ppi.rts.statistics.splits import ratio, soften

# Three windows side by side, on the scale that puts these quantiles at -1 and 1. They suit two
# clusters of similar size that only just part.
QUANTILE = 0.12
MIDDLE_WIDTH, SIDE_WIDTH = 0.34, 0.28
# The windows move toward the smaller cluster, by this multiple of the clipped mean.
SHIFT = 1.3
# Root n times that mean has standard deviation 0.5 under a flat density; it counts a little less.
TILT_UNIT = 0.625
# Of the two z-scores under a flat density, which share the middle window.
CORRELATION = SIDE_WIDTH / (SIDE_WIDTH + MIDDLE_WIDTH)
# A flat top gives z-scores in these ranges about one time in ten, and past them hardly ever.
PEAKED_RANGE, LOPSIDED_RANGE = (-2.6, -1.8), (1.6, 3.0)
EVEN_SHARE, LOPSIDED_SHARE = 0.97, 0.6


class Troughs:
    """The z-score by which the sparser side is denser than the middle, and how uneven they are."""

    def __init__(self, samples: np.ndarray) -> None:
        size = samples.shape[1]
        outside = round(QUANTILE * (size - 1))
        low, high = samples[:, [outside, -1 - outside]].T[..., None]
        scaled = (2 * samples - (low + high)) * ratio(np.ones(1), high - low, 0.0)
        tilt = np.clip(scaled, -1, 1).mean(axis=1)
        scaled += SHIFT * tilt[:, None]

        def window(center: float, width: float) -> np.ndarray:
            return np.maximum(width**2 - (scaled - center) ** 2, 0) / width**3

        def z_score(excess: np.ndarray) -> np.ndarray:
            return ratio(excess.sum(axis=1), np.sqrt(np.vecdot(excess, excess)), 0.0)

        middle, apart = window(0, MIDDLE_WIDTH), MIDDLE_WIDTH + SIDE_WIDTH
        left, right = (z_score(window(center, SIDE_WIDTH) - middle) for center in (-apart, apart))
        self.depth = np.minimum(left, right)
        uneven = np.maximum(np.abs(left - right), np.abs(tilt) * np.sqrt(size) / TILT_UNIT)
        self.lopsided = np.interp(uneven, LOPSIDED_RANGE, (0, 1))

    def pvalues(self, *, worst_case: bool = False) -> np.ndarray:
        """The chance of such a depth under a flat top, or at worst beside one far denser side."""
        depth = soften(self.depth, 6)
        only_one = 2 * special.owens_t(depth, np.sqrt((1 - CORRELATION) / (1 + CORRELATION)))
        return special.ndtr(-depth) - (0 if worst_case else 1 - self.lopsided) * only_one

    def shares(self) -> np.ndarray:
        """How much of the level to spend here: none under a peak, most where the sides match."""
        not_peaked = np.interp(self.depth, PEAKED_RANGE, (0, 1))
        return not_peaked * (EVEN_SHARE + (LOPSIDED_SHARE - EVEN_SHARE) * self.lopsided)
