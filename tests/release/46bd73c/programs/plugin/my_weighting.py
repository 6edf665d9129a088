from typing import ClassVar, Literal

from torch import Tensor

from lfr.defenses import Defense, Edges


class Gate(Defense):
    """Weigh an edge by sigmoid(a cos + b), for its ends' cosine. It learns a and b."""

    sharpness: float | Literal["auto"] = "auto"  # the first value of a

    grid: ClassVar[dict] = {"sharpness": (5.0, 20.0)}

    def edge_weights(self, edges: Edges) -> Tensor:
        a, b = edges.learned("a", self.sharpness), edges.learned("b", -1.0)
        return (a * edges.cosine + b).sigmoid()
