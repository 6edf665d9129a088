"""The Markov chain of the annealing attack: its flips, its objective, and one round of moves."""

import numpy as np
import torch

from lfr.attacks.anneal import moves
from lfr.attacks.base import AttackContext
from lfr.attacks.losses import errors, metric_margins, stakes, typical_margin
from lfr.core.graph import Flips
from lfr.numerics.toggle import toggled

#: An item that is still right counts for at most this share of a wrong one.
NEARLY = 0.5
#: An item is close to turning while its margin is within this share of the typical one.
CLOSE = 1.2
#: A round's draws are so many, and half as many more as there are items. Most are thinned out.
DRAWS = 300
#: Where few pairs may be joined, up to so many times as many are drawn.
MOST_GROWTH = 20
#: For each class at least so many nodes count as influential. A short move takes the first eighth.
INFLUENTIAL = 120
#: The most flips of one move, and the lowest price of a flip, in wrong items.
LONGEST_MOVE, LOWEST_PRICE = 40, 0.02
#: The share by which the price may change in a round.
PRICE_STEP = 0.02
#: What a whole stage may lose on average before it is undone, in wrong items.
STAGE_LOSS = 0.25


def _influential(context: AttackContext, count: int) -> np.ndarray:
    """[C, count]. A node pulls by its lead in a class, with its edges and without, over √degree."""
    graph, predict = context.graph, context.victim.logits
    logits = (predict(Flips.of()) + predict(Flips(graph.edges))).numpy()
    rows = len(logits)  # a typed graph has logits for only its first nodes
    pull = (logits - logits.mean(1, keepdims=True)) / np.sqrt(graph.degrees[:rows, None] + 2)
    pull[context.room()[:rows] == 0] = -np.inf
    return np.ascontiguousarray(np.argsort(-pull, 0, kind="stable")[:count].T)


class Chain:
    """It maximises a smooth count of errors, less a price for each flip.

    The price follows the number of flips, so that this stays close to the budget, on either side.

    Attributes:
        flips: [F, 2], the smaller node first.
        price: Of a flip, in wrong items.
        moves_tried: In all rounds so far.
    """

    def __init__(self, context: AttackContext, budget: int) -> None:
        problem = context.problem
        self._context = context
        self._budget = budget
        self._scored = np.asarray(problem.item_nodes, np.int64)
        self._item = np.full(context.graph.num_nodes, moves.NONE)
        self._item[self._scored] = np.arange(len(self._scored))[:, None]
        self._labels = torch.as_tensor(problem.labels()).long()
        self._metric = problem.attacked_metric
        self._influential = _influential(context, max(INFLUENTIAL, 2 * len(self._scored) // 5))
        self._draws = DRAWS + len(self._scored) // 2
        self.price = 0.5
        self.moves_tried = 0
        self.move_to(np.zeros((0, 2), np.int64))
        self._typical = typical_margin(self._logits, self._labels)
        self._stakes = stakes(self._logits, self._labels, self._metric).numpy()
        trial = moves.proposed(self._state(np.ones(len(self._scored))), 1000, 2.0, 0)
        self._draws = int(self._draws / max(self._forbid(trial), 1 / MOST_GROWTH))

    def _call(self, flips: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
        """The items' logits [n, C], and their margins [n, K]."""
        logits = self._context.victim.logits(Flips.unchecked(flips), test_only=True)
        return logits, metric_margins(logits, self._labels, self._metric).numpy()

    def move_to(self, flips: np.ndarray) -> None:
        """Set the flips, and ask the model for what it makes of them."""
        self.flips = flips
        self._logits, self._margins = self._call(flips)
        self._rival = self._logits.scatter(1, self._labels[:, None], -torch.inf).argmax(1).numpy()

    @property
    def errors(self) -> float:
        """What the metric lacks, in items, at the last `move_to`."""
        return errors(self._logits, self._labels, self._metric)

    def _harms(self, margins: np.ndarray, width: float) -> np.ndarray:
        """[n]: 1 for a wrong item, and less the larger its margin is; times its stake."""
        nearly = NEARLY * np.exp(np.maximum(margins, 0) / (-width * self._typical))
        return np.asarray(self._stakes * np.where(margins < 0, 1, nearly).mean(1))

    def _state(self, harms: np.ndarray) -> moves.State:
        adjacency = self._context.graph.adjacency
        starts, columns, _ = toggled(adjacency.indptr, adjacency.indices, self.flips)
        # The items that are nearly wrong are drawn most, but any item may be.
        odds = np.where(self._margins.max(1) < 0, 0.05, harms) + 0.01
        return moves.State(
            self.flips,
            starts,
            columns,
            self._context.room(self.flips).astype(np.int64, copy=False),
            self._scored,
            self._item,
            odds.cumsum(dtype=np.float64),
            self._labels.numpy(),
            self._rival,
            np.abs(self._margins).min(1) < CLOSE * self._typical,
            self._influential,
        )

    def _forbid(self, proposals: moves.Proposals) -> float:
        """Take out the partners that may not be joined. Returns the share that is left."""
        context = self._context
        if not (context.problem.joinable or context.evaded):
            return 1.0
        draws, slots = np.nonzero(proposals.partners != moves.NONE)
        pairs = np.column_stack([proposals.nodes[draws], proposals.partners[draws, slots]])
        forbidden = ~context.may_flip(pairs)
        proposals.partners[draws[forbidden], slots[forbidden]] = moves.NONE
        proposals.places[draws[forbidden]] = moves.NONE  # or most moves would only take back
        return 1 - float(forbidden.mean())

    def _round(self, width: float, temperature: float, seed: int) -> None:
        """Try many moves in one call of the model, and make those that are accepted.

        That call shows only roughly what the accepted moves do together, as some reach further
        than a hop. So the margins drift until the stage ends.
        """
        harms = self._harms(self._margins, width)
        state = self._state(harms)
        # No longer move could pay for itself with the one item that it aims at.
        longest = min(max(2.2, 1.3 / self.price), LONGEST_MOVE)
        proposals = moves.proposed(state, self._draws, longest, seed)
        self._forbid(proposals)
        tried = moves.thinned(state, proposals)
        count = len(tried.growth)
        self.moves_tried += count
        _, margins = self._call(tried.applied(self.flips, np.arange(count + 1) < count))
        gains = np.bincount(tried.owner + 1, self._harms(margins, width) - harms, count + 1)[1:]
        chosen = moves.accepted(gains, tried.growth, self._excess, self.price, temperature)
        self.flips = tried.applied(self.flips, chosen)
        self._margins = np.where(chosen[tried.owner, None], margins, self._margins)
        pressure = min(max(self.price * self._excess / 2, -1), 1)
        self.price = max(LOWEST_PRICE, self.price * (1 + PRICE_STEP * pressure))

    def stage(
        self, rounds: int, width: float, temperature: float, rng: np.random.Generator
    ) -> None:
        """Make some rounds, and ask the model what they did together. That may undo them all."""
        before = self.flips, self._logits, self._margins, self._rival
        harm, count = self._harms(self._margins, width).sum(), len(self.flips)
        for seed in rng.integers(2**31, size=rounds):
            self._round(width, temperature, int(seed))
        self.move_to(self.flips)
        gain = self._harms(self._margins, width).sum() - harm
        if gain - self.price * (len(self.flips) - count) < -rng.exponential(STAGE_LOSS):
            self.flips, self._logits, self._margins, self._rival = before

    @property
    def _excess(self) -> float:
        """It aims a little under the budget, since only flips within that count."""
        return len(self.flips) - self._budget + 0.3
