"""A graph from the user's own files."""

from pathlib import Path
from typing import Literal

from lfr.core.graph import Graph
from lfr.data.base import Dataset
from lfr.data.cleaning import checked
from lfr.data.layouts import found_at
from lfr.data.options import TableOptions, asking_once
from lfr.data.tu import found_in_tu


class Files(Dataset, TableOptions):
    path: Path
    format: Literal["auto", "tu"] = "auto"

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        path, find = self.path.expanduser(), found_in_tu if self.format == "tu" else found_at
        options = self.model_copy(update={"random_split": True}) if self.split else self
        return asking_once(lambda tried: checked(find(path, tried)), options).reported()
