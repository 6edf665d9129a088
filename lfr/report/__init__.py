"""Tables, figures and the HTML page: all of them functions of the stored rows alone."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lfr.experiment.store import Row, Store
from lfr.report.accuracy_tables import accuracy_tables
from lfr.report.adaptive import adaptive_table
from lfr.report.comparisons import controls, gains, table_8
from lfr.report.measured_tables import measured_tables
from lfr.report.results import results_table, summary, targets_table
from lfr.report.table import Table
from lfr.report.variants import Results
from lfr.report.verdicts import verdicts
from lfr.runtime.files import atomic, write_csv, write_text

__all__ = ["all_tables", "summary", "write_report"]


def all_tables(results: Results) -> dict[str, Table]:
    """By name: the paper's, in its order, and then the others."""
    tables = [*accuracy_tables(results), *measured_tables(results), table_8(results)]
    tables += [gains(results), controls(results), adaptive_table(results)]
    return {
        t.name: t for t in sorted(tables, key=lambda t: (not t.name.startswith("table"), t.name))
    }


def _write_pages(
    out: Path, rows: Sequence[Row], results: Results, tables: dict[str, Table]
) -> None:
    from lfr.report.figures import figures  # noqa: PLC0415  Matplotlib is slow to import.
    from lfr.report.page import page  # noqa: PLC0415

    pictures = list(figures(results, tables))
    for picture in pictures:
        with atomic(out / "figures" / f"{picture.name}.png") as file:
            file.write(picture.png)
    write_text(out / "report.html", page(rows, verdicts(results), list(tables.values()), pictures))


def write_report(out: Path, *, pages: bool = True) -> list[Path]:
    """Rebuild everything under `out` from its store; figures and HTML only with `pages`."""
    store = Store(out)
    # Under the lock, the last sweep to finish also reads last, and so misses no row.
    with store.lock("report", "all"):
        rows = store.rows()
        write_csv(out / "results.csv", results_table(rows))
        write_csv(out / "targets.csv", targets_table(rows))
        rows += store.rows("measurements")
        results = Results(rows)
        tables = all_tables(results)
        for name, table in tables.items():
            write_csv(out / "tables" / f"{name}.csv", table.frame())
            write_text(out / "tables" / f"{name}.md", table.markdown())
            write_text(out / "tables" / f"{name}.tex", table.latex())
        claims = pd.DataFrame([verdict.record() for verdict in verdicts(results)])
        write_csv(out / "tables" / "verdicts.csv", claims)
        if pages:
            _write_pages(out, rows, results, tables)
    return [out / "results.csv", out / "tables", *([out / "report.html"] if pages else [])]
