"""A synthetic citation-like graph, for trying things out with no download."""

from pathlib import Path
from typing import Annotated

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from lfr.core.graph import Graph
from lfr.data.base import Dataset
from lfr.data.cleaning import clean
from lfr.runtime.randomness import generator

CLASSES = 4
CITATIONS_PER_NODE = 2
HOMOPHILY = 0.8
VOCABULARY, WORDS_PER_NODE = 200, 14
ON_TOPIC = 0.18  # so weak that a classifier needs the edges, and an attack on them hurts


class Demo(Dataset):
    """Papers cite well-cited papers, mostly of their own topic, and use some of its words."""

    nodes: Annotated[int, Field(ge=40, le=5_000_000)] = 600

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        rng = generator(0, "demo")
        per_class = self.nodes // CLASSES
        labels = np.arange(self.nodes) % CLASSES

        def topics(nodes: np.ndarray, loyalty: float) -> np.ndarray:
            strays = rng.integers(CLASSES, size=len(nodes))
            return np.where(rng.random(len(nodes)) < loyalty, labels[nodes], strays)

        citing = np.repeat(np.arange(self.nodes), CITATIONS_PER_NODE)
        fame = (per_class * rng.random(len(citing)) ** 1.6).astype(int)
        cited = fame * CLASSES + topics(citing, HOMOPHILY)
        pairs = np.unique(np.sort(np.column_stack([citing, cited]), 1)[citing != cited], axis=0)
        ends = np.concatenate([pairs, pairs[:, ::-1]]).T
        edges = sp.coo_array((np.ones(ends.shape[1]), tuple(ends)), (self.nodes, self.nodes))

        writing = np.repeat(np.arange(self.nodes), WORDS_PER_NODE)
        words = rng.integers(VOCABULARY // CLASSES, size=len(writing)) * CLASSES
        words += topics(writing, ON_TOPIC)
        counts = sp.csr_array((np.ones(len(words)), (writing, words)), (self.nodes, VOCABULARY))
        return clean(edges, counts > 0, labels, source="demo (synthetic)")
