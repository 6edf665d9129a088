"""Local budgets (Gosch et al., 2023): each node takes only so many flips, counted at both ends."""

import numpy as np

from lfr.core.graph import Graph


def local_budgets(graph: Graph, share: float) -> np.ndarray:
    """[N]: that share of each node's degree, rounded down."""
    return (share * graph.degrees + 1e-9).astype(np.int64)


def flips_at(pairs: np.ndarray, num_nodes: int) -> np.ndarray:
    """[N]: in how many of `pairs` [P, 2] each node is."""
    return np.bincount(np.asarray(pairs, np.int64).ravel(), minlength=num_nodes)


def affordable(
    pairs: np.ndarray, room: np.ndarray, budget: float, costs: np.ndarray | None = None
) -> np.ndarray:
    """[P] bool. In their order, pairs are kept while both ends have `room` [N] for their cost.

    It stops where the `budget` of them all ends. Each costs 1 by default.
    """
    from lfr.numerics.knapsack import first_fit  # noqa: PLC0415  Numba is slow to import.

    costs = np.ones(len(pairs)) if costs is None else costs.astype(float)
    ends = np.ascontiguousarray(pairs, np.int64).reshape(-1, 2)
    return first_fit(ends, costs, room.astype(float), float(budget))
