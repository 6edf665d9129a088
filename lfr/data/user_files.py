"""A graph from the user's own files."""

from pathlib import Path

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.base import Dataset
from lfr.data.matrices import read_graph
from lfr.data.tables import TableOptions, read_tables
from lfr.data.tensors import read_tensors


class Files(Dataset, TableOptions):
    path: Path

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        path = self.path.expanduser()
        if not path.exists():
            raise InputError(f"dataset.path {path} does not exist. Check the path.")
        if path.is_dir():
            return read_tables(path, self)
        if path.suffix.lower() == ".npz":
            return read_graph(path)
        if path.suffix.lower() in (".pt", ".pth"):
            return read_tensors(path)
        raise InputError(
            f"dataset.path {path} must be an .npz or .pt file, or the folder that holds "
            "nodes.csv and edges.csv."
        )
