"""Mettack (Zügner and Günnemann, 2019), in its A-Meta-Self form and as the exact Meta-Self."""

from itertools import islice
from typing import ClassVar, Literal

import torch

from lfr.attacks import deeprobust_engine
from lfr.attacks.base import AttackContext, RatedAttack, SurrogateAttack
from lfr.attacks.surrogate import Surrogate, surrogate_work
from lfr.core.errors import Skipped
from lfr.core.graph import Flips
from lfr.core.settings import Count, Positive
from lfr.core.work import ARITHMETIC, MS, NS, SERIAL, US, Size, VictimWork, Work
from lfr.runtime.allocator import reusing_memory
from lfr.runtime.progress import bar
from lfr.runtime.resources import CPU, require_memory


class Mettack(SurrogateAttack, RatedAttack):
    """Flip, one by one, the pair whose gradient summed over `steps` of training hurts the most."""

    steps: Count = 100
    lr: Positive = 0.01
    degree_test: bool = False  # whether the degrees must still fit the same power law

    exact: ClassVar[bool] = False

    def memory_needed(self, context: AttackContext, model: float) -> float:
        graph = context.graph
        if self.engine == "deeprobust":
            return 20 * 4 * graph.num_nodes**2
        classes = graph.num_classes  # up to 16, they are padded to a power of two
        lanes = self.steps * (classes if classes > 16 else 1 << (classes - 1).bit_length())
        floats = lanes * (4 * graph.num_nodes + graph.num_features) + 300 * graph.num_nodes
        return 4 * floats + 40 * graph.features.nnz + 200 * graph.num_edges

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        if self.engine == "deeprobust":
            step = 5 * MS * SERIAL + 0.15 * NS * size.nodes**3 * ARITHMETIC
        else:
            entries = (size.nodes + size.graph.num_features) * size.outputs
            step = 0.35 * MS * SERIAL + 6 * NS * entries * ARITHMETIC
        return surrogate_work(size) + self.budget(size.graph) * self.steps * step

    def perturb(self, context: AttackContext) -> Flips:
        graph, budget = context.graph, self.budget(context.graph)
        if self.engine == "deeprobust":
            if context.problem.metric != "accuracy":
                raise Skipped("DeepRobust's Mettack aims at accuracy. Use attack.engine=native")
            surrogate = Surrogate(context)
            return deeprobust_engine.mettack(
                context,
                surrogate,
                budget,
                steps=self.steps,
                lr=self.lr,
                degree_test=self.degree_test,
            )
        from lfr.attacks.meta.poisoner import ExactPoisoner, Poisoner  # noqa: PLC0415  Numba is slow.

        state = context.checkpoint.load()
        if state is None:
            labels = Surrogate(context).predictions
            state = {"pseudo_labels": torch.as_tensor(labels), "flips": []}
        poisoner = (ExactPoisoner if self.exact else Poisoner)(
            graph,
            context.split.train,
            state["pseudo_labels"].numpy(),
            steps=self.steps,
            lr=self.lr,
            degree_test=self.degree_test,
            seed=context.seed,
            device=context.device,
            insertable=context.insertable,
            local_budgets=context.local_budgets,
            metric=context.problem.metric,
        )
        done = len(state["flips"])
        remaining = islice(poisoner.flips(state["flips"]), budget - done)
        for pair in bar(remaining, "Mettack", done=done, total=budget):
            state["flips"].append(pair)
            if context.checkpoint.due():
                context.checkpoint.save(state)
        return Flips.of(state["flips"])


class MettackExact(Mettack):
    """The loss is taken after `steps` of momentum descent, and differentiated through them all."""

    lr: Positive = 0.1
    engine: Literal["native"] = "native"

    exact = True
    cpu_only: ClassVar[bool] = True

    def memory_needed(self, context: AttackContext, model: float) -> float:
        graph, train = context.graph, context.split.train
        near = min(graph.num_nodes, len(train) + int(graph.degrees[train].sum()))
        floats = (near + 6 * len(train)) * graph.num_nodes + 3 * len(train) * graph.num_features
        return 4 * floats

    def estimate_time(self, size: Size, victim: VictimWork) -> Work:
        flip = 50 * US * self.steps + 6 * NS * size.nodes**2
        return surrogate_work(size) + self.budget(size.graph) * flip * SERIAL

    def perturb(self, context: AttackContext) -> Flips:
        what = f"The exact Mettack on {context.graph.num_nodes} nodes"
        require_memory(self.memory_needed(context, 0), CPU, what)  # whatever the context's device
        with reusing_memory():
            return super().perturb(context)
