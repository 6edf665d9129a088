"""The files of Pro-GNN's benchmark (Jin et al., 2020): its graphs, splits and poisoned graphs."""

import logging
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from typing import Literal
from urllib.request import urlopen

import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import GivenSplits, Graph, Origin
from lfr.data.cleaning import clean
from lfr.data.matrices import read_arrays
from lfr.data.options import Unsettled
from lfr.data.splits import splits_among
from lfr.runtime.files import atomic

log = logging.getLogger(__name__)

Benchmark = Literal["metattack", "nettack"]
#: The datasets that each attack was published for.
DATASETS: dict[Benchmark, tuple[str, ...]] = {
    "metattack": ("cora", "citeseer", "polblogs", "pubmed", "cora_ml"),
    "nettack": ("cora", "citeseer", "polblogs", "pubmed"),
}
URL = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 30
PRO_GNN = "ChandlerBang/Pro-GNN"
METATTACK = "danielzuegner/gnn-meta-attack"


@dataclass(frozen=True)
class PublishedFile:
    """A file of a GitHub repository. It is read from the mirror, or downloaded to the cache."""

    repository: str
    folder: str
    name: str
    cache: Path
    mirror: Path | None

    @property
    def url(self) -> str:
        return f"{URL}/{self.repository}/master/{self.folder}/{self.name}"

    @property
    def _in_clone(self) -> Path:
        return Path(Path(self.repository).name, self.folder)

    @property
    def cached(self) -> Path:
        return self.cache / self._in_clone / self.name

    def local(self) -> Path | None:
        """Where it is on this machine. The mirror may be a clone, or hold one, or be beside one."""
        folders = []
        if self.mirror:
            folders += [self.mirror, self.mirror / self.folder]
            for root in (self.mirror, self.mirror.parent):
                folders += [root / self._in_clone, root / "npz", root / "poisoned"]
        paths = [*(folder / self.name for folder in folders), self.cached]
        return next(filter(Path.is_file, paths), None)

    def fetch(self) -> None:
        """Download it, unless it is here. A failure is logged, and leaves nothing."""
        if self.local():
            return
        log.info("Downloading %s", self.url)
        try:
            with (
                urlopen(self.url, timeout=TIMEOUT_SECONDS) as response,
                atomic(self.cached) as file,
            ):
                file.write(response.read())
            read_arrays(self.cached)
        except InputError:  # such as a proxy's page
            self.cached.unlink()
            log.warning("Warning: could not download %s (something else came).", self.name)
        except (OSError, HTTPException) as error:
            log.warning("Warning: could not download %s (%s).", self.name, error)

    @property
    def absence(self) -> str:
        return (
            f"{self.name} is in neither paths.mirror nor paths.data, and could not be downloaded. "
            f"Put {self.url} in the folder {self._in_clone} under one of them"
        )

    def path(self) -> Path:
        self.fetch()
        path = self.local()
        if not path:
            raise InputError(f"{self.absence}.")
        return path


@dataclass(frozen=True, eq=False, kw_only=True)
class BenchmarkOrigin(Origin):
    """Of a graph in the benchmark's node order. It leads to the poisoned graphs made from it."""

    dataset: str
    benchmark: Benchmark
    cache: Path
    mirror: Path | None

    def _file(self, folder: str, ending: str) -> PublishedFile:
        return PublishedFile(PRO_GNN, folder, f"{self.dataset}_{ending}", self.cache, self.mirror)

    def split_file(self) -> PublishedFile:
        """Nettack's file has its own split, which on Pubmed is not that of Metattack."""
        if self.benchmark == "nettack":
            return self._file("nettack", "nettacked_nodes.json")
        return self._file("splits", "prognn_splits.json")

    def poisoned_file(self, level: float) -> PublishedFile:
        """`level` is Metattack's rate, or Nettack's flips for each target."""
        folder = "nettack" if self.benchmark == "nettack" else "meta"
        return self._file(folder, f"{folder}_adj_{float(level)}.npz")


def read_npz(dataset: str, cache: Path, mirror: Path | None) -> Graph:
    """The whole graph, from the file that DeepRobust reads."""
    path = PublishedFile(METATTACK, "data", f"{dataset}.npz", cache, mirror).path()
    arrays = read_arrays(path)
    if not {"adj", "labels"} <= {*arrays.names}:
        raise InputError(f"{path} lacks the published arrays adj and labels. Replace or delete it.")
    x = arrays.numbers("attr") if "attr" in arrays.names else None
    return clean(sp.coo_array(arrays.numbers("adj")), x, arrays.dense("labels"), source=str(path))


def _split(origin: BenchmarkOrigin, size: int) -> GivenSplits:
    path = origin.split_file().path()
    try:
        splits = splits_among(read_arrays(path), size)
    except Unsettled:
        splits = None
    has_targets = origin.benchmark == "nettack"
    # Rounding leaves a node out of Cora's split. One made for a smaller graph leaves out many.
    fits = splits and splits.masks.any(1).mean() > 0.95
    if not (splits and fits) or (splits.targets is not None) != has_targets:
        raise InputError(
            f"{path} is not the published split of the {size} nodes in {origin.dataset}'s largest "
            "component. Replace or delete that file, or the graph's."
        )
    return replace(splits, source=path.name)


def as_published(
    whole: Graph, dataset: str, benchmark: Benchmark, cache: Path, mirror: Path | None
) -> Graph:
    """The largest component, in the order of `whole`, with the split that was attacked."""
    graph = whole.largest_component()
    log.info("Pro-GNN's %s is the largest component: %d nodes", dataset, graph.num_nodes)
    assert graph.origin
    origin = BenchmarkOrigin(
        graph.origin.classes,
        graph.origin.ends,
        dataset=dataset,
        benchmark=benchmark,
        cache=cache,
        mirror=mirror,
    )
    return replace(graph, origin=replace(origin, splits=_split(origin, graph.num_nodes)))
