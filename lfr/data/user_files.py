"""A graph from the user's own files."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from lfr.core.graph import Graph
from lfr.data.base import Dataset
from lfr.data.cleaning import checked
from lfr.data.layouts import found_at
from lfr.data.options import TableOptions, asking_once
from lfr.data.scaling import ScaledOrigin, Scaling
from lfr.data.tu import found_in_tu


class Files(Dataset, TableOptions):
    path: Path
    format: Literal["auto", "tu"] = "auto"

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        path, find = self.path.expanduser(), found_in_tu if self.format == "tu" else found_at
        split_apart = isinstance(self.split, Path)
        options = self.model_copy(update={"random_split": True}) if split_apart else self
        return asking_once(lambda tried: checked(find(path, tried)), options).reported()

    def with_statistics_of(self, graph: Graph, nodes: np.ndarray) -> Graph:
        if not isinstance(origin := graph.origin, ScaledOrigin):
            return graph
        scaling = Scaling.of(origin.raw[nodes], self, str(self.path))
        return replace(graph, features=scaling(origin.raw), origin=replace(origin, scaling=scaling))
