"""Twins are nodes with the same neighbours. Those made here have one neighbour, their hub."""

from typing import NamedTuple

import numpy as np

from lfr.attacks.base import AttackContext
from lfr.core.graph import Graph
from lfr.spectrum.resolvent import Truncations
from lfr.threats.local import flips_at

#: A training node is worth this many more flips as a twin, as the loss reads it directly.
TRAINING_BONUS = 2.5
#: The most nodes that are tried as the hub, and for each twin.
TRIES = 20


class Star(NamedTuple):
    rank: int  # that at which its twins are to collapse
    hub: int
    twins: list[int]


def _rewiring(graph: Graph, node: int, hub: int) -> np.ndarray:
    """The flips [P, 2] that leave `hub` as the node's only neighbour."""
    others = np.setxor1d(graph.neighbours(node), [hub])
    return np.column_stack([others, np.full_like(others, node)])


def _twins_at(
    context: AttackContext, graph: Graph, hub: int, size: int, room: np.ndarray, budget: int
) -> tuple[list[int], np.ndarray]:
    """Up to `size` of the cheapest, and their flips."""
    nodes = np.arange(graph.num_nodes)
    joined = np.isin(nodes, graph.neighbours(hub))
    costs = graph.degrees + np.where(joined, -1, 1)
    able = (joined | context.may_insert(nodes, np.full_like(nodes, hub))) & (costs <= room)
    able[hub] = False
    prices = costs - TRAINING_BONUS * np.isin(nodes, context.split.train)
    twins, made = list[int](), np.zeros((0, 2), np.int64)
    for node in nodes[able][np.argsort(prices[able], kind="stable")][: TRIES * size].tolist():
        more = np.unique(np.sort(np.concatenate([made, _rewiring(graph, node, hub)])), axis=0)
        if len(more) <= budget and (flips_at(more, len(nodes)) <= room.clip(min=0)).all():
            twins, made = [*twins, node], more
        if len(twins) == size:
            break
    return twins, made


def twin_star(
    context: AttackContext,
    state: Truncations,
    rank: int,
    size: int,
    room: np.ndarray,
    budget: int,
    hubs: list[int],
) -> tuple[Star, np.ndarray] | None:
    """A star with up to `size` twins and the flips that make it, apart from the earlier `hubs`."""
    graph, room = state.graph, room.copy()
    for hub in hubs:
        room[[hub, *graph.neighbours(hub)]] = -1
    # [N]: about how many twins a hub could get. Its neighbours need only deletions, which is all
    # that a local budget may allow.
    within_reach = graph.adjacency @ (graph.degrees - 1 <= room)
    if (graph.degrees < room).any():
        within_reach = within_reach + room
    # A star that is far above the threshold is kept whole, and its leaves' degrees stay near 2.
    too_large = graph.degrees > state.threshold(rank) ** 2
    order = np.lexsort(
        (graph.degrees + state.degrees(rank), -within_reach.clip(max=size), too_large)
    )
    for hub in order[room[order] >= 0][:TRIES].tolist():
        twins, pairs = _twins_at(context, graph, hub, size, room, budget)
        if twins:
            return Star(rank, hub, twins), pairs
    return None
