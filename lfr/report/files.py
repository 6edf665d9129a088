"""Which of the tables and figures a command writes, and their files."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lfr.report.chart import Chart
from lfr.report.latex import latex
from lfr.report.paper import layouts
from lfr.report.table import Table
from lfr.report.typesetting import markdown
from lfr.report.words import joined
from lfr.store.outputs import Outputs

#: Any experiment makes these, where they have rows.
OF_ANY_EXPERIMENT = ("gains", "verdicts")


class Files:
    """The report's files. One from an earlier command is kept up to date, or removed if empty."""

    def __init__(self, out: Path, experiments: Collection[str] | None) -> None:
        self.outputs = Outputs(out)
        self.experiments = experiments

    def is_asked_for(self, name: str) -> bool:
        makers = {name, *layouts()["made_by"].get(name, ())}
        return name == "comparison" or not makers.isdisjoint(self.experiments or ())

    def is_wanted(self, name: str) -> bool:
        """Whether to write it if it has rows. One from an earlier command must not go stale."""
        if self.experiments is None or (self.experiments and name in OF_ANY_EXPERIMENT):
            return True
        earlier = (f"tables/{name}.csv", f"tables/{name}.md", f"figures/{name}.png")
        return self.is_asked_for(name) or any(map(self.outputs.wrote, earlier))

    def csv(self, name: str, frame: pd.DataFrame, *, keep: bool) -> None:
        if keep:
            self.outputs.write_csv(name, frame)
        else:
            self.outputs.remove(name)

    def table(self, table: Table, remark: str) -> bool:
        """Write it in each form, and return whether it has files."""
        first, *rest = table.grids
        keep = table.has_rows or self.is_asked_for(table.name)
        self.csv(f"tables/{table.name}.csv", table.frame, keep=keep)
        if first.number:
            self.csv(f"tables/wide/{table.name}.csv", first.frame(), keep=keep)
        grids = [replace(first, note=joined(first.note, remark)), *rest]
        for suffix, typeset in (("md", markdown), ("tex", latex)):
            if keep:
                self.outputs.write(f"tables/{table.name}.{suffix}", "\n".join(map(typeset, grids)))
            else:
                self.outputs.remove(f"tables/{table.name}.{suffix}")
        return keep

    def figure(self, chart: Chart) -> bytes | None:
        """Write it in each form if it has points, and return its PNG."""
        if not chart.points:
            for suffix in ("png", "pdf"):
                self.outputs.remove(f"figures/{chart.name}.{suffix}")
            return None
        from lfr.report import figures  # noqa: PLC0415  Matplotlib is slow to import.

        files = figures.files(chart)
        for suffix, content in files.items():
            self.outputs.write(f"figures/{chart.name}.{suffix}", content)
        return files["png"]
