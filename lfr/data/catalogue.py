"""Published graphs by name: fetched, cleaned once, and kept with the splits that they came with."""

import contextlib
import io
import logging
import shutil
import tempfile
import warnings
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp
from filelock import FileLock
from pydantic import model_validator

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.arrays import parts_among
from lfr.data.base import PUBLIC, Dataset
from lfr.data.benchmark import DATASETS, Benchmark, as_published, read_npz
from lfr.data.cleaning import checked
from lfr.data.limits import check_archive
from lfr.data.matrices import read_arrays, write_graph
from lfr.data.named import Named
from lfr.data.ogb import read_ogb
from lfr.data.options import TableOptions, Unsettled
from lfr.data.planetoid import PARTS, read_planetoid
from lfr.data.splits import splits_among
from lfr.data.tensors import attributes, from_pyg
from lfr.data.tu import parts_in_tu
from lfr.runtime.files import atomic, content_digest

log = logging.getLogger(__name__)

CACHE_FORMAT = 2
MASKS = ("train_mask", "val_mask", "test_mask")
OGB_URL = "https://snap.stanford.edu/ogb/data/nodeproppred"


@dataclass(frozen=True)
class Source:
    loader: str  # a class of torch_geometric.datasets, or OGB
    name: str
    folder: str  # where that class keeps its raw files, below its root
    files: list[str]
    usually_own_split: bool = False  # the others are split at random, as in the paper

    def is_in(self, root: Path) -> bool:
        return all((root / self.folder / name).is_file() for name in self.files)


def _planetoid(name: str) -> Source:
    return Source("Planetoid", name, f"{name}/raw", [f"ind.{name.lower()}.{p}" for p in PARTS])


def _geom_gcn(loader: str, name: str, folder: str) -> Source:
    splits = [f"{name}_split_0.6_0.2_{index}.npz" for index in range(10)]
    tables = ["out1_node_feature_label.txt", "out1_graph_edges.txt"]
    return Source(loader, name, folder, tables + splits)


def _tu(name: str) -> Source:
    parts = ("A", "graph_indicator", "graph_labels", "node_labels")
    return Source("TUDataset", name, f"{name}/raw", [f"{name}_{part}.txt" for part in parts])


def _ogb(name: str, scheme: str) -> Source:
    stems = [f"raw/{part}" for part in ("edge", "node-feat", "node-label")]
    stems += [f"split/{scheme}/{part}" for part in ("train", "valid", "test")]
    files = [f"{stem}.csv.gz" for stem in stems]
    return Source("OGB", name, f"ogbn_{name}", files, usually_own_split=True)


SOURCES = {
    "mutag": _tu("MUTAG"),
    "proteins": _tu("PROTEINS_full"),
    "cora": _planetoid("Cora"),
    "citeseer": _planetoid("CiteSeer"),
    "pubmed": _planetoid("PubMed"),
    "coauthor_cs": Source("Coauthor", "CS", "CS/raw", ["ms_academic_cs.npz"]),
    "amazon_photo": Source("Amazon", "Photo", "Photo/raw", ["amazon_electronics_photo.npz"]),
    "wisconsin": _geom_gcn("WebKB", "wisconsin", "wisconsin/raw"),
    "chameleon": _geom_gcn("WikipediaNetwork", "chameleon", "chameleon/geom_gcn/raw"),
    "ogbn_arxiv": _ogb("arxiv", "time"),
}
SOURCES |= {
    name: Source("HeterophilousGraphDataset", name, f"{name}/raw", [f"{name}.npz"], True)
    for name in ("roman_empire", "amazon_ratings", "minesweeper", "tolokers", "questions")
}


def _kept_sparse(path: Path) -> dict[str, Any]:
    """What PyG makes of an `.npz` file, but without the 500 MB of Coauthor CS's dense features."""
    arrays = read_arrays(path)
    pairs = sp.triu(arrays["adj"] + arrays["adj"].T, 1)
    edges = np.stack((pairs + pairs.T).nonzero()).astype(np.int64)
    x = (arrays["attr"] > 0).astype(np.float32)
    return {"x": x, "edge_index": edges, "y": arrays["labels"].astype(np.int64)}


def _pyg_loader(source: Source) -> Any:
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric import datasets  # noqa: PLC0415  It takes seconds to import.
    return getattr(datasets, source.loader)


def _url(source: Source) -> str:
    if source.loader == "OGB":
        return f"{OGB_URL}/{source.name}.zip"
    loader = _pyg_loader(source)
    return str(getattr(loader, "url", None) or loader.processed_url)


def _download(source: Source, raw: Path) -> None:
    """For the sources whose own loaders would unpickle what they fetch."""
    from torch_geometric.data import download_url  # noqa: PLC0415

    if source.loader == "Planetoid":
        for name in source.files:
            download_url(f"{_url(source)}/{name}", str(raw))
        return
    check_archive(archive := Path(download_url(_url(source), str(raw))))
    with zipfile.ZipFile(archive) as contents:
        for name in source.files:
            (raw / name).write_bytes(contents.read(f"{source.name}/{name}"))


