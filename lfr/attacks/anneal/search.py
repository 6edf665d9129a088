"""The annealing attack: its start and its schedule."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from lfr.attacks.base import AttackContext
from lfr.attacks.gradient import WhiteBoxAttack
from lfr.attacks.pgd import PGD
from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.core.settings import Count, Positive
from lfr.core.work import SERIAL, US, Size, VictimWork, Work
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.runtime.randomness import generator
from lfr.threats import Mode

#: The margin at which a right item's share in the objective has fallen by e, in typical margins:
#: at the start, and at the end.
WIDTHS = 0.7, 0.2
#: The temperature falls to this share of its first value.
COOLING = 0.1
#: A stage has so many calls: rounds of moves, and then one call that sets the margins right.
STAGE = 4


class Anneal(WhiteBoxAttack):
    """Simulated annealing on the set of flips. It needs no gradient, and no depth of the model.

    One call of the model tries many moves that have no scored node in common.
    """

    mode: Mode = "evasion"
    calls: Count = 12_000  # of the model
    start: Literal["pgd", "none"] = "pgd"  # a model with no relaxation starts from no flips
    temperature: Positive = 0.15  # at the start, as a share of what a flip is worth

    needs_gradient = False

    def _pgd(self) -> PGD:
        return PGD(mode="evasion", rate=self.rate, local_budget=self.local_budget)

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        model = victim.at(size)
        rebuilding = np.maximum(model.operator - 2 * model.epoch, 0)  # the defense's own part
        call = 0.2 * model.epoch + rebuilding + (500 + 0.5 * size.test_nodes) * US * SERIAL
        start = self._pgd().estimate_time(size, victim) * (self.start == "pgd")
        return start + self.calls * call

    def _start(self, context: AttackContext) -> Flips:
        if context.start is not None:
            return context.start
        if self.start == "none":
            return Flips.of()
        try:
            context.victim.relaxed()
        except Skipped:
            return Flips.of()
        return self._pgd().perturb(replace(context, checkpoint=context.checkpoint.child("pgd")))

    @reusing_memory()
    def perturb(self, context: AttackContext) -> Flips:
        from lfr.attacks.anneal.chain import Chain  # noqa: PLC0415  Numba is slow to import.

        budget = self.budget(context.graph)
        if not budget:
            return Flips.of()
        predict = context.victim.logits
        if torch.equal(predict(Flips.of()), predict(Flips(context.graph.edges))):
            raise Skipped("this model ignores edges, so no flip can move it")
        chain = Chain(context, budget)
        clean_errors = chain.errors
        state: dict[str, Any] | None = context.checkpoint.load()
        flips = state["flips"] if state else self._start(context).pairs.tolist()
        chain.move_to(np.array(flips, np.int64).reshape(-1, 2))
        if state:
            chain.price, chain.moves_tried = state["price"], state["moves"]
        else:
            state = {"stage": 0, "best": flips, "errors": chain.errors}
            if chain.errors > clean_errors:  # the last flip is worth about half the mean
                chain.price = min(1.0, (chain.errors - clean_errors) / len(flips) / 2)
        stages = -(-self.calls // STAGE)
        for stage in bar(
            range(state["stage"], stages), "annealing", done=state["stage"], total=stages
        ):
            if state["errors"] == len(context.split.test):
                break
            width = WIDTHS[0] * (WIDTHS[1] / WIDTHS[0]) ** (stage / stages)
            temperature = self.temperature * COOLING ** (stage / stages)
            chain.stage(STAGE - 1, width, temperature, generator(context.seed, "anneal", stage))
            if len(chain.flips) <= budget and chain.errors > state["errors"]:
                state |= {"errors": chain.errors, "best": chain.flips.tolist()}
            if context.checkpoint.due():
                now = {
                    "flips": chain.flips.tolist(),
                    "price": chain.price,
                    "moves": chain.moves_tried,
                }
                context.checkpoint.save(state | now | {"stage": stage + 1})
        context.counts["moves"] = chain.moves_tried
        return Flips.of(sorted(state["best"]))
