"""What an audit scores on a caller's graph. Here that is the classes of nodes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from torch import Tensor

from lfr.adapters.deployed import Defended
from lfr.adapters.graph import CallersGraph, InputGraph
from lfr.adapters.labels import reads_labels
from lfr.core.errors import InputError
from lfr.core.metrics import chosen_metric
from lfr.modules.inputs import Prepare
from lfr.modules.runner import Contract, ModuleRunner
from lfr.problems import ProblemInstance
from lfr.problems.node import NodeInstance
from lfr.robustness.audit import Items
from lfr.robustness.suite import Member

Targets = Sequence[int] | Tensor | np.ndarray | None


class Scored(ABC):
    """The items of `given` that get a prediction and count."""

    given: CallersGraph
    notes: list[str]

    #: Whether the items are the nodes of `given.graph`, as most attacks and threats assume.
    are_plain_nodes: ClassVar[bool] = False

    def sample(self) -> Any:
        """The clean data, for the model."""
        return self.given.data

    @abstractmethod
    def contract(self, declared: Contract) -> Contract:
        """The caller's, with what the model's scores must look like."""

    @abstractmethod
    def problem(self, runner: ModuleRunner, metric: str) -> tuple[ProblemInstance, Items]: ...

    @abstractmethod
    def reads_answers(self, runner: ModuleRunner) -> bool:
        """Whether the logits depend on the labels of the scored items."""

    def fitted(self, member: Member, problem: ProblemInstance) -> Member:
        """A member of the suite, as it is run on this problem."""
        return member


class ScoredNodes(Scored):
    """The test nodes of a `Data`, or `targets`."""

    given: InputGraph
    are_plain_nodes = True

    def __init__(self, given: InputGraph, targets: Targets = None) -> None:
        self.given = given
        self.nodes = given.split.test if targets is None else given.nodes(targets)
        self.notes = []
        if not len(self.nodes):
            raise InputError(
                "There is no labelled test node to score. Set data.test_mask, or targets=."
            )
        if targets is None and not len(given.given_splits):
            self.notes.append(
                "The data has no masks, so a random 80 % of the nodes are scored, perhaps with "
                "some that the model was trained on. Set data.test_mask."
            )

    @staticmethod
    def of(
        data: Any, prepare: Prepare | None, targets: Targets, split_seed: int | None
    ) -> "ScoredNodes":
        given = InputGraph(data, split_seed or 0, training=False, prepare=prepare)
        if split_seed is None and targets is None:
            given.check_one_test_split()
        return ScoredNodes(given, targets)

    def sample(self) -> Any:
        return self.given.with_graph_features() if self.given.data.x is None else self.given.data

    def contract(self, declared: Contract) -> Contract:
        return replace(declared, widths=self.given.widths)

    def _without_trusted(self, model: Defended, data: Any) -> np.ndarray:
        is_trusted = model.trusts(data)
        if is_trusted is None or not is_trusted[self.nodes].any():
            return self.nodes
        if is_trusted[self.nodes].all():
            raise InputError(
                "This model trained on all the scored nodes, and has frozen their predictions. "
                "Score nodes that arrived later, with data.test_mask or targets=."
            )
        count = is_trusted[self.nodes].sum()
        self.notes.append(
            f"{count} nodes are not scored: their predictions were frozen in training."
        )
        return self.nodes[~is_trusted[self.nodes]]

    def problem(self, runner: ModuleRunner, metric: str) -> tuple[ProblemInstance, Items]:
        given = self.given
        nodes = self.nodes
        if isinstance(runner.model, Defended):
            classes = np.array(runner.model.classes)
            nodes = self._without_trusted(runner.model, runner.inputs(runner.sample))
        else:
            classes = given.classes_for(runner)
        graph = given.with_classes(classes)
        split = replace(given.split, test=nodes)
        chosen = chosen_metric(metric, graph.labels[nodes])
        items = Items(pd.DataFrame({"node": nodes}), nodes[:, None], classes)
        return NodeInstance(graph, split, chosen, joinable=given.joinable), items

    def reads_answers(self, runner: ModuleRunner) -> bool:
        return reads_labels(runner, self.given.graph.labels, self.nodes)
