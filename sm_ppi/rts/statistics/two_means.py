"""The hunt: the line between the two centers of 2-means, for many halves of the rows at once."""

import numpy as np

from sm_ppi.rts.statistics.splits import ratio

# Of each iteration: centering, the power method, and Lloyd's.
N_STEPS = 10
# In median distances from the center. Or else 2-means spends a cluster on one outlier.
REACH = 3.0


def pulled_in(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows around Huber's robust center, the farthest pulled in, and their true distances."""
    for _ in range(N_STEPS):
        distances = np.sqrt(np.vecdot(points, points))
        reach = REACH * np.median(distances[distances > 0])
        pull = reach / np.maximum(distances, reach)
        points = points - pull @ points / pull.sum()
    return points * pull[:, None], distances


def two_means_directions(
    points: np.ndarray, subsets: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A unit vector for each row of the mask ``subsets``, from those points and no others.

    Lloyd's steps start from a cut across the first principal axis. No row votes on its own place,
    since among many columns that vote would drown the others.
    """
    gram = points @ points.T if 2 * points.shape[1] > len(points) else None
    member, own = subsets.astype(float), np.vecdot(points, points)
    size = member.sum(axis=1, keepdims=True)

    def positions(weights: np.ndarray) -> np.ndarray:
        """Each subset along the direction ``weights @ points``, centered on its own mean."""
        along = weights @ points @ points.T if gram is None else weights @ gram
        along -= own * weights
        along -= np.vecdot(along, member)[:, None] / size
        along *= member
        return along

    noise = rng.standard_normal(len(points))
    along = member * (noise - (member @ noise)[:, None] / size)
    for _ in range(N_STEPS):
        along = positions(_unit(along))
    midpoint = np.zeros((len(subsets), 1))
    for _ in range(N_STEPS):
        upper = member * (along > midpoint)
        n_upper = upper.sum(axis=1, keepdims=True)
        first, second = upper / n_upper.clip(1), (member - upper) / (size - n_upper).clip(1)
        along = positions(first - second)
        midpoint = np.vecdot(along, first + second)[:, None] / 2
    return _unit((first - second) @ points)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors * ratio(np.ones(1), np.sqrt(np.vecdot(vectors, vectors)), 0.0)[:, None]
