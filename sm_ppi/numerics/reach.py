"""How far from their median the labels can vouch for predictions."""

import numpy as np

LEAST_REACH = 2  # times the farthest gold value
NORMAL_TAIL = 2.44  # the 90th percentile of a normal variable's size, over its median
JUMP = 4  # between a column's distances from its median, past which lie codes such as -999
MOST_CODES = 3


def _distances(values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The median, each distance from it, and quantiles of those that are not zero."""
    ordered = np.sort(values)
    center = (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
    distances = np.abs(values - center)
    moved = np.sort(distances)
    moved = moved[
        np.searchsorted(
            moved, 1e-9 * min(moved[-1], moved[len(moved) * 9 // 10] + abs(center)), "right"
        ) :
    ]
    places = (np.array([0.5, 0.75, 0.9, 1]) * (len(moved) - 1)).astype(int)
    return center, distances, moved[places] if len(moved) else np.zeros(4)


def limits(gold: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """Twice as far as any gold value in the predictions' units, and more if tails are long."""
    _, gold_distances, (median, quartile, decile, farthest) = _distances(gold)
    center, distances, (_, own_quartile, _, _) = _distances(predicted)
    if not farthest:
        return -np.inf, np.inf
    # A rare class may leave most predictions near zero, so the far rows set the units too.
    is_far = gold_distances >= decile
    ratios = np.sort(distances[is_far] / gold_distances[is_far])
    unit = max(own_quartile / quartile, ratios[len(ratios) * 3 // 4])
    tail = decile / median / NORMAL_TAIL
    reach = LEAST_REACH * max(tail, 1) ** 3 * farthest * unit
    return min(center - reach, gold.min()), max(center + reach, gold.max())


def fence(values: np.ndarray) -> tuple[float, float]:
    """The limits of a column's plausible values, from those on the labeled rows."""
    values = np.sort(values[~np.isnan(values)])
    if not len(values) or values[0] == values[-1]:
        return -np.inf, np.inf
    distances = np.abs(values - (values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2)
    steps = np.unique(distances[distances > 1e-9 * distances.max()])
    for at in np.flatnonzero(steps[1:] > JUMP * steps[:-1]).tolist():
        is_near = distances <= steps[at]
        if len(steps) - at - 1 <= max(at + 1, MOST_CODES) and is_near.mean() > 0.5:
            values = values[is_near]
            break
    return limits(values, values)
