"""A `Defended` model as a victim: it is attacked through its defense, and has its certificate."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lfr.adapters.deployed import SETTLED, Defended
from lfr.adapters.victim import ModelVictim, holding
from lfr.attacks.base import FeatureModel, RelaxedModel
from lfr.core.graph import Flips
from lfr.modules.runner import differ
from lfr.threats import Perturbation
from lfr.threats.certificate import Proof
from lfr.threats.profile import Profile


class DeployedVictim(ModelVictim):
    _relaxes_features: bool | None = None  # once it has been tried

    @property
    def _model(self) -> Defended:
        assert isinstance(self._runner.model, Defended)
        return self._runner.model

    def _prepared(self, perturbation: Perturbation) -> Any:
        return self._runner.inputs(self._flipped(perturbation))

    def _first_notes(self) -> list[str]:
        """It also settles which old node each node is, whatever an attack then changes."""
        defense = self._model.defense
        notes = []
        recognised = self._model.recognise(self._prepared(Flips.of()))
        if recognised:
            self._data[SETTLED] = torch.as_tensor(recognised.old_indices, device=self.device)
            if recognised.by_edges.any():
                notes.append(
                    f"Only their edges tell {recognised.by_edges.sum()} nodes from others with the "
                    "same features. The audit takes it as known which is which, as with an n_id."
                )
        if defense.traits.under_attack.memorises:
            notes.append(
                "If it trained on the scored nodes, it may have memorised their clean graph."
            )
        if defense.certificate() and self._why_uncertified:
            notes.append(self._why_uncertified)
        return notes

    @cached_property
    def _why_uncertified(self) -> str:
        """A certificate counts the flips in the graph that the model gets, and nothing else."""
        model = self._model
        if model.why_uncertified():
            return model.why_uncertified()
        is_plain = self._runner.contract.forward is Defended.__call__
        if is_plain and not self._given.inputs.prepare:
            return ""
        flips = self._given.trial_flips()
        clean = self._prepared(Flips.of())
        other = self._prepared(flips)
        if not torch.equal(clean.x.to_dense(), other.x.to_dense()):
            return "There is no certificate, as `prepare` computes features from the edges."
        for graph, data in ((self._given.graph, clean), (flips.apply(self._given.graph), other)):
            if model.graph_of(data).structure_digest != graph.structure_digest:
                return "There is no certificate, as `prepare` changes the edges."
        if not is_plain and differ(self._runner.run(other), model(other)):
            return "There is no certificate, as forward= changes what the model reads or returns."
        return ""

    @cached_property
    def profile(self) -> Profile:
        defense = self._model.defense
        return Profile(
            defense=defense,
            certificate=None if self._why_uncertified else defense.certificate(),
            reads_edges=defense.traits.inputs.reads_edges is not False,
            rewires_by_features=not defense.traits.inputs.ignores_features,
            reweighs=self._model.reweighs,
            randomised=defense.traits.under_attack.randomised,
        )

    def _proof(self, perturbation: Perturbation) -> Proof | None:
        if self._why_uncertified:
            return None
        victim, rank = self._model.as_victim(self._prepared(perturbation))
        proof = victim.proof()
        return proof and replace(proof, rank=rank.numpy())

    def _relaxation(self) -> RelaxedModel:
        data = self._prepared(Flips.of())
        victim, rank = self._model.as_victim(data)
        relaxed = victim.relaxed()
        rank = rank.to(victim.device)

        def logits(edge_index: torch.Tensor, edge_weight: torch.Tensor) -> torch.Tensor:
            return relaxed(rank[edge_index], edge_weight)[rank]

        if not self._given.inputs.prepare:
            return logits
        return holding(self._given.graph, self._model.graph_of(data), logits)

    def _queries(self) -> Callable[[Flips], torch.Tensor] | None:
        if self._given.inputs.prepare:
            return None
        victim, rank = self._model.as_victim(self._prepared(Flips.of()), self.problem.split.test)
        places = rank.numpy()

        def query(flips: Flips) -> torch.Tensor:
            return victim.logits(Flips.unchecked(np.sort(places[flips.pairs])), test_only=True)

        return query

    def near(self, perturbation: Perturbation, nodes: np.ndarray) -> FeatureModel:
        victim, rank = self._model.as_victim(self._prepared(perturbation))
        if self._relaxes_features is None:
            self._relaxes_features = victim.relaxes_features
        victim.relaxes_features = self._relaxes_features
        logits = victim.near(Flips.of(), rank.numpy()[nodes])
        rank = rank.to(victim.device)
        return lambda rows, edges, weights: logits(rows, rank[edges], weights)[rank]
