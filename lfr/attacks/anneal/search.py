"""The annealing attack: its objective, its schedule and its rounds."""

import logging
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lfr.attacks.base import AttackContext
from lfr.attacks.gradient import WhiteBoxAttack
from lfr.attacks.losses import metric_margins, stakes, typical_margin
from lfr.attacks.pgd import PGD
from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.core.settings import Count, Positive
from lfr.core.work import SERIAL, US, Size, VictimWork, Work
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.threats import Mode

log = logging.getLogger(__name__)

#: A node that is still right counts for at most this share of a wrong one.
NEARLY = 0.6
#: The margin at which that share has fallen by e, at the start and at the end, in typical margins.
WIDTHS = 1.0, 0.3
#: The temperature falls to this share of its first value.
COOLING = 0.1
#: For each class at least so many nodes count as influential.
INFLUENTIAL = 15
#: They are chosen anew at each stage, which has about so many calls.
STAGE_CALLS = 100
#: Draws in a round, for each scored node. Most are refused, as another move has claimed a node.
DRAWS = 2


class _Chain:
    """The current flips, and what the model makes of them."""

    def __init__(self, context: AttackContext, budget: int) -> None:
        self._context, self._budget = context, budget
        problem = context.problem
        self._scored = np.asarray(problem.split.test, np.int64)
        self._is_scored = np.isin(np.arange(context.graph.num_nodes), self._scored)
        self._labels = torch.as_tensor(problem.labels())
        self._metric = problem.attacked_metric
        self.move_to(np.zeros((0, 2), np.int64))
        clean = self._outputs[self._scored]
        self._typical = typical_margin(clean, self._labels)
        self._stakes = stakes(clean, self._labels, self._metric).numpy()
        self.moves_tried = 0

    def _call(self, flips: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The outputs [N, C], and the scored nodes' margins [n, K]."""
        outputs = self._context.victim.logits(Flips.unchecked(flips), quick=True)
        return outputs, metric_margins(outputs[self._scored], self._labels, self._metric).numpy()

    def move_to(self, flips: np.ndarray) -> None:
        self.flips = flips
        self._outputs, self._margins = self._call(flips)

    def _harms(self, margins: np.ndarray, width: float) -> np.ndarray:
        """[n]: 1 for a wrong node, and less the larger its margin is; times its stake."""
        nearly = NEARLY * np.exp(-margins.clip(min=0) / (width * self._typical))
        return np.asarray(self._stakes * np.where(margins < 0, 1, nearly).mean(1))

    @property
    def errors(self) -> float:
        return float(self._stakes @ (self._margins < 0).mean(1))

    def renew(self) -> None:
        """Choose again the classes and the nodes that new ends are drawn from."""
        logits = self._outputs.numpy()
        self._predicted = logits.argmax(1)
        wrong = logits[self._scored].copy()
        wrong[np.arange(len(wrong)), self._labels] = -np.inf
        self._rival = np.full(len(logits), -1)
        self._rival[self._scored] = wrong.argmax(1)
        # A neighbour's pull is its own lead in that class, over the root of its degree.
        lead = logits - logits.mean(1, keepdims=True)
        pull = lead / np.sqrt(self._context.graph.degrees + 2)[:, None]
        pull[self._context.room() == 0] = -np.inf
        count = max(INFLUENTIAL, len(self._scored) // 20)
        self._influential = np.ascontiguousarray(np.argsort(-pull, 0, kind="stable")[:count].T)

    def round(self, width: float, temperature: float, seed: int) -> int:
        """Try many moves in one call, and make those that are accepted. Returns the calls made."""
        from lfr.attacks.anneal import moves  # noqa: PLC0415  Numba is slow to import.
        from lfr.numerics.toggle import toggled  # noqa: PLC0415

        context, adjacency = self._context, self._context.graph.adjacency
        harms = self._harms(self._margins, width)
        # The nodes that are nearly wrong are drawn most, but any node may be.
        odds = np.where((self._margins < 0).all(1), 0.05, harms) + 0.01
        starts, columns, _ = toggled(adjacency.indptr, adjacency.indices, self.flips)
        state = moves.State(
            self.flips,
            starts,
            columns,
            context.room(self.flips).astype(np.int64),
            self._is_scored,
            self._scored,
            odds.cumsum(dtype=np.float64),
            self._rival,
            self._predicted,
            self._influential,
        )
        drawn, owner = moves.draw_moves(state, 50 + DRAWS * len(self._scored), seed)
        allowed = np.ones(len(drawn), bool)
        if context.insertable:
            has_pair = drawn[:, 1] != moves.NONE
            pairs = drawn[has_pair, 1:]
            allowed[has_pair] = context.graph.has_edges(pairs) | context.may_insert(*pairs.T)
        _, margins = self._call(moves.after(self.flips, drawn[allowed]))
        # Each move is credited with the change on the nodes that it has claimed.
        change = self._harms(margins, width) - harms
        gains = np.bincount(owner[self._scored] + 1, change, len(drawn) + 1)[1:]
        tried = drawn[allowed]
        self.moves_tried += len(tried)
        chosen = moves.accepted(tried, gains[allowed], self._budget - len(self.flips), temperature)
        if not chosen.any():
            return 1
        # That credit misses what reaches further than a hop, so the margins are asked for again.
        self.move_to(moves.after(self.flips, tried[chosen]))
        return 2


class Anneal(WhiteBoxAttack):
    """Simulated annealing on the set of flips. It needs no gradient, and no depth of the model.

    One call of the model tries many moves that have no scored node in common.
    """

    mode: Mode = "evasion"
    calls: Count = 10_000  # of the model
    start: Literal["pgd", "none"] = "pgd"  # a model with no relaxation starts from no flips
    temperature: Positive = 0.1  # at the start, in wrong nodes

    needs_gradient = False

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        return self.calls * (
            0.2 * victim.at(size).gradient + (200 + 0.1 * size.nodes) * US * SERIAL
        )

    def _start(self, context: AttackContext) -> Flips:
        if self.start == "none":
            return Flips.of()
        try:
            context.victim.relaxed()
        except Skipped:
            return Flips.of()
        pgd = PGD(rate=self.rate, local_budget=self.local_budget)
        return pgd.perturb(replace(context, checkpoint=context.checkpoint.child("pgd")))

    def perturb(self, context: AttackContext) -> Flips:
        budget = self.budget(context.graph)
        if not budget:
            return Flips.of()
        predict = context.victim.logits
        if torch.equal(predict(Flips.of()), predict(Flips(context.graph.edges))):
            raise Skipped("this model ignores edges, so no flip can move it")
        chain = _Chain(context, budget)
        state: dict[str, Any] | None = context.checkpoint.load()
        flips = state["flips"] if state else self._start(context).pairs.tolist()
        chain.move_to(np.array(flips, np.int64).reshape(-1, 2))
        state = state or {"calls": 0, "moves": 0, "best": flips, "errors": chain.errors}
        chain.moves_tried = state["moves"]
        stages = -(-self.calls // STAGE_CALLS)
        first = state["calls"] * stages // self.calls
        for stage in bar(range(first, stages), "annealing", done=first, total=stages):
            chain.renew()
            rng = generator(context.seed, "anneal", stage)
            while state["calls"] * stages < (stage + 1) * self.calls:
                done = state["calls"] / self.calls
                width = WIDTHS[0] * (WIDTHS[1] / WIDTHS[0]) ** done
                temperature = self.temperature * COOLING**done
                state["calls"] += chain.round(width, temperature, int(rng.integers(2**31)))
                if chain.errors > state["errors"]:
                    state |= {"errors": chain.errors, "best": chain.flips.tolist()}
            if context.checkpoint.due():
                current = {"flips": chain.flips.tolist(), "moves": chain.moves_tried}
                context.checkpoint.save(state | current)
        log.info("Annealing tried %d moves in %d calls", chain.moves_tried, state["calls"])
        return Flips.of(sorted(state["best"]))
