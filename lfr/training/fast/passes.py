"""The passes of an epoch: a stem, and from it a head for training and one for validation."""

import numpy as np
from torch import Tensor

from lfr.models.layers import Dropout, Features, no_dropout
from lfr.models.row_subsets import RowSubsetPropagation, levels_for
from lfr.numerics.rows import Rows
from lfr.training.objective import Objective, Stage
from lfr.training.task import Channel, Task


class Passes:
    """Over all rows, as any network and any operator allow."""

    def __init__(self, channel: Channel, x: Features, objective: Objective) -> None:
        self._channel, self._x, self._rows = channel, x, objective.rows

    def stem(self) -> Tensor:
        return self._channel.stem(self._x)

    def outputs(self, stem: Tensor, stage: Stage, dropout: Dropout | None = None) -> Tensor:
        return self._rows[stage].take(self._channel.head(stem, dropout or no_dropout))


class RowSubsetPasses(Passes):
    """Over only the rows that the objective's rows depend on."""

    def __init__(self, channel: Channel, x: Features, objective: Objective, hops: int) -> None:
        network, propagation = channel.network, channel.propagation
        self._network = network
        depth = network.stem_hops or 0
        heads = {s: levels_for(propagation, r, hops - depth) for s, r in objective.rows.items()}
        train, val = heads["train"][0], heads["val"][0]
        both = Rows(np.union1d(train.nodes, val.nodes), train.total, train.device)
        if network.whole_stem:
            both = Rows.all(both.total, both.device)
        elif hops > depth:  # a head's first hop reads what it needs, so nothing is gathered
            heads["train"][0] = heads["val"][0] = both
        levels = levels_for(propagation, both, depth)
        self._stem, self._x = RowSubsetPropagation(propagation, levels), x.at(levels[0])
        self._heads = {
            s: RowSubsetPropagation(propagation, levels[:-1] + head) for s, head in heads.items()
        }
        self._entries = {stage: head[0].within(both) for stage, head in heads.items()}

    def stem(self) -> Tensor:
        return self._network.stem(self._x, self._stem)

    def outputs(self, stem: Tensor, stage: Stage, dropout: Dropout | None = None) -> Tensor:
        window = self._heads[stage]
        h = stem if self._network.whole_stem else self._entries[stage].take(stem)
        return self._network.head(h, window, window.dropping(dropout) if dropout else no_dropout)


def passes(task: Task, channel: Channel, x: Features, objective: Objective) -> Passes:
    promised = channel.network.stem_hops is not None and channel.propagation.divisible
    if promised and not task.all_rows and type(channel) is Channel:
        return RowSubsetPasses(channel, x, objective, task.backbone.hops)
    return Passes(channel, x, objective)
