"""The moves of one round: proposed, thinned so that they do not interfere, and then accepted.

A move is at one node. It may take back flips there, and it may flip that node's pairs with some
partners. The shares below were chosen on splits 10 to 12 of Cora and Citeseer.
"""

from typing import NamedTuple

import numpy as np

from lfr.numerics.jit import kernel

NONE = -1
#: The share of the moves that take back a flip. The others are at a weak scored node.
AT_A_FLIP = 0.4
#: Of those, the shares that take back all flips at that node, and that make no new one.
ALL_FLIPS, NO_NEW_FLIP = 0.3, 0.2
#: The share of the other moves that are at a neighbour of the weak node.
NEXT_DOOR = 0.05
#: The share of the moves that pull their node to any class, and not to its closest wrong one.
ANY_CLASS = 0.4
#: Where a partner comes from, as running sums of shares: it is a neighbour, which deletes an edge;
#: an influential node; a scored node; or a scored node's neighbour. Any node may be the rest.
NEIGHBOUR, INFLUENTIAL, SCORED, BESIDE_SCORED = 0.1, 0.4, 0.88, 0.95


class State(NamedTuple):
    """What the moves are drawn from. There are n scored items, and each stands on K nodes."""

    flips: np.ndarray  # [F, 2]
    starts: np.ndarray  # with `columns`, the CSR pattern of the graph that has these flips
    columns: np.ndarray
    room: np.ndarray  # [N]: how many more flips each node may take
    scored: np.ndarray  # [n, K]
    item: np.ndarray  # [N]: the item that each node stands for, or NONE
    odds: np.ndarray  # [n]: the running sum of each item's chance to be drawn
    label: np.ndarray  # [n]
    rival: np.ndarray  # [n]: the wrong class that it is closest to
    is_close: np.ndarray  # [n]: whether a small change could make it right, or wrong
    influential: np.ndarray  # [C, ·]: for each class, the nodes that pull a neighbour most to it


class Proposals(NamedTuple):
    nodes: np.ndarray  # [D]
    places: np.ndarray  # [D]: the flip that each takes back, or NONE
    takes_all: np.ndarray  # [D]: whether it takes back all flips at its node
    partners: np.ndarray  # [D, ·], padded with NONE


