"""From an edge list with its attributes to all that the caller's model reads."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lfr.core.errors import InputError, first_line
from lfr.modules.attributes import VALUES_OF, edge_lists
from lfr.modules.matrices import MatrixForm
from lfr.runtime.randomness import seeded_torch

#: The caller's preprocessing, from a `Data` to a `Data`.
Prepare = Callable[[Any], Any]


@dataclass(frozen=True)
class Inputs:
    """Called on each graph before the model is, so that nothing it reads is of another graph."""

    matrices: Mapping[str, MatrixForm] = field(default_factory=dict)
    has_edge_index: bool = True  # false if the caller gave only a matrix
    prepare: Prepare | None = None

    def unprepared(self, data: Any) -> Any:
        """A shallow copy, in the form in which the caller gave the graph."""
        result = copy.copy(data)
        for name, form in self.matrices.items():
            result[name] = form.build(data.edge_index, result.pop(VALUES_OF + name), data.num_nodes)
        if not self.has_edge_index:
            del result.edge_index
        return result

    def __call__(self, data: Any) -> Any:
        given = self.unprepared(data)
        if self.prepare is None:
            return given
        try:
            with seeded_torch(0, "prepare", edge_lists(data)[0].edge_index.device):
                prepared = self.prepare(given.clone())
        except Exception as error:
            raise InputError(
                f"`prepare` failed with {first_line(error)}. It must take a Data like the one "
                "that you gave, with other edges."
            ) from error
        if not hasattr(prepared, "to_dict"):
            raise InputError(f"`prepare` returned {type(prepared).__name__}. Return the Data.")
        return prepared
