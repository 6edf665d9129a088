"""The merge of each node's deletions with the best insertions. See `Ballot`."""

import numpy as np

from lfr.numerics.jit import kernel


@kernel()
def _count(
    needed: int, deletions: np.ndarray, insertions: np.ndarray, last: int, unlisted: int
) -> float:
    """How many of the largest harms reach `needed`. Both lists descend; the unlisted are `last`."""
    deleted = inserted = 0
    while needed > 0:
        deletion = deletions[deleted] if deleted < len(deletions) else 0
        insertion = last if inserted - len(insertions) < unlisted else 0
        if inserted < len(insertions):
            insertion = insertions[inserted]
        if max(deletion, insertion) <= 0:
            return np.inf
        if deletion >= insertion:
            needed, deleted = needed - deletion, deleted + 1
        else:  # all the unlisted ones that it takes, at once
            count = 1
            if inserted >= len(insertions):
                count = min(-(-needed // last), unlisted - inserted + len(insertions))
            needed, inserted = needed - count * insertion, inserted + count
    return float(deleted + inserted)


@kernel()
def fewest_flips(
    scores: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    nodes: np.ndarray,
    sureness: np.ndarray,
    votes: np.ndarray,
    reachable: np.ndarray,
    harmful: np.ndarray,
    unlisted: int,
) -> np.ndarray:
    """[n], for the `scores` [n, C] of `nodes`, and the rows of the neighbours that they hear."""
    costs, joined = np.full(len(scores), np.inf), np.zeros(len(votes), np.bool_)
    insertions = np.zeros(harmful.shape[2], np.int64)
    for row in range(len(scores)):
        near = neighbours[starts[row] : starts[row + 1]]
        near, winner = near[reachable[near]], scores[row].argmax()
        joined[near] = True
        for rival in range(scores.shape[1]):
            if rival == winner:
                continue
            # Of equal scores, the first class wins.
            needed = scores[row, winner] - scores[row, rival] + (rival > winner)
            count = total = last = 0
            for voter in harmful[winner, rival]:
                last = votes[voter, rival] - votes[voter, winner]
                if total >= needed or last <= 0:
                    break
                if not joined[voter] and sureness[voter] > sureness[nodes[row]]:
                    insertions[count] = last
                    count, total = count + 1, total + last
            deletions = np.sort(votes[near, winner] - votes[near, rival])[::-1]
            found = _count(needed, deletions, insertions[:count], last, unlisted)
            costs[row] = min(costs[row], found)
        joined[near] = False
    return costs
