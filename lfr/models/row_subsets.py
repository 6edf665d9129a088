"""A pass that computes only the rows which its output depends on."""

from collections.abc import Sequence
from functools import cache

from torch import Tensor

from lfr.models.layers import Drop, Dropout, Features, transform
from lfr.models.propagation import Adjacency, Propagation
from lfr.numerics import fused
from lfr.numerics.rows import Rows

#: A layer that needs more than this share of the rows takes all: picking them would cost more.
NEARLY_ALL = 0.85
#: A dense product with fewer columns than this is no faster for it.
NARROWEST = 16


def levels_for(propagation: Propagation, outputs: Rows, hops: int) -> list[Rows]:
    """The rows that are needed before each of `hops` propagations, and after the last."""
    levels = [outputs]
    for _ in range(hops):
        rows = levels[0] if levels[0].whole else propagation.reads(levels[0])
        nearly_all = len(rows) > NEARLY_ALL * rows.total
        levels.insert(0, Rows.all(rows.total, rows.device) if nearly_all else rows)
    return levels


class RowSubsetPropagation(Propagation):
    """`propagation`, with hop k taking the rows `levels[k]` to the rows `levels[k + 1]`.

    Each level includes the next, so a tensor's height says which rows it holds.
    """

    def __init__(self, propagation: Propagation, levels: Sequence[Rows]) -> None:
        super().__init__()
        self._whole, self.levels = propagation, levels
        whole = Rows.all(levels[0].total, levels[0].device)
        self._by_height = by_height = {len(rows): rows for rows in (whole, *levels)}
        self._part = cache(lambda hop: propagation.between(levels[hop + 1], levels[hop]))
        self._places = cache(lambda few, many: by_height[few].within(by_height[many]))

    def forward(self, h: Tensor, hop: int, layer_input: Tensor | Features) -> Tensor:
        return self._part(hop).mix(h, hop, layer_input)

    def transformed(self, h: Tensor | Features, weight: Tensor, hop: int) -> Tensor:
        """As Â(hW) or as (Âh)W, whichever is less work."""
        inputs, outputs = self.levels[hop : hop + 2]
        if outputs.whole:
            return self._whole.transformed(h, weight, hop)
        _, before, after = weight.shape
        cost, row_cost = self._part(hop).cost, before * max(after, NARROWEST)
        saving = (len(inputs) - len(outputs)) * row_cost - (before - after) * cost
        if isinstance(h, Tensor) and saving > 0:
            mixed = self(h, hop, h)
            if after <= NARROWEST:  # turned, a narrow product takes a third of the time
                return (weight.mT @ mixed.mT).mT
            return transform(mixed, weight)
        return self(transform(h, weight), hop, h)

    def activated(self, h: Tensor, bias: Tensor) -> Tensor:
        return fused.activated(h, bias)

    def narrowed(self, h: Tensor, like: Tensor | Rows) -> Tensor:
        height = len(like) if isinstance(like, Rows) else like.shape[1]
        return self._places(height, h.shape[1]).take(h)

    def dropping(self, dropout: Dropout) -> Drop:
        return lambda h: dropout(h, self._by_height[h.shape[1]])

    def adjacency(self) -> Adjacency:
        return self._whole.adjacency()
