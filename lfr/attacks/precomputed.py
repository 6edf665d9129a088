"""A poisoned graph that someone else made."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from lfr.attacks.base import AttackContext, GlobalAttack
from lfr.core.graph import Flips, Graph
from lfr.core.settings import Fraction
from lfr.data.poisoned import Holds, read_flips
from lfr.data.text import is_text
from lfr.runtime.files import content_digest


class Precomputed(GlobalAttack):
    """`path` holds a poisoned graph over the same nodes, or the pairs to flip.

    Arrays count the nodes from 0, in the dataset's order. A text file uses their ids.
    """

    path: Path
    holds: Holds = "auto"
    array: str | None = None  # which one, in a file of several attacks
    #: A graph with less of the clean edges is refused. It changes no flip, so it is in no key.
    min_shared: Annotated[Fraction, Field(exclude=True)] = 0.5

    seeded = False

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"path": content_digest(self.path.expanduser())}

    def also_reads(self, graph: Graph) -> dict[str, str]:
        return {"ids": graph.ids_digest} if is_text(self.path.expanduser()) else {}

    def _flips(self, graph: Graph) -> Flips:
        return read_flips(self.path.expanduser(), graph, self.holds, self.min_shared, self.array)

    def check(self, graph: Graph) -> None:
        self._flips(graph)

    def perturb(self, context: AttackContext) -> Flips:
        return self._flips(context.graph)
