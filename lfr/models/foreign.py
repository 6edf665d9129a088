"""Someone else's model, with its code unchanged, on a graph, a relaxed graph or an operator."""

import copy
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.core.graph import adjacency_of, normalize
from lfr.models.convention import Convention, device_of, with_edges
from lfr.models.messages import aggregations, partly_present, presence_in, uncached
from lfr.runtime.randomness import seeded_torch


class Foreign:
    """`sample` is a `Data` that the model can run on, and is used for trial calls."""

    def __init__(self, model: nn.Module, sample: Any, widths: Collection[int] = ()) -> None:
        self.model, self._sample = model, sample
        with uncached(model):
            self.convention = Convention.of(model, self.sample, widths)

    @property
    def sample(self) -> Any:
        return copy.copy(self._sample).to(device_of(self.model))

    def __call__(self, data: Any) -> Tensor:
        """Logits [N, C]."""
        with uncached(self.model):
            return self.convention(self.model, data)

    def relaxed(self, data: Any, presence: Tensor) -> Tensor:
        """With each edge there by its share in `presence` [E], which has a gradient."""
        if self.uses_weights:
            data = copy.copy(data)
            given = data.edge_weight
            data.edge_weight = presence if given is None else given.flatten() * presence
        lookup = presence_in(data.edge_index, presence, data.num_nodes)
        with partly_present(self.model, lookup, weighted=self.uses_weights):
            return self(data)

    def mixed(self, data: Any, mix: Callable[[Tensor, Any], Tensor]) -> Tensor:
        """Each node sends its message to itself, and `mix` spreads those [N, H] in its place.

        So all that a layer does to a message and to the aggregate still applies.
        """

        def change(messages: Tensor, layer_input: Any) -> Tensor:
            return (
                mix(messages.flatten(1).float(), layer_input).view_as(messages).to(messages.dtype)
            )

        nodes = torch.arange(data.num_nodes, device=data.edge_index.device)
        with aggregations(self.model, change):
            return self(with_edges(data, nodes.expand(2, -1).contiguous()))

    def _trial(self, run: Callable[[], Any]) -> Any:
        training = self.model.training
        self.model.eval()
        with torch.no_grad(), seeded_torch(0, "trial", device_of(self.model)):
            result = run()
        self.model.train(training)
        return result

    def _aggregates(self, data: Any) -> list[Tensor]:
        seen: list[Tensor] = []

        def note(result: Tensor, _: Any) -> Tensor:
            seen.append(result.flatten(1).float())
            return result

        with aggregations(self.model, note):
            self._trial(lambda: self(data))
        return seen

    @cached_property
    def hops(self) -> int:
        """How often one pass aggregates."""
        return len(self._aggregates(self.sample))

    @cached_property
    def uses_weights(self) -> bool:
        with uncached(self.model):
            return bool(self._trial(lambda: self.convention.uses_weights(self.model, self.sample)))

    @cached_property
    def can_be_mixed(self) -> bool:
        """False if the layers drop self-loops or pool, so that `mixed` would spread nothing."""
        sample = self.sample
        nodes = torch.arange(sample.num_nodes, device=sample.edge_index.device)
        own = self._aggregates(with_edges(sample, nodes.expand(2, -1).contiguous()))
        return all(len(rows) == len(nodes) for rows in own) and any(rows.any() for rows in own)

    @cached_property
    def is_convolution(self) -> bool:
        """Whether each aggregation is N(A + I) h, so that any operator can stand for its graph."""
        sample = self.sample
        size, device = sample.num_nodes, sample.edge_index.device
        later = np.arange(1, size)
        tree = adjacency_of(np.column_stack([np.sqrt(later - 1).astype(int), later]), size)
        a_hat, spread = normalize(tree, 1.0), list[Tensor]()

        def mix(messages: Tensor, _: Any) -> Tensor:
            spread.append(torch.as_tensor(a_hat @ messages.cpu().numpy()).to(messages))
            return spread[-1].clone()

        if not self.can_be_mixed:
            return not self.hops and self._ignores_edges()
        data = with_edges(sample, torch.as_tensor(np.stack(tree.nonzero()), device=device).long())
        ours = [self._trial(lambda: self.mixed(data, mix)), *spread]
        theirs = [self._trial(lambda: self(data)), *self._aggregates(data)]
        return len(ours) == len(theirs) and all(
            (a - b).abs().max() <= 1e-4 * b.abs().max() for a, b in zip(ours, theirs, strict=True)
        )

    def _ignores_edges(self) -> bool:
        sample = self.sample
        bare = with_edges(sample, sample.edge_index[:, :0])
        return torch.equal(self._trial(lambda: self(sample)), self._trial(lambda: self(bare)))
