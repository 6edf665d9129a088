"""What a caller's defended module needs at each prediction, besides `x` and `edge_index`."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.modules.attributes import (
    VALUES_OF,
    declare_of_edges,
    is_weight,
    of_edges,
    of_nodes,
    pyg_data,
    take,
    typical_edge,
)
from lfr.modules.calling import Forward
from lfr.modules.checks import is_needed
from lfr.modules.inputs import Inputs, Prepare
from lfr.modules.matrices import MatrixForm
from lfr.modules.outputs import Output
from lfr.modules.runner import Contract, ModuleRunner


@dataclass(frozen=True)
class Code:
    """The caller's functions. No saved file holds them."""

    prepare: Prepare | None = None
    forward: Forward | None = None


@dataclass(frozen=True)
class Needs:
    """In tensors and plain values, as a saved model holds it."""

    required: list[str] = field(default_factory=list)  # attributes that a call must bring
    #: Attributes of the edges that a call may leave out, and the typical row that then fills them.
    optional: dict[str, Tensor] = field(default_factory=dict)
    varying: list[str] = field(default_factory=list)  # of both, those that no constant can replace
    matrices: dict[str, dict[str, Any]] = field(default_factory=dict)  # each a `MatrixForm`
    has_edge_index: bool = True
    has_prepare: bool = False
    has_forward: bool = False
    output: Output | None = None
    own_edges: bool = False  # see `ModuleNetwork`

    @classmethod
    def of(cls, runner: ModuleRunner, *, own_edges: bool) -> "Needs":
        """`runner` has the trained module, which may read more than the untrained one did."""
        sample = runner.sample
        inputs = runner.inputs
        names = [n for n in sample.to_dict() if n not in ("x", "edge_index", "num_nodes")]
        needed = [name for name in names if is_needed(runner, name)]
        tensors = {n: v for n, v in of_edges(sample).items() if n in needed and torch.is_tensor(v)}
        constant = [name for name, value in tensors.items() if (value == value[:1]).all()]
        optional = {
            name: value[typical_edge(sample)].detach().cpu().clone()
            for name, value in tensors.items()
            if name in constant or is_weight(name)
        }
        return cls(
            required=[name for name in needed if name not in optional],
            optional=optional,
            varying=[name.removeprefix(VALUES_OF) for name in needed if name not in constant],
            matrices={name: asdict(form) for name, form in inputs.matrices.items()},
            has_edge_index=inputs.has_edge_index,
            has_prepare=inputs.prepare is not None,
            has_forward=runner.contract.forward is not None,
            output=runner.readout.output,
            own_edges=own_edges,
        )

    def sample(self, graph: Graph, data: Any, order: np.ndarray) -> Any:
        """What the module needs of a call's `data`, with the nodes in `order` as in `graph`."""
        missing = [name for name in self.required if name not in data]
        if missing:
            raise InputError(
                f"This model reads `{missing[0]}`. Call it with the whole Data, or as "
                f"model(x, edge_index, {missing[0]}=...)."
            )
        edges = torch.as_tensor(np.argsort(order))[data.edge_index.cpu()]
        sample = pyg_data(x=torch.as_tensor(graph.features.toarray()), edge_index=edges)
        node_attributes = of_nodes(data)
        for name in self.required:
            sample[name] = take(data[name], order) if name in node_attributes else data[name]
        for name, row in self.optional.items():
            sample[name] = data.get(name, row.expand(edges.shape[1], *row.shape))
        declare_of_edges(sample, of_edges(data))
        return sample

    def runner(self, module: nn.Module, sample: Any, classes: int, code: Code) -> ModuleRunner:
        forms = {name: MatrixForm(**form) for name, form in self.matrices.items()}
        inputs = Inputs(forms, self.has_edge_index, code.prepare)
        return ModuleRunner(module, sample, Contract(code.forward, self.output, [classes]), inputs)
