"""A graph from the user's own files."""

from pathlib import Path

from lfr.data.base import Dataset
from lfr.data.matrices import read_graph
from lfr.errors import InputError
from lfr.graph import Graph


class Files(Dataset):
    path: Path

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        if not self.path.exists():
            raise InputError(f"dataset.path {self.path} does not exist. Check the path.")
        if self.path.suffix.lower() == ".npz":
            return read_graph(self.path)
        raise InputError(f"dataset.path {self.path} must be an .npz file.")
