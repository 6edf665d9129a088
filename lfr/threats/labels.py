"""The threat to the labels: some of those that a model learns from are wrong."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from lfr.core.graph import Graph
from lfr.runtime.cache import Arrays
from lfr.threats.model import ThreatModel
from lfr.threats.perturbation import Perturbation, no_pairs


@dataclass(frozen=True, eq=False)
class LabelChange:
    """Other labels for some nodes."""

    nodes: np.ndarray  # [K]
    labels: np.ndarray  # [K]
    pairs: np.ndarray = field(default_factory=no_pairs, init=False)
    features: np.ndarray = field(default_factory=no_pairs, init=False)
    changes: ClassVar[str] = "labels"
    marker: ClassVar[str] = "labels"

    def apply(self, graph: Graph) -> Graph:
        labels = graph.labels.copy()
        labels[self.nodes] = self.labels
        return replace(graph, labels=labels)

    def __len__(self) -> int:
        return len(self.nodes)

    def as_table(self, graph: Graph) -> pd.DataFrame:
        names = {"source": graph.node_ids[self.nodes], "target": graph.class_names[self.labels]}
        return pd.DataFrame(names).assign(change="label")

    def as_arrays(self) -> Arrays:
        return {"nodes": self.nodes, "labels": self.labels}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["nodes"], arrays["labels"])


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelThreat(ThreatModel):
    """The `budget` counts the labels that change.

    Attributes:
        nodes: Those whose labels may change.
    """

    nodes: np.ndarray

    def violation(self, perturbation: Perturbation, graph: Graph) -> str:
        if not isinstance(perturbation, LabelChange):
            return "changed more than labels" if len(perturbation) else ""
        nodes, labels = perturbation.nodes, perturbation.labels
        if not np.isin(nodes, self.nodes).all():
            return "changed a label that is neither a training nor a validation node's"
        if len(np.unique(nodes)) < len(nodes):
            return "changed a label twice"
        if not np.isin(labels, np.arange(graph.num_classes)).all():
            return f"gave a label outside 0 to {graph.num_classes - 1}"
        if self.budget is not None and len(nodes) > self.budget:
            return f"changed {len(nodes)} labels, over its budget of {self.budget}"
        return ""
