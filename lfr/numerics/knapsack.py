"""A greedy pass that no array operation can do, as each choice depends on the earlier ones."""

import numpy as np

from lfr.numerics.jit import kernel


@kernel()
def first_fit(ends: np.ndarray, costs: np.ndarray, room: np.ndarray, budget: float) -> np.ndarray:
    """See `lfr.threats.local.affordable`. It uses up `room`."""
    kept = np.zeros(len(ends), np.bool_)
    for place in range(len(ends)):
        u, v, cost = ends[place, 0], ends[place, 1], costs[place]
        if room[u] >= cost and room[v] >= cost:
            if cost > budget:
                break
            kept[place] = True
            room[u] -= cost
            room[v] -= cost
            budget -= cost
    return kept
