"""The paper's seven datasets and two collections of graphs, through PyG's loaders."""

import contextlib
import io
import logging
import shutil
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from filelock import FileLock

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.arrays import found_among
from lfr.data.base import Dataset
from lfr.data.cleaning import checked
from lfr.data.matrices import read_arrays, write_graph
from lfr.data.named import CSR_PARTS
from lfr.data.options import TableOptions
from lfr.data.tensors import from_pyg
from lfr.data.tu import found_in_tu
from lfr.runtime.files import atomic, content_digest

log = logging.getLogger(__name__)

CACHE_FORMAT = 1


@dataclass(frozen=True)
class Source:
    loader: str  # a class of torch_geometric.datasets
    name: str
    folder: str  # where that class keeps its raw files, below its root
    files: list[str]

    def is_in(self, root: Path) -> bool:
        return all((root / self.folder / name).is_file() for name in self.files)


def _planetoid(name: str) -> Source:
    parts = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
    return Source("Planetoid", name, f"{name}/raw", [f"ind.{name.lower()}.{p}" for p in parts])


def _geom_gcn(loader: str, name: str, folder: str) -> Source:
    splits = [f"{name}_split_0.6_0.2_{index}.npz" for index in range(10)]
    tables = ["out1_node_feature_label.txt", "out1_graph_edges.txt"]
    return Source(loader, name, folder, tables + splits)


def _tu(name: str) -> Source:
    parts = ("A", "graph_indicator", "graph_labels", "node_labels")
    return Source("TUDataset", name, f"{name}/raw", [f"{name}_{part}.txt" for part in parts])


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
}


def _kept_sparse(path: Path) -> dict[str, Any]:
    """What PyG makes of an `.npz` file, but without the 500 MB of Coauthor CS's dense features."""
    with np.load(path) as file:
        parts = {name: [file[f"{name}_{part}"] for part in CSR_PARTS] for name in ("adj", "attr")}
        adjacency, x = (sp.csr_array(tuple(arrays), shape) for *arrays, shape in parts.values())
        pairs = sp.triu(adjacency + adjacency.T, 1)
        edges = np.stack((pairs + pairs.T).nonzero()).astype(np.int64)
        labels = file["labels"].astype(np.int64)
    return {"x": (x > 0).astype(np.float32), "edge_index": edges, "y": labels}


def _through_pyg(source: Source, origin: Path | None, cache: Path) -> Any:
    """Load in a scratch folder, so that only whole, readable raw files ever reach `cache`."""
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric import datasets  # noqa: PLC0415  It takes seconds to import.
    loader = getattr(datasets, source.loader)
    with tempfile.TemporaryDirectory(dir=cache, prefix=".loading-") as scratch:
        raw = Path(scratch, source.folder)
        raw.mkdir(parents=True)
        for name in source.files if origin else []:
            shutil.copyfile(Path(origin or "", source.folder, name), raw / name)
        try:
            with (
                contextlib.redirect_stderr(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                if origin and source.loader in ("Coauthor", "Amazon"):
                    data = _kept_sparse(raw / source.files[0])
                else:
                    data = loader(scratch, source.name)[0]
        except Exception as error:
            if origin:
                raise InputError(
                    f"The files in {origin / source.folder} are damaged ({error!r}). "
                    "Replace or delete them."
                ) from error
            url = getattr(loader, "url", None) or loader.processed_url
            raise InputError(
                f"Could not download {source.name} ({error!r}). Fetch {', '.join(source.files)} "
                f"from {url} and put them in {cache / source.folder}, or set paths.mirror "
                f"to a folder that has them under {source.folder}."
            ) from error
        if not source.is_in(cache):
            (cache / source.folder).mkdir(parents=True, exist_ok=True)
            for name in source.files:
                (raw / name).replace(cache / source.folder / name)
    return data


class Catalogued(Dataset):
    source: Literal[tuple(SOURCES)]  # type: ignore[valid-type]

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        source = SOURCES[self.source]
        if mirror and not mirror.is_dir():
            raise InputError(f"paths.mirror {mirror} is not a folder. Correct or unset it.")

        def cleaned(root: Path) -> Path:
            raw = content_digest(*(root / source.folder / name for name in source.files))
            return cache / "cleaned" / f"{self.source}-{raw}-v{CACHE_FORMAT}.npz"

        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f".{self.source}.lock"):
            origin = next((root for root in (mirror, cache) if root and source.is_in(root)), None)
            if source.loader == "TUDataset":
                if not origin:
                    log.info("Downloading %s", source.name)
                    _through_pyg(source, None, cache)
                raw = (origin or cache) / source.folder
                return checked(found_in_tu(raw, TableOptions(), "published")).reported()
            if origin and (path := cleaned(origin)).exists():
                try:
                    found = found_among(read_arrays(path), TableOptions(), "published")
                    return checked(replace(found, source=source.name, notes=[])).reported()
                except InputError:
                    log.warning("%s is damaged and will be made again", path)
            if not origin:
                log.info("Downloading %s", source.name)
            graph = from_pyg(_through_pyg(source, origin, cache), source.name)
            with atomic(cleaned(origin or cache)) as file:
                write_graph(graph, file, compressed=False)
            return graph
