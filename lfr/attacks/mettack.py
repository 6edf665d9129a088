"""Mettack in its A-Meta-Self form (Zügner and Günnemann, 2019)."""

from itertools import islice

import torch

from lfr.attacks import deeprobust_engine
from lfr.attacks.base import RatedAttack, Scene, SurrogateAttack
from lfr.attacks.surrogate import Surrogate
from lfr.core.graph import Flips
from lfr.core.settings import Count, Positive
from lfr.runtime.progress import bar
from lfr.runtime.resources import require_memory


class Mettack(SurrogateAttack, RatedAttack):
    """Flip, one by one, the pair whose gradient summed over `steps` of training hurts the most."""

    steps: Count = 100
    lr: Positive = 0.01
    degree_test: bool = False

    growth = 2

    def perturb(self, scene: Scene) -> Flips:
        graph, budget = scene.graph, self.budget(scene.graph)
        if self.engine == "deeprobust":
            require_memory(20 * 4 * graph.num_nodes**2, scene.device, "DeepRobust's MetaApprox")
            surrogate = Surrogate(graph, scene.split, scene.seed, scene.device)
            return deeprobust_engine.mettack(
                scene, surrogate, budget, steps=self.steps, lr=self.lr, degree_test=self.degree_test
            )
        from lfr.attacks.meta.poisoner import Poisoner  # noqa: PLC0415  Numba is slow to import

        state = scene.checkpoint.load()
        if state is None:
            labels = Surrogate(graph, scene.split, scene.seed, scene.device).predictions
            state = {"pseudo_labels": torch.as_tensor(labels), "flips": []}
        poisoner = Poisoner(
            graph,
            scene.split.train,
            state["pseudo_labels"].numpy(),
            steps=self.steps,
            lr=self.lr,
            degree_test=self.degree_test,
            seed=scene.seed,
            device=scene.device,
            insertable=scene.insertable,
        )
        done = len(state["flips"])
        remaining = islice(poisoner.flips(state["flips"]), budget - done)
        for pair in bar(remaining, "Mettack", done=done, total=budget):
            state["flips"].append(pair)
            if scene.checkpoint.due():
                scene.checkpoint.save(state)
        return Flips.of(state["flips"])
