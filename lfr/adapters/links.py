"""Auditing a link predictor: the pairs in `edge_label_index` are scored by ROC-AUC."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.adapters.graph import CallersGraph
from lfr.adapters.hetero import TypedGraph, with_more_candidates
from lfr.adapters.scored import Scored
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Split
from lfr.models import Backbone
from lfr.modules.runner import Contract, ModuleRunner
from lfr.problems import ProblemInstance
from lfr.problems.base import Part
from lfr.robustness.audit import Items
from lfr.robustness.suite import Member
from lfr.training import Task


def link_stores(data: Any) -> list[Any]:
    """The stores of a `Data` or a `HeteroData` that list links to score."""
    names = {"edge_label_index", "pos_edge_label_index"}
    return [store for store in getattr(data, "edge_stores", ()) if names & {*store.keys()}]


@dataclass(frozen=True, eq=False)
class GivenLinks(ProblemInstance):
    """The model's outputs have a row for each link, and none for a node.

    Attributes:
        is_edge: [P], 1 for a true link and 0 for a false one.
        ends: [P, K], the nodes of `graph` that stand for each link's two ends.
    """

    is_edge: np.ndarray = field(kw_only=True)
    ends: np.ndarray = field(kw_only=True)

    @property
    def held_out(self) -> np.ndarray:
        return self.split.test

    def task(self, backbone: Backbone, **options: Any) -> Task:
        raise Skipped("no surrogate is trained for a link predictor")

    def logits(self, outputs: Tensor, part: Part = "test") -> Tensor:
        return outputs

    def labels(self, part: Part = "test") -> np.ndarray:
        return self.is_edge

    def nodes(self, chosen: np.ndarray) -> np.ndarray:
        return np.unique(self.ends[chosen])

    def predictions(self, outputs: Tensor) -> pd.DataFrame:
        return pd.DataFrame({"label": self.is_edge, "score": outputs.diff()[:, 0].numpy()})


def _checked_labels(store: Any, sizes: tuple[int, int]) -> np.ndarray:
    if "edge_label_index" not in store or "edge_label" not in store:
        raise InputError(
            "Links are scored from edge_label_index [2, P] and edge_label [P]. Set both, as "
            "RandomLinkSplit does with split_labels=False."
        )
    links = store.edge_label_index.cpu()
    labels = store.edge_label.detach().cpu().flatten()
    is_in_range = links.shape == (2, len(labels)) and not links.is_floating_point()
    if not (is_in_range and ((links >= 0) & (links < torch.tensor(sizes)[:, None])).all()):
        raise InputError("edge_label_index must hold two nodes for each value of edge_label.")
    if labels.float().unique().tolist() != [0, 1]:
        raise InputError(
            "edge_label must be 1 for a true link and 0 for a false one, and have both. Add "
            "negative samples. Ratings, as in regression, cannot be scored."
        )
    return labels.long().numpy()


class ScoredLinks(Scored):
    """No flip may join a scored pair, which would give its answer away or make it another."""

    def __init__(self, given: CallersGraph) -> None:
        self.given = given
        stores = link_stores(given.data)
        if len(stores) > 1:
            raise InputError("Several edge types have an edge_label_index. Keep it for one.")
        (store,) = stores
        self._labels = _checked_labels(store, store.size())
        self._links = store.edge_label_index.cpu().numpy()
        if isinstance(given, TypedGraph):
            source, _, target = edge_type = store._key
            self._ends = np.hstack([*map(given.copies, (source, target), self._links)])
            self._pairs = given.pairs_of(edge_type, self._links)
        else:
            self._ends = self._pairs = self._links.T
        self.notes = []
        shown = int(given.graph.has_edges(self._pairs).sum())
        if shown:
            self.notes.append(f"{shown} scored links are edges of the graph that the model reads.")

    def contract(self, declared: Contract) -> Contract:
        return replace(declared, widths=[2], rows=len(self._labels))

    def problem(self, runner: ModuleRunner, metric: str) -> tuple[ProblemInstance, Items]:
        if metric not in ("auto", "roc_auc"):
            raise InputError(
                f"Links are scored by roc_auc, and not by {metric}. Leave metric= out."
            )
        if runner.sample_logits.shape[1] != 2:
            raise InputError(
                f"The model gives {runner.sample_logits.shape[1]} outputs for each link. Give "
                "forward=, and return one score for each."
            )
        graph = self.given.graph
        graph = replace(graph, labels=np.zeros_like(graph.labels))  # no node is of a rare class
        nothing = np.zeros((0, 2), np.int64)
        problem = GivenLinks(
            graph,
            Split(nothing, nothing, np.sort(self._pairs)),
            "roc_auc",
            joinable=self.given.joinable,
            is_edge=self._labels,
            ends=self._ends,
        )
        names = pd.DataFrame(self._links.T, columns=["source", "target"])
        return problem, Items(names, self._ends, np.arange(2))

    def reads_answers(self, runner: ModuleRunner) -> bool:
        sample = runner.sample
        (store,) = link_stores(sample)
        store.edge_label = (store.edge_label == 0).to(store.edge_label)
        return runner.does_otherwise_on(sample)

    def fitted(self, member: Member, problem: ProblemInstance) -> Member:
        return with_more_candidates(member, problem)
