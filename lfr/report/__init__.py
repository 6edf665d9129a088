"""Tables, figures and the HTML page: all of them functions of the stored rows alone."""

import gc
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from lfr.experiment.schema import Layout
from lfr.report.chart import Chart, sentences
from lfr.report.choices import Display
from lfr.report.comparison import comparison, gains
from lfr.report.frame import results_frame, targets_frame
from lfr.report.inductive import inductive
from lfr.report.page import page
from lfr.report.paper import layouts
from lfr.report.paper.charts import paper_chart
from lfr.report.paper.pairs import controls, paired_table
from lfr.report.paper.tables import paper_table
from lfr.report.paper.verdicts import verdict_chart, verdicts
from lfr.report.response import response
from lfr.report.rows import Stored, read
from lfr.report.table import Table, stacked
from lfr.report.tradeoff import tradeoff
from lfr.report.typesetting import latex, markdown
from lfr.report.variants import Results
from lfr.report.worst_case import adaptive, leaderboard
from lfr.runtime.files import atomic, write_csv, write_text
from lfr.store import Store

log = logging.getLogger(__name__)

LEFT_OUT = {
    "older": "older row(s) are left out, as their data, split, attack or method has changed since. "
    "They stay in the store, and older.csv lists them.",
    "outdated": "outdated row(s) are left out, as lfr has corrected their method since they ran. "
    "outdated.csv lists them. Repeat their command to replace them.",
}
#: With no points these have no file, where the others have one that says "not run".
ONLY_IF_FILLED = ("comparison", "verdicts", "inductive", "tradeoff", "response")
#: The first of these that has points stands on the page's first screen.
LEADING = ("verdicts", "inductive", "tradeoff")


def all_tables(results: Results, layout: Layout | None = None) -> dict[str, Table]:
    """By name: the paper's, in its order, and then the others."""
    kinds = results.kinds() or [results]
    on_nodes = [kind for kind in kinds if kind.problem == "node"] or [results]

    def by_metric(build: Callable[[Results], Table], kinds: Sequence[Results] = on_nodes) -> Table:
        return stacked([(kind.metric, build(kind)) for kind in kinds])

    tables = [*(paper_table(results, name) for name in layouts()["tables"]), controls(results)]
    for name, spec in layouts()["pairs"].items():
        build = partial(paired_table, name=name)
        tables.append(build(results) if "kinds" in spec else by_metric(build))
    tables += map(by_metric, (gains, adaptive, leaderboard))
    on_new_nodes = [kind for kind in kinds if kind.problem == "inductive"]
    tables.append(by_metric(inductive, on_new_nodes or [results.of("inductive", "accuracy")]))
    tables.append(by_metric(tradeoff, kinds))
    tables.append(by_metric(partial(comparison, layout=layout or Layout()), kinds))
    return {table.name: table for table in tables}


def _wanted(out: Path, experiments: Collection[str] | None) -> Callable[[str], bool]:
    """The experiments' tables and figures, and those from earlier, which must not go stale."""
    names = {path.stem for path in (*out.glob("tables/*.md"), *out.glob("figures/*.png"))}
    for name in experiments or ():
        names |= {"gains", name, *layouts()["makes"].get(name, ())}
    # table_01 is made by experiment=table1.
    return lambda name: (
        experiments is None or bool({name, re.sub("_0?(?=[1-9])", "", name)} & names)
    )


def _remark(out: Path, stored: Stored) -> str:
    """Say what the tables leave out, and list it."""
    for name in stored.touched:
        log.warning("%s was written after its rows ran. Repeat their command to follow it.", name)
    remarks = []
    for name, words in LEFT_OUT.items():
        if rows := getattr(stored, name):
            write_csv(out / f"{name}.csv", results_frame(Results(rows)))
            remarks.append(f"{len(rows)} {words}")
            log.warning(remarks[-1])
        else:
            (out / f"{name}.csv").unlink(missing_ok=True)
    return sentences(remarks)


def _draw(out: Path, charts: Sequence[Chart]) -> dict[str, tuple[Chart, bytes]]:
    """Write each chart's files, and return those that have points."""
    pictures = {}
    for chart in map(Chart.fitted, charts):
        if not chart.points and chart.name in ONLY_IF_FILLED:
            for path in out.glob(f"figures/{chart.name}.*"):
                path.unlink()
            continue
        from lfr.report.figures import files  # noqa: PLC0415  Matplotlib is slow to import.

        for suffix, content in files(chart).items():
            with atomic(out / "figures" / f"{chart.name}.{suffix}") as file:
                file.write(content)
            if chart.points and suffix == "png":
                pictures[chart.name] = chart, content
    return pictures


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The rows are millions of live objects, and searching them takes half the time."""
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
    # Under the lock, the last sweep to finish also reads last, and so misses no row.
    with Store(out).lock("report", "all"):
        stored, wanted, layout = read(out), _wanted(out, experiments), layout or Layout()
        results, remark = Results(stored.current, Display(stored.display)), _remark(out, stored)
        write_csv(out / "results.csv", results_frame(results))
        write_csv(out / "targets.csv", targets_frame(results))
        shown = []
        for name, table in all_tables(results, layout).items():
            first, *rest = table.grids
            write_csv(out / "tables" / f"{name}.csv", table.frame)
            if first.number:
                write_csv(out / "tables/wide" / f"{name}.csv", first.frame())
            if name == "comparison" or wanted(name):
                shown.append(table)
                grids = [replace(first, note=sentences([first.note, remark])), *rest]
                write_text(out / "tables" / f"{name}.md", "\n".join(map(markdown, grids)))
                write_text(out / "tables" / f"{name}.tex", "\n".join(map(latex, grids)))
        claims = verdicts(results)
        write_csv(out / "tables/verdicts.csv", pd.DataFrame([claim.record() for claim in claims]))
        responses, filters = response(results)
        write_csv(out / "tables/response.csv", responses)
        if pages:
            charts = [
                verdict_chart(claims),
                *(t.chart for t in reversed(shown) if t.chart),
                filters,
            ]
            charts.sort(key=lambda chart: [*LEADING, chart.name].index(chart.name))
            charts += [paper_chart(results, name) for name in layouts()["figures"] if wanted(name)]
            html = page(results, claims, shown, _draw(out, charts), remark, layout.baseline)
            write_text(out / "report.html", html)
    return [out / "results.csv", out / "tables", *([out / "report.html"] if pages else [])]
