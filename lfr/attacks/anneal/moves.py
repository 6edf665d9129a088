"""The moves of one round: drawn so that they do not interfere, and then accepted one by one.

A move is a row (place, u, v). It takes back the flip at `place`, and flips the pair (u, v). One
that only adds a flip has the place NONE, and one that only takes a flip back has the ends NONE.
"""

from typing import NamedTuple

import numpy as np

from lfr.numerics.jit import kernel

NONE = -1
#: The shares of the draws that move one end of a flip, take a flip back, and put a new one in its
#: place. The rest add a flip.
MOVED, TAKEN_BACK, REPLACED = 0.38, 0.12, 0.05
#: The shares of the new ends that are scored nodes, influential nodes, and neighbours. Any node
#: may be one of the rest.
SCORED, INFLUENTIAL, NEIGHBOUR = 0.45, 0.35, 0.12


class State(NamedTuple):
    """What the moves are drawn from."""

    flips: np.ndarray  # [F, 2]
    starts: np.ndarray  # with `columns`, the CSR pattern of the graph that has these flips
    columns: np.ndarray
    room: np.ndarray  # [N]: how many more flips each node may take
    is_scored: np.ndarray  # [N]
    scored: np.ndarray  # [n]
    odds: np.ndarray  # [n]: the running sum of each scored node's chance to be drawn
    rival: np.ndarray  # [N]: for a scored node, the wrong class that it is closest to
    predicted: np.ndarray  # [N]
    influential: np.ndarray  # [C, ·]: the nodes that would pull a neighbour most to each class


@kernel()
def _weak_node(state: State) -> int:
    place = np.searchsorted(state.odds, np.random.random() * state.odds[-1])
    return int(state.scored[min(place, len(state.scored) - 1)])


@kernel()
def _partner(state: State, node: int) -> int:
    """Most are of the class that `node` is about to be mistaken for."""
    draw = np.random.random()
    wanted = state.rival[node]
    if wanted == NONE or np.random.random() < 0.2:
        wanted = np.random.randint(len(state.influential))
    if draw < SCORED:
        for _ in range(4):
            partner = _weak_node(state)
            if state.predicted[partner] == wanted:
                break
        return partner
    if draw < SCORED + INFLUENTIAL:
        return int(state.influential[wanted, np.random.randint(state.influential.shape[1])])
    first, last = state.starts[node], state.starts[node + 1]
    if draw < SCORED + INFLUENTIAL + NEIGHBOUR and last > first:
        return int(state.columns[np.random.randint(first, last)])
    return np.random.randint(len(state.room))


@kernel()
def _claim(state: State, ends: np.ndarray, owner: np.ndarray, move: int) -> bool:
    """Give the move these nodes and their scored neighbours, unless another has one of them."""
    for is_taking in (False, True):
        for end in ends:
            if end == NONE:
                continue
            if is_taking:
                owner[end] = move
            elif owner[end] != NONE:
                return False
            for neighbour in state.columns[state.starts[end] : state.starts[end + 1]]:
                if not state.is_scored[neighbour]:
                    continue
                if is_taking:
                    owner[neighbour] = move
                elif owner[neighbour] != NONE:
                    return False
    return True


@kernel()
def _new_end(state: State) -> int:
    """A weak scored node, or now and then one of its neighbours."""
    node = _weak_node(state)
    first, last = state.starts[node], state.starts[node + 1]
    if np.random.random() < 0.05 and last > first:
        return int(state.columns[np.random.randint(first, last)])
    return node


@kernel()
def _drawn(state: State) -> tuple[int, int, int]:
    """One move, which may still be refused."""
    draw = np.random.random() if len(state.flips) else 1.0
    place = np.random.randint(len(state.flips)) if draw < MOVED + TAKEN_BACK + REPLACED else NONE
    if MOVED <= draw < MOVED + TAKEN_BACK:
        return place, NONE, NONE
    u = state.flips[place, np.random.randint(2)] if draw < MOVED else _new_end(state)
    v = _partner(state, u)
    return place, min(u, v), max(u, v)


@kernel()
def draw_moves(state: State, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The moves [M, 3], and for each node the move that has claimed it, or NONE."""
    np.random.seed(seed)
    flips, size = state.flips, len(state.room)
    made = np.append(np.sort(flips[:, 0] * size + flips[:, 1]), size * size)
    owner = np.full(size, NONE)
    moves = np.empty((draws, 3), np.int64)
    ends = np.empty(4, np.int64)
    count = 0
    for _ in range(draws):
        place, u, v = _drawn(state)
        ends[0], ends[1] = u, v
        ends[2] = NONE if place == NONE else flips[place, 0]
        ends[3] = NONE if place == NONE else flips[place, 1]
        if u != NONE:
            has_room = (state.room[u] > 0 or u == ends[2] or u == ends[3]) and (
                state.room[v] > 0 or v == ends[2] or v == ends[3]
            )
            if u == v or not has_room or made[np.searchsorted(made, u * size + v)] == u * size + v:
                continue
        if _claim(state, ends, owner, count):
            moves[count, 0], moves[count, 1], moves[count, 2] = place, u, v
            count += 1
    return moves[:count], owner


@kernel()
def after(flips: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The flips [F, 2] once these moves are made."""
    stays = np.ones(len(flips), np.bool_)
    stays[moves[:, 0][moves[:, 0] != NONE]] = False
    return np.concatenate((flips[stays], moves[moves[:, 1] != NONE][:, 1:]))


@kernel()
def accepted(moves: np.ndarray, gains: np.ndarray, unspent: int, temperature: float) -> np.ndarray:
    """[M] bool, by Metropolis' rule. Once no flip is `unspent`, a new one needs another to go."""
    least = temperature * np.log(np.random.random(len(moves)))
    is_new, is_back = moves[:, 0] == NONE, moves[:, 1] == NONE
    chosen = np.where(is_back | is_new, False, gains > least)
    best_first = np.argsort(-gains, kind="mergesort")
    backs = best_first[is_back[best_first]]
    taken = 0
    while taken < len(backs) and gains[backs[taken]] > 0:  # such a flip helps the model
        chosen[backs[taken]] = True
        taken += 1
    unspent += taken
    for move in best_first[is_new[best_first]]:
        if unspent and gains[move] > least[move]:
            chosen[move] = True
            unspent -= 1
        elif taken < len(backs) and gains[move] + gains[backs[taken]] > least[move]:
            chosen[move] = chosen[backs[taken]] = True
            taken += 1
        else:
            break
    return chosen