class Moves(NamedTuple):
    """Each entry of `owner`, `taken_back_by` and `made_by` is a move's number, or NONE."""

    growth: np.ndarray  # [M]: the flips that each makes, less those that it takes back
    owner: np.ndarray  # [n]: the move that each item's change is credited to
    taken_back_by: np.ndarray  # [F]
    made_by: np.ndarray  # [A]
    pairs: np.ndarray  # [A, 2]

    def applied(self, flips: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The flips after the moves in the mask `chosen` [M + 1], whose last is false, for NONE."""
        return np.concatenate(
            [flips[~chosen[self.taken_back_by]], self.pairs[chosen[self.made_by]]]
        )


@kernel(inline="always")
def _weak_item(odds: np.ndarray) -> int:
    return min(int(np.searchsorted(odds, np.random.random() * odds[-1])), len(odds) - 1)


@kernel(inline="always")
def _neighbour(starts: np.ndarray, columns: np.ndarray, node: int) -> int:
    """The node itself if it has none."""
    first, last = starts[node], starts[node + 1]
    return int(columns[first + int(np.random.random() * (last - first))]) if last > first else node


@kernel()
def proposed(state: State, draws: int, longest: float, seed: int) -> Proposals:
    """A move makes fewer than `longest` flips, and mostly one."""
    np.random.seed(seed)
    flips, starts, columns, room, scored, item, odds, label, rival, _, influential = state
    nodes = np.empty(draws, np.int64)
    places = np.full(draws, NONE)
    partners = np.full((draws, int(longest)), NONE)
    for move in range(draws):
        count = int(longest ** np.random.random())
        copy = np.random.randint(scored.shape[1])
        if len(flips) and np.random.random() < AT_A_FLIP:
            places[move] = np.random.randint(len(flips))
            node = flips[places[move], np.random.randint(2)]
            count *= np.random.random() >= NO_NEW_FLIP
        else:
            node = scored[_weak_item(odds), copy]
            if np.random.random() < NEXT_DOOR:
                node = _neighbour(starts, columns, node)
        nodes[move] = node
        is_any_class = item[node] == NONE or np.random.random() < ANY_CLASS
        wanted = np.random.randint(len(influential)) if is_any_class else rival[item[node]]
        # All of a long move must pay, so it keeps to the two surest kinds of partner.
        kinds = INFLUENTIAL if count > 2 else 1.0
        choice = influential.shape[1] * min(1.0, (3 + count) / 32)
        for slot in range(count):
            kind = np.random.random() * kinds
            if kind < NEIGHBOUR:
                partner = _neighbour(starts, columns, node)
            elif kind < INFLUENTIAL:
                partner = influential[wanted, int(np.random.random() * choice)]
            elif kind < BESIDE_SCORED:
                for _ in range(4):
                    other = _weak_item(odds)
                    if label[other] == wanted:
                        break
                partner = scored[other, copy]
                if kind >= SCORED:
                    partner = _neighbour(starts, columns, partner)
            else:
                partner = np.random.randint(len(room))
            partners[move, slot] = partner
    return Proposals(nodes, places, np.random.random(draws) < ALL_FLIPS, partners)


@kernel()
def _flips_by_node(flips: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Linked lists of the ends 2 · place + side: each node's first, and each end's next."""
    first = np.full(size, NONE)
    following = np.empty(flips.size, np.int64)
    for end in np.random.permutation(flips.size):
        node = flips[end // 2, end % 2]
        following[end] = first[node]
        first[node] = end
    return first, following


@kernel(inline="always")
def _holds(values: np.ndarray, count: int, value: int) -> bool:
    """Whether it is among the first `count` values."""
    holds = False
    for index in range(count):
        holds |= values[index] == value
    return holds


@kernel()
def thinned(state: State, proposals: Proposals) -> Moves:
    """Those that share no end, and no item that is close to turning, with an earlier one.

    A move claims the ends of its flips, and the items at them and next to them.
    """
    flips, starts, columns, room, scored, item, _, _, _, is_close, _ = state
    nodes, places, takes_all, partners = proposals
    first, following = _flips_by_node(flips, len(room))
    is_end = np.zeros(len(room), np.bool_)
    owner = np.full(len(scored), NONE)
    taken_back_by = np.full(len(flips), NONE)
    growth = np.empty(len(nodes), np.int64)
    made = np.empty((partners.size, 3), np.int64)
    backs = np.empty(len(flips), np.int64)
    ends = np.empty(1 + partners.shape[1] + flips.size, np.int64)
    moves = pairs = 0
    for draw, node in enumerate(nodes):
        if is_end[node]:
            continue
        taken = 0
        end = first[node] if places[draw] != NONE else NONE
        while end != NONE:
            if takes_all[draw] or end // 2 == places[draw]:
                backs[taken] = end // 2
                taken += 1
            end = following[end]
        ends[0] = node
        count, most = 0, room[node] + taken
        for slot in range(partners.shape[1]):
            partner = partners[draw, slot]
            if partner == NONE or count == most or is_end[partner]:
                continue
            end = first[partner]
            while end != NONE and flips[end // 2, 1 - end % 2] != node:
                end = following[end]
            is_flipped = end != NONE
            if is_flipped or _holds(ends, 1 + count, partner):
                continue
            # A scored partner gives up the flip that it had, as it can go wrong only once.
            if first[partner] != NONE and (item[partner] != NONE or room[partner] == 0):
                if _holds(backs, taken, first[partner] // 2):
                    continue
                backs[taken] = first[partner] // 2
                taken += 1
            elif room[partner] == 0:
                continue
            count += 1
            ends[count] = partner
        for back in range(2 * taken):
            ends[1 + count + back] = flips[backs[back // 2], back % 2]
        is_free = count + taken > 0
        for is_claiming in (False, True):
            for index in range(1 + count + 2 * taken if is_free else 0):
                end = ends[index]
                is_free &= is_claiming or not is_end[end]
                is_end[end] |= is_claiming
                for entry in range(starts[end] - 1, starts[end + 1]):
                    near = item[end if entry < starts[end] else columns[entry]]
                    if near != NONE and owner[near] == NONE and is_claiming:
                        owner[near] = moves
                    elif near != NONE and owner[near] != NONE and not is_claiming:
                        is_free &= not is_close[near]
        if not is_free:
            continue
        for back in range(taken):
            taken_back_by[backs[back]] = moves
        for index in range(1, 1 + count):
            made[pairs, 0] = moves
            made[pairs, 1], made[pairs, 2] = min(node, ends[index]), max(node, ends[index])
            pairs += 1
        growth[moves] = count - taken
        moves += 1
    return Moves(growth[:moves], owner, taken_back_by, made[:pairs, 0], made[:pairs, 1:])


@kernel()
def accepted(
    gains: np.ndarray, growth: np.ndarray, excess: float, price: float, temperature: float
) -> np.ndarray:
    """[M + 1] bool, by Metropolis' rule. The last is false.

    Each flip costs `price`, and more the larger the `excess` of the flips over the budget is.
    """
    chosen = np.zeros(len(gains) + 1, np.bool_)
    for move, gain in enumerate(gains):
        surcharge = price * (excess + growth[move] / 2) / 2
        cost = growth[move] * price * max(0.05, 1 + surcharge)
        if gain - cost > temperature * price * np.log(np.random.random()):
            chosen[move] = True
            excess += growth[move]
    return chosen
