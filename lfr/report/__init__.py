"""Tables, figures and the HTML page: all of them functions of the stored rows alone."""

import gc
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lfr.experiment.inputs import Sorted, sorted_rows
from lfr.experiment.outdated import outdated_rows
from lfr.experiment.schema import Layout
from lfr.report.accuracy_tables import accuracy_tables
from lfr.report.adaptive import adaptive_table
from lfr.report.comparison import comparison
from lfr.report.comparisons import controls, gains, polynomial, table_8
from lfr.report.curves import budget_curves
from lfr.report.display import Display
from lfr.report.doubts import with_rises
from lfr.report.leaderboard import leaderboard
from lfr.report.measured_tables import measured_tables
from lfr.report.other_problems import appendix_g
from lfr.report.page import Picture, page
from lfr.report.results import results_table, summary, targets_table
from lfr.report.table import Table, by_metric
from lfr.report.variants import Results
from lfr.report.verdicts import verdicts
from lfr.runtime.files import atomic, write_csv, write_text
from lfr.store import Row, Store

__all__ = ["all_tables", "summary", "write_report"]


log = logging.getLogger(__name__)

#: The experiments whose tables and figures are not simply named after them.
MADE_BY = {
    "figure1": ("figure_1", "theory"),
    "reference": (
        "table_01",
        "table_02",
        "table_03",
        "table_04",
        "table_08",
        "table_09",
        "table_11",
    ),
}


def all_tables(results: Results) -> dict[str, Table]:
    """By name: the paper's, in its order, and then the others."""
    tables = [*accuracy_tables(results), *measured_tables(results), table_8(results)]
    tables += [controls(results), appendix_g(results)]
    tables += [by_metric(one, results) for one in (gains, adaptive_table, leaderboard, polynomial)]
    return {
        t.name: t for t in sorted(tables, key=lambda t: (not t.name.startswith("table"), t.name))
    }


class _Wanted:
    """The experiments' tables and figures, and those from earlier, which must not go stale."""

    def __init__(self, out: Path, experiments: Collection[str] | None) -> None:
        self._all = experiments is None
        self._names = {path.stem for path in (*out.glob("tables/*.md"), *out.glob("figures/*.png"))}
        for name in experiments or ():
            number = re.sub(r"^(table)(\d)$", r"\g<1>0\2", name)
            self._names |= {"gains", *MADE_BY.get(name, [re.sub(r"(\d+)$", r"_\1", number)])}

    def __contains__(self, name: object) -> bool:
        return self._all or name in self._names


def _pictures(results: Results, tables: dict[str, Table], wanted: _Wanted) -> list[Picture]:
    curves = budget_curves(results)
    if not curves and "gains" not in wanted:
        return []
    from lfr.report.figures import figures  # noqa: PLC0415  Matplotlib is slow to import.
    from lfr.report.plots import curve_chart  # noqa: PLC0415

    caption = (
        "Each method against the attack's budget, on the splits that a curve's points share. "
        "Bars are one standard deviation."
    )
    first = [curve_chart("comparison", caption, curves, results.display)] if curves else []
    return [*first, *figures(results, tables, wanted)]


def _listed(path: Path, rows: Sequence[Row], remark: str) -> str:
    if not rows:
        path.unlink(missing_ok=True)
        return ""
    write_csv(path, results_table(rows))
    log.warning("%d %s", len(rows), remark)
    return f"{len(rows)} {remark}"


def _remark(out: Path, found: Sorted, outdated: Sequence[Row]) -> str:
    """Say what the tables leave out, and list it."""
    for name in found.touched:
        log.warning("%s was written after its rows ran. Repeat their command to follow it.", name)
    older = _listed(
        out / "older.csv",
        found.older,
        "older row(s) are left out, as their data, split, attack or method has changed since. "
        "They stay in the store, and older.csv lists them.",
    )
    corrected = _listed(
        out / "outdated.csv",
        outdated,
        "outdated row(s) are left out, as lfr has corrected their method since they ran. "
        "outdated.csv lists them. Repeat their command to replace them.",
    )
    return f"{older} {corrected}".strip()


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The rows are millions of objects with no cycles, and searching them takes half the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def write_report(
    out: Path,
    *,
    pages: bool = True,
    experiments: Collection[str] | None = None,
    layout: Layout | None = None,
) -> list[Path]:
    """Rebuild everything under `out` from its store; figures and HTML only with `pages`.

    Every CSV is written. Markdown, LaTeX and figures are written for the comparison and for these
    `experiments`, or for all.
    """
    store = Store(out)
    # Under the lock, the last sweep to finish also reads last, and so misses no row.
    with store.lock("report", "all"):
        found, wanted = sorted_rows(store), _Wanted(out, experiments)
        outdated = outdated_rows(found.current)
        left_out = {row["key"] for row in outdated}
        current = with_rises([row for row in found.current if row["key"] not in left_out])
        rows = [row for row in current if row["measure"] == "accuracy"]
        write_csv(out / "results.csv", results_table(rows))
        write_csv(out / "targets.csv", targets_table(rows))
        results, remark = Results(current, Display(found.display)), _remark(out, found, outdated)
        tables = {"comparison": comparison(results, layout)} | all_tables(results)
        shown = []
        for name, table in tables.items():
            write_csv(out / "tables" / f"{name}.csv", table.frame())
            if name == "comparison" or name in wanted:
                shown.append(replace(table, note=f"{table.note} {remark}".strip()))
                write_text(out / "tables" / f"{name}.md", shown[-1].markdown())
                write_text(out / "tables" / f"{name}.tex", shown[-1].latex())
        claims = verdicts(results)
        write_csv(out / "tables" / "verdicts.csv", pd.DataFrame([c.record() for c in claims]))
        if pages:
            pictures = _pictures(results, tables, wanted)
            for suffix in ("png", "pdf"):
                (out / "figures" / f"comparison.{suffix}").unlink(missing_ok=True)
                for picture in pictures:
                    with atomic(out / "figures" / f"{picture.name}.{suffix}") as file:
                        file.write(getattr(picture, suffix))
            write_text(out / "report.html", page(current, claims, shown, pictures))
    return [out / "results.csv", out / "tables", *([out / "report.html"] if pages else [])]
