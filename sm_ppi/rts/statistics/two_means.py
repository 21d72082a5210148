"""The hunt: the line between the two centers of 2-means, for many halves of the rows at once."""

import numpy as np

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
    member, own = subsets.astype(points.dtype), np.vecdot(points, points)
    size = member.sum(axis=1, keepdims=True).clip(1)

    def positions(weights: np.ndarray) -> np.ndarray:
        """Each subset along the direction ``weights @ points``, centered on its own mean."""
        along = weights @ points @ points.T if gram is None else weights @ gram
        along -= own * weights
        along -= np.vecdot(along, member)[:, None] / size
        along *= member
        return along

    noise = rng.standard_normal(len(points)).astype(points.dtype)
    along = member * (noise - (member @ noise)[:, None] / size)
    for _ in range(N_STEPS):
        along = positions(_unit(along))
    midpoint = np.zeros_like(size)
    for _ in range(N_STEPS):
        upper = member * (along > midpoint)
        n_upper = upper.sum(axis=1, keepdims=True)
        first, second = 1 / np.maximum(n_upper, 1), 1 / np.maximum(size - n_upper, 1)
        between = upper * (first + second) - member * second
        along = positions(between)
        midpoint = np.vecdot(along, upper)[:, None] * (first - second) / 2
    return _unit((between @ points).astype(float))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-30)[:, None]