def _arrays(source: Source, root: Path, *, fetch: bool) -> dict[str, Any]:
    raw = root / source.folder
    if fetch and source.loader in ("Planetoid", "OGB"):
        _download(source, raw)
    if source.loader == "Planetoid":
        return read_planetoid(raw, source.name)
    if source.loader == "OGB":
        arrays = read_ogb(raw / "raw")
        names = dict(zip(("train_0", "valid_0", "test_0"), MASKS, strict=True))
        return {names.get(name, name): arrays[name] for name in arrays.names}
    if not fetch and source.loader in ("Coauthor", "Amazon"):
        return _kept_sparse(raw / source.files[0])
    return attributes(_pyg_loader(source)(str(root), source.name)[0], source.name)


def _loaded(source: Source, origin: Path | None, cache: Path) -> dict[str, Any]:
    """Load in a scratch folder, so that only whole, readable raw files ever reach `cache`."""
    if not origin:
        log.info("Downloading %s", source.name)
    with tempfile.TemporaryDirectory(dir=cache, prefix=".loading-") as scratch:
        raw = Path(scratch, source.folder)
        for name in source.files:
            (raw / name).parent.mkdir(parents=True, exist_ok=True)
            if origin:
                shutil.copyfile(origin / source.folder / name, raw / name)
        try:
            with (
                contextlib.redirect_stderr(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                arrays = _arrays(source, Path(scratch), fetch=not origin)
        except Exception as error:
            if origin:
                cause = f"The files in {origin / source.folder} are damaged ({error!r})."
                raise InputError(f"{cause} Replace or delete them.") from error
            raise InputError(
                f"Could not download {source.name} ({error!r}). Fetch {', '.join(source.files)} "
                f"from {_url(source)} and put them in {cache / source.folder}, or set "
                f"paths.mirror to a folder that has them under {source.folder}."
            ) from error
        if not source.is_in(cache):
            for name in source.files:
                (kept := cache / source.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (raw / name).replace(kept)
    return arrays


def mirrored(mirror: Path | None) -> list[Path]:
    """The folders of a mirror that may have PyG's layout."""
    if mirror and not mirror.is_dir():
        raise InputError(f"paths.mirror {mirror} is not a folder. Correct or unset it.")
    return [mirror, mirror / "pyg"] if mirror else []


class Catalogued(Dataset):
    source: Literal[(*SOURCES, "cora_ml", "polblogs")]  # type: ignore[valid-type]
    random_split: bool = False  # draw a split, though this graph usually has its own
    #: Read the graph as Pro-GNN's authors attacked it: their nodes, order, split and targets.
    benchmark: Benchmark | None = None

    @model_validator(mode="after")
    def _is_in_benchmark(self) -> Self:
        if self.benchmark and self.source not in DATASETS[self.benchmark]:
            raise ValueError(
                f"Pro-GNN's {self.benchmark.capitalize()} benchmark has no {self.source}. Use one "
                f"of {', '.join(DATASETS[self.benchmark])}"
            )
        if self.benchmark and (self.split or self.random_split):
            raise ValueError(
                "Pro-GNN's graphs were attacked for their own split. Leave out dataset.split and "
                "dataset.random_split"
            )
        return self

    def _with_own_split(self, graph: Graph, arrays: Named) -> Graph:
        """Only if it is to be used: rows take a graph's own split for the one that they ran on."""
        usual = SOURCES[self.source].usually_own_split and not (self.random_split or self.split)
        if not (usual or self.split == PUBLIC):
            return graph
        try:
            splits = splits_among(arrays, graph.num_nodes)
        except Unsettled as question:
            fix = "leave out dataset.split" if self.split else "add: dataset.random_split=true"
            raise InputError(f"{question.cause} For that, {fix}") from None
        assert graph.origin
        splits = splits and replace(splits, source=f"{self.source}'s public masks")
        return replace(graph, origin=replace(graph.origin, splits=splits))

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        roots = [*mirrored(mirror), cache]
        # The benchmark has Planetoid's Pubmed, but its own Cora and Citeseer, in another order.
        if self.source not in SOURCES or (self.benchmark and self.source != "pubmed"):
            graph = read_npz(self.source, cache, mirror)
        else:
            graph = self._read_source(cache, roots)
        if self.benchmark:
            return as_published(graph, self.source, self.benchmark, cache, mirror)
        return graph

    def _read_source(self, cache: Path, roots: list[Path]) -> Graph:
        source = SOURCES[self.source]

        def cleaned(root: Path) -> Path:
            raw = content_digest(*(root / source.folder / name for name in source.files))
            return cache / "cleaned" / f"{self.source}-{raw}-v{CACHE_FORMAT}.npz"

        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f".{self.source}.lock"):
            origin = next(filter(source.is_in, roots), None)
            if source.loader == "TUDataset":
                if not origin:
                    _loaded(source, None, cache)
                raw = (origin or cache) / source.folder
                return checked(parts_in_tu(raw, TableOptions(), "published")).reported()
            if origin and (path := cleaned(origin)).exists():
                try:
                    arrays = read_arrays(path)
                    parts = parts_among(arrays, TableOptions(random_split=True), "published")
                    graph = checked(replace(parts, source=source.name, notes=[])).reported()
                    return self._with_own_split(graph, arrays)
                except InputError:
                    log.warning("%s is damaged and will be made again", path)
            held = _loaded(source, origin, cache)
            masks = {name: np.asarray(held.pop(name)) for name in MASKS if name in held}
            graph = from_pyg(held, source.name)
            with atomic(cleaned(origin or cache)) as file:
                write_graph(graph, file, compressed=False, **masks)
            return self._with_own_split(graph, Named(masks, source.name))
