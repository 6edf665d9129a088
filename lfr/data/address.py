"""The one way to name a part of a graph: FILE, FILE/ARRAY, FILE/ARRAY/COLUMN or FILE/COLUMN."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

from lfr.data.options import Unclear
from lfr.data.text import is_workbook, sheets


@dataclass(frozen=True)
class Address:
    file: Path  # or a workbook's sheet
    name: str = ""  # of an array, a column, or `array/column`

    @classmethod
    def of(cls, text: str, graph: Path) -> Self:
        """It starts in the `graph`'s folder, or else in the working one, or else in its file."""
        steps = text.split("/")
        folders = graph if graph.is_dir() else graph.parent, Path()
        for folder, count in product(folders, range(1, len(steps) + 1)):
            file = folder / Path("/".join(steps[:count])).expanduser()
            if file.is_file():
                return cls._within(file, steps[count:])
        if graph.is_file():
            return cls._within(graph, steps)
        raise Unclear(f"{text} does not exist. Correct that name.")

    @classmethod
    def _within(cls, file: Path, steps: list[str]) -> Self:
        if is_workbook(file) and sheets(file):
            is_a_sheet = steps and file / steps[0] in sheets(file)
            file, steps = (file / steps[0], steps[1:]) if is_a_sheet else (sheets(file)[0], steps)
        return cls(file, "/".join(steps))

    def __str__(self) -> str:
        return f"{self.file}/{self.name}" if self.name else str(self.file)

    def seen_from(self, folder: Path) -> str:
        return str(self).removeprefix(f"{folder}/")

    def is_within(self, other: Self) -> bool:
        return f"{self}/".startswith(f"{other}/")
