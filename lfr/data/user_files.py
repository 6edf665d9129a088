"""A graph from the user's own files."""

from pathlib import Path
from typing import Literal

from lfr.core.graph import Graph
from lfr.data.base import Dataset
from lfr.data.cleaning import Reading, checked
from lfr.data.layouts import found_at
from lfr.data.options import TableOptions, asking_once
from lfr.data.tu import read_tu


class Files(Dataset, TableOptions):
    path: Path
    format: Literal["auto", "tu"] = "auto"

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        def reading(options: TableOptions) -> Reading:
            if self.format == "tu":
                return read_tu(self.path.expanduser(), options)
            return checked(found_at(self.path.expanduser(), options), options)

        options = self.model_copy(update={"random_split": True}) if self.split else self
        return asking_once(reading, options).reported()
