"""What a defended module reads besides `x` and `edge_index`, to be given it at each prediction."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfr.adapters.edges import WEIGHT_NAMES, per_edge, pyg_data, typical_edge
from lfr.adapters.inputs import Inputs, Prepare
from lfr.adapters.matrices import VALUES_OF, MatrixForm
from lfr.adapters.model import ModelAdapter, differ
from lfr.core.errors import InputError
from lfr.core.graph import Graph


def _is_needed(adapter: ModelAdapter, name: str) -> bool:
    sample = adapter.sample
    del sample[name]
    try:
        return differ(adapter.tried(sample), adapter.tried(adapter.sample))
    except Exception:  # `prepare` or the model cannot do without it
        return True


@dataclass(frozen=True)
class Needs:
    """In tensors and plain values, as a saved model holds it."""

    required: list[str] = field(default_factory=list)  # attributes that a call must bring
    #: Attributes of the edges that a call may leave out, and the typical row that then fills them.
    optional: dict[str, Tensor] = field(default_factory=dict)
    varying: list[str] = field(default_factory=list)  # of both, those that no constant can replace
    matrices: dict[str, dict[str, Any]] = field(default_factory=dict)  # each a `MatrixForm`
    has_edge_index: bool = True
    prepared: bool = False

    @classmethod
    def of(cls, adapter: ModelAdapter) -> "Needs":
        sample, inputs = adapter.sample, adapter.inputs
        names = [n for n in sample.to_dict() if n not in ("x", "edge_index", "num_nodes")]
        needed = [name for name in names if _is_needed(adapter, name)]
        typical = typical_edge(sample)
        tensors = {n: v for n, v in per_edge(sample).items() if n in needed and torch.is_tensor(v)}
        constant = [name for name, value in tensors.items() if (value == value[:1]).all()]
        optional = {
            name: value[typical].detach().cpu().clone()
            for name, value in tensors.items()
            if name in constant or name in WEIGHT_NAMES or name.startswith(VALUES_OF)
        }
        return cls(
            [name for name in needed if name not in optional],
            optional,
            [name.removeprefix(VALUES_OF) for name in needed if name not in constant],
            {name: asdict(form) for name, form in inputs.matrices.items()},
            inputs.has_edge_index,
            inputs.prepare is not None,
        )

    def inputs(self, prepare: Prepare | None) -> Inputs:
        forms = {name: MatrixForm(**form) for name, form in self.matrices.items()}
        return Inputs(forms, self.has_edge_index, prepare)

    def sample(self, graph: Graph, data: Any, order: np.ndarray) -> Any:
        """What the module needs of a call's `data`, with the nodes in `order`."""
        if missing := [name for name in self.required if name not in data]:
            raise InputError(
                f"This model reads `{missing[0]}`. Call it with the whole Data, or as "
                f"model(x, edge_index, {missing[0]}=...)."
            )
        edges, on_edges = torch.as_tensor(np.argsort(order))[data.edge_index.cpu()], per_edge(data)
        sample = pyg_data(x=torch.as_tensor(graph.features[order].toarray()), edge_index=edges)
        for name in self.required:
            value = data[name]
            on_nodes = name not in on_edges and np.shape(value)[:1] == order.shape
            sample[name] = value[order] if on_nodes else value
        for name, row in self.optional.items():
            sample[name] = data.get(name, row.expand(edges.shape[1], *row.shape))
        return sample
