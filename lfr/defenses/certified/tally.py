"""A trained `lfr_certified` on one graph: who votes for what, and what follows from that."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.core.graph import Graph
from lfr.defenses.base import Relaxation
from lfr.defenses.certified.ballot import LISTED, QUANTUM, Ballot, in_quanta
from lfr.defenses.certified.student import StudentNetwork
from lfr.models.layers import Features
from lfr.models.propagation import Adjacency, Propagation
from lfr.models.relaxed_features import straight_through
from lfr.models.weighted import WeightedGraph
from lfr.threats.certificate import Turning
from lfr.training import Fit

#: The power that sharpens a node's probabilities into its vote.
VOTE_POWER = 8
#: An old node's sureness. A new node's is its largest log-probability in quanta, so at most 0.
SUREST = 1


def sharpened(q: np.ndarray, power: float) -> np.ndarray:
    q = (q / q.max(1, keepdims=True)) ** power
    return q / q.sum(1, keepdims=True)


def hashed_ids(graph: Graph) -> np.ndarray:
    return pd.util.hash_array(graph.node_ids.astype(object), categorize=False).view(np.int64)


class OldNodes(Propagation):
    """The hashes of their ids, and what the teacher says of them. Nothing propagates with it."""

    def __init__(self, ids: np.ndarray, beliefs: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("ids", torch.as_tensor(ids))
        self.register_buffer("beliefs", torch.as_tensor(beliefs, dtype=torch.float32))

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        raise NotImplementedError

    def adjacency(self) -> Adjacency:
        raise NotImplementedError


class Tally:
    """It finds the model's old nodes in `graph` by their ids. Each vote sums to `weight`."""

    def __init__(self, graph: Graph, fit: Fit, weight: float, *, new_votes: bool = False) -> None:
        known, student = fit.channel.propagation.state_dict(), fit.channel.network
        assert isinstance(student, StudentNetwork)
        self._graph = graph
        self._new_weight = weight if new_votes else 0.0
        places = pd.Index(known["ids"].cpu().numpy()).get_indexer(pd.Index(hashed_ids(graph)))
        self._is_old = places >= 0
        self._new = np.flatnonzero(~self._is_old)
        present = places[self._is_old]
        beliefs = known["beliefs"].cpu().double().numpy()
        old_votes = in_quanta(weight * sharpened(beliefs, VOTE_POWER))
        guesses = student.exactly(graph.features[self._new])

        #: [N, C]: the logits that need no edge. An old node's are final.
        self._unaided = np.zeros((graph.num_nodes, beliefs.shape[1]))
        self._unaided[self._is_old] = np.log(beliefs[present] + 1e-6)
        self._unaided[self._new] = guesses
        self._z = in_quanta(self._unaided)
        self._sureness = np.where(self._is_old, SUREST, self._z.max(1))
        self._votes = np.zeros_like(self._z)
        self._votes[self._is_old] = old_votes[present]
        self._votes[self._new] = in_quanta(
            self._new_weight * sharpened(np.exp(guesses), VOTE_POWER)
        )
        self._absent_votes = np.delete(old_votes, present, 0)

    def _ballot(self, local: np.ndarray | None = None) -> Ballot:
        reachable = np.ones(len(self._votes), bool) if local is None else local > 0
        return Ballot(self._graph.adjacency, self._votes, self._sureness, reachable)

    def _costs_in_part(self, nodes: np.ndarray) -> np.ndarray:
        """The graph is a part of a larger one, any of whose voters may join these nodes."""
        # Nothing is known of the absent new nodes, so they are taken to be certain of each class.
        certain = in_quanta(self._new_weight * np.eye(self._votes.shape[1]))
        absent = np.vstack([self._absent_votes, certain.repeat(LISTED * certain.any(), 0)])
        size = len(self._votes) + len(absent)
        adjacency = self._graph.adjacency.copy()
        adjacency.resize((size, size))
        sureness = np.pad(self._sureness, (0, len(absent)), constant_values=SUREST)
        ballot = Ballot(adjacency, np.vstack([self._votes, absent]), sureness, np.ones(size, bool))
        return ballot.costs(nodes, self._z[nodes]).clip(max=LISTED if certain.any() else np.inf)

    def logits(self) -> Tensor:
        """[1, N, C]. Each row's largest is 0, so that float32 keeps the order near it."""
        logits = self._unaided.copy()
        logits[self._new] = self._ballot().scores(self._new, self._z[self._new]) * QUANTUM
        return torch.as_tensor(logits - logits.max(1, keepdims=True)).float()[None]

    def radii(self, nodes: np.ndarray, local: np.ndarray | None) -> np.ndarray:
        is_new = ~self._is_old[nodes]
        new = nodes[is_new]
        costs = np.full(len(nodes), np.inf)
        if local is None and len(self._absent_votes):
            costs[is_new] = self._costs_in_part(new)
        else:
            costs[is_new] = self._ballot(local).costs(new, self._z[new])
        return costs - 1

    def turning(self) -> Turning:
        ballot = self._ballot()

        def turn(node: int, room: np.ndarray) -> np.ndarray | None:
            return None if self._is_old[node] else ballot.turning(node, self._z[node], room)

        return turn

    def relaxation(self, device: torch.device) -> Relaxation:
        arrays = self._votes * QUANTUM, self._unaided, self._is_old[:, None], self._sureness
        parts = [torch.as_tensor(part, dtype=torch.float32, device=device) for part in arrays]
        return lambda graph: _RelaxedVotes(parts, self._new_weight, graph)


class _RelaxedVotes(OldNodes):
    """A vote counts by the relaxed weight of its edge."""

    def __init__(self, parts: list[Tensor], new_weight: float, graph: WeightedGraph) -> None:
        super().__init__(np.zeros(0, np.int64), np.zeros(0))
        self._votes, self._unaided, self._is_old, self._sureness = parts
        self._new_weight = new_weight
        self._graph = graph

    def _heard(self, votes: Tensor, sureness: Tensor) -> Tensor:
        matrix = self._graph.matrix
        is_heard = sureness[matrix.pattern.columns] > sureness[matrix.pattern.rows]
        return matrix.with_values(matrix.values * is_heard) @ votes

    def _with_changed_features(self, z: Tensor) -> Tensor:
        """The new nodes' votes follow the student's `z` [N, C].

        A sharpened vote is flat, and so is one that is not heard. Both take the gradient of the
        plain probabilities, which leads a voter to be sure of a harmful class.
        """
        is_old = self._is_old > 0
        votes = self._votes.where(is_old, self._new_weight * (VOTE_POWER * z.detach()).softmax(1))
        sureness = self._sureness.where(is_old[:, 0], (z.detach().amax(1) / QUANTUM).round())
        matrix = self._graph.matrix.with_values(self._graph.matrix.values.detach(), symmetric=True)
        soft = matrix @ (self._new_weight * z.exp() * ~is_old)
        return straight_through(self._heard(votes, sureness), soft)

    def finished(self, logits: Tensor) -> Tensor:
        if not self._new_weight:  # every voter is heard
            votes = self._graph.matrix @ self._votes
        elif self._graph.features:
            votes = self._with_changed_features(logits[0])
        else:
            votes = self._heard(self._votes, self._sureness)
        logits = (logits + votes).lerp(self._unaided, self._is_old)
        return logits - logits.detach().amax(2, keepdim=True)
