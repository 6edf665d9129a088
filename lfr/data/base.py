"""What a dataset is."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits, Graph, Split
from lfr.core.settings import Count, Settings
from lfr.data.named_split import split_file
from lfr.data.options import SplitValues
from lfr.data.splits import TARGETS, chosen_split, stratified_split

log = logging.getLogger(__name__)

Share = Annotated[float, Field(gt=0, lt=1)]
PUBLIC = "public"


class Dataset(Settings, ABC):
    largest_component: bool = False
    #: In place of the stratified split: the one that the graph came with, or a file of splits.
    split: Literal["public"] | Path | None = None
    split_values: SplitValues = None
    train_share: Share = 0.1
    val_share: Share = 0.1
    degree_above: Count | None = None  # only the test nodes of a larger degree are scored

    @model_validator(mode="after")
    def _leaves_test_nodes(self) -> Self:
        if self.train_share + self.val_share >= 1:
            raise ValueError("train_share and val_share must add up to less than 1")
        return self

    @model_validator(mode="after")
    def _has_one_split(self) -> Self:
        if self.split == PUBLIC and getattr(self, "random_split", False):
            raise ValueError("split=public and random_split=true contradict. Leave out one")
        return self

    @abstractmethod
    def read(self, cache: Path, mirror: Path | None) -> Graph:
        """The whole graph. Downloads go to `cache`, unless `mirror` has the files."""

    def load(self, cache: Path = Path("data"), mirror: Path | None = None) -> Graph:
        graph = self.read(cache, mirror)
        if self.largest_component and graph.batch is not None:
            raise InputError("A collection has no largest component. Leave out that setting.")
        if self.largest_component:
            whole, graph = graph.num_nodes, graph.largest_component()
            log.info("Kept the largest component: %d of %d nodes", graph.num_nodes, whole)
        return graph

    def with_statistics_of(self, graph: Graph, nodes: np.ndarray) -> Graph:
        """What `load` gave, but with features scaled and filled by these nodes' values alone."""
        return graph

    def given_splits(self, graph: Graph) -> GivenSplits | None:
        """The splits to choose from, unless one is to be drawn."""
        if isinstance(self.split, Path):
            return split_file(self.split, self.split_values, graph)
        public = graph.origin.splits if graph.origin else None
        if self.split and not public:
            raise InputError(
                "dataset.split=public, but this graph comes with no split. Leave that setting out "
                "to draw one, or set it to a file of splits."
            )
        return public

    def divide(self, graph: Graph, seed: int = 0, draw: Callable[[], Split] | None = None) -> Split:
        """The given split. Without one, what `draw` gives, by default a stratified one."""
        scored = "test"
        if given := self.given_splits(graph):
            split, count = chosen_split(graph, given, seed), len(given.masks)
            source = f"from {given.source}" + (f", number {seed} of {count}" if count > 1 else "")
            scored = scored if given.targets is None else f"target ({TARGETS})"
        else:
            split = (
                draw() if draw else stratified_split(graph, seed, self.train_share, self.val_share)
            )
            source = f"drawn at random by class, with split_seed={seed}"
        if not len(split.test):
            raise InputError(f"The split {source} has no labelled node to test. Add some.")
        if self.degree_above:
            split = replace(split, test=split.test[graph.degrees[split.test] > self.degree_above])
            scored = f"{scored} (degree above {self.degree_above})"
            if not len(split.test):
                raise InputError(
                    f"No test node has a degree above {self.degree_above}. Give a lower "
                    "dataset.degree_above."
                )
        sizes = len(split.train), len(split.val), len(split.test)
        log.info("Split: %d training, %d validation and %d %s nodes, %s", *sizes, scored, source)
        return split
