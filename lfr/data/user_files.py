"""A graph from the user's own files."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.advice import Advice
from lfr.data.base import Dataset
from lfr.data.cleaning import checked
from lfr.data.folders import Folder
from lfr.data.layouts import parts_in
from lfr.data.options import TableOptions, Unclear, Unsettled
from lfr.data.scaling import ScaledOrigin, Scaling


def scaled_by(graph: Graph, nodes: np.ndarray, options: TableOptions, source: str) -> Graph:
    """The graph with its features scaled and filled by the values of these nodes alone."""
    origin = graph.origin
    if not isinstance(origin, ScaledOrigin):
        return graph
    scaling = Scaling.of(origin.raw[nodes], options, source)
    if options.scale_features == "arctan":  # GRB's attacks are made on the whole graph's scale
        scaling = replace(origin.scaling, fill=scaling.fill)
    return replace(graph, features=scaling(origin.raw), origin=replace(origin, scaling=scaling))


class Files(Dataset, TableOptions):
    path: Path

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        path = self.path.expanduser()
        if not path.exists():
            raise InputError(f"dataset.path {path} does not exist. Check the path.")
        is_split_apart = isinstance(self.split, Path)
        options = self.model_copy(update={"random_split": True}) if is_split_apart else self
        folder = Folder(path, options)
        try:
            return checked(parts_in(folder)).reported()
        except (Unclear, Unsettled) as error:
            raise Advice(folder).refusal(error) from None

    def with_statistics_of(self, graph: Graph, nodes: np.ndarray) -> Graph:
        return scaled_by(graph, nodes, self, str(self.path))
