"""What a dataset is."""

import logging
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from lfr.core.graph import Graph, Split
from lfr.core.settings import Settings
from lfr.data.splits import read_split, stratified_split

log = logging.getLogger(__name__)

Share = Annotated[float, Field(gt=0, lt=1)]


class Dataset(Settings, ABC):
    largest_component: bool = False
    split: Path | None = None  # a JSON file, in place of the stratified split
    train_share: Share = 0.1
    val_share: Share = 0.1

    @model_validator(mode="after")
    def _leaves_test_nodes(self) -> Self:
        if self.train_share + self.val_share >= 1:
            raise ValueError("train_share and val_share must add up to less than 1")
        return self

    @abstractmethod
    def read(self, cache: Path, mirror: Path | None) -> Graph:
        """The whole graph. Downloads go to `cache`, unless `mirror` has the files."""

    def load(self, cache: Path = Path("data"), mirror: Path | None = None) -> Graph:
        graph = self.read(cache, mirror)
        if self.largest_component:
            whole, graph = graph.num_nodes, graph.largest_component()
            log.info("Kept the largest component: %d of %d nodes", graph.num_nodes, whole)
        return graph

    def divide(self, graph: Graph, seed: int = 0) -> Split:
        if self.split:
            return read_split(self.split, graph)
        return stratified_split(graph, seed, self.train_share, self.val_share)
