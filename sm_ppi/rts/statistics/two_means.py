"""The line between the two centers of 2-means, for many subsets of the same rows at once."""

import numpy as np

from sm_ppi.rts.statistics.splits import ratio

POWER_STEPS = 10
LLOYD_STEPS = 3


def two_means_directions(
    points: np.ndarray, subsets: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """One direction for each row of the mask ``subsets``, from those points and no others.

    Lloyd's steps start from a cut across the first principal axis, which leaves them little to do.
    """
    nobs, n_columns = points.shape
    gram = points @ points.T if 2 * n_columns > nobs else None
    member = subsets.astype(float)
    size = member.sum(axis=1, keepdims=True)

    def positions(weights: np.ndarray) -> np.ndarray:
        """Each subset along the direction ``weights @ points``, centered on its own mean."""
        along = weights @ points @ points.T if gram is None else weights @ gram
        along -= np.vecdot(along, member)[:, None] / size
        along *= member
        return along

    noise = rng.standard_normal(nobs)
    along = member * (noise - (member @ noise)[:, None] / size)
    for _ in range(POWER_STEPS):
        along = positions(along)
        along *= ratio(np.ones(1), np.sqrt(np.vecdot(along, along)), 0.0)[:, None]
    midpoint = np.zeros((len(subsets), 1))
    for _ in range(LLOYD_STEPS):
        upper = member * (along > midpoint)
        n_upper = upper.sum(axis=1, keepdims=True)
        upper_share = upper / np.maximum(n_upper, 1)
        lower_share = (member - upper) / np.maximum(size - n_upper, 1)
        along = positions(upper_share - lower_share)
        midpoint = np.vecdot(along, upper_share + lower_share)[:, None] / 2
    return (upper_share - lower_share) @ points
