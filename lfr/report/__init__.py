"""Tables, figures and the HTML page: all of them functions of the stored results alone.

results → frame → variants → entries of a `Table` → CSV, Markdown, LaTeX and the page
                           → points of a `Chart`  → PNG and PDF
"""

import gc
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from lfr.experiment import stored
from lfr.experiment.schema import Layout
from lfr.report.adaptive import adaptive
from lfr.report.chart import Chart
from lfr.report.choices import Display
from lfr.report.comparison import comparison
from lfr.report.frame import results_frame, targets_frame, tidy
from lfr.report.gains import gains
from lfr.report.latex import latex
from lfr.report.leaderboards import leaderboard
from lfr.report.page import page
from lfr.report.paper import layouts
from lfr.report.paper.charts import paper_chart
from lfr.report.paper.pairs import controls, paired_table
from lfr.report.paper.tables import paper_table
from lfr.report.paper.verdicts import verdict_chart, verdicts
from lfr.report.response import response
from lfr.report.table import Table, stacked
from lfr.report.tradeoff import tradeoff
from lfr.report.typesetting import markdown
from lfr.report.variants import Results
from lfr.report.words import joined
from lfr.store import Store
from lfr.store.outputs import Outputs

log = logging.getLogger(__name__)

STALE_INPUT = (
    "older row(s) are left out, as their data, split, attack or method has changed since. "
    "They stay in the store, and older.csv lists them."
)
STALE_METHOD = (
    "outdated row(s) are left out, as lfr has corrected their method since they ran. "
    "outdated.csv lists them. Repeat their command to replace them."
)
#: With no points these have no file, where the others have one that says "not run".
ONLY_IF_FILLED = ("comparison", "verdicts", "inductive", "tradeoff", "response")
#: The first of these that has points stands on the page's first screen.
LEADING = ("verdicts", "inductive", "tradeoff")


def table_makers(results: Results, layout: Layout) -> dict[str, Callable[[], Table]]:
    """What builds each table, by name: the paper's, in its order, and then the others."""

    def by_metric(
        build: Callable[[Results], Table], problem: str | None = "node"
    ) -> Callable[[], Table]:
        kinds = [kind for kind in results.kinds() if problem in (None, kind.problem)]
        kinds = kinds or [results.of(problem or "node", "accuracy")]
        return lambda: stacked([(kind.metric, build(kind)) for kind in kinds])

    makers: dict[str, Callable[[], Table]] = {}
    for name in layouts()["tables"]:
        makers[name] = partial(paper_table, results, name)
    makers["controls"] = partial(controls, results)
    for name, spec in layouts()["pairs"].items():
        build = partial(paired_table, name=name)
        makers[name] = partial(build, results) if "kinds" in spec else by_metric(build)
    makers["gains"] = by_metric(gains)
    makers["adaptive"] = by_metric(adaptive)
    for name, spec in layouts()["leaderboards"].items():
        makers[name] = by_metric(partial(leaderboard, name=name), spec["problem"])
    makers["tradeoff"] = by_metric(tradeoff, None)
    makers["comparison"] = by_metric(partial(comparison, layout=layout), None)
    return makers


def _wanted(outputs: Outputs, experiments: Collection[str] | None, name: str) -> bool:
    """Whether one of the experiments makes it, or it is from earlier and must not go stale."""
    if experiments is None or name == "comparison" or (experiments and name == "gains"):
        return True
    makers = {name, *layouts()["made_by"].get(name, ())}
    is_written = outputs.wrote(f"tables/{name}.md") or outputs.wrote(f"figures/{name}.png")
    return is_written or not makers.isdisjoint(experiments)


def _left_out(outputs: Outputs, contents: stored.Stored) -> str:
    """List the results that the tables leave out, and return the remark that says so."""
    for name in contents.touched:
        log.warning("%s was written after its rows ran. Repeat their command to follow it.", name)
    remarks = []
    for name, results, words in (
        ("older.csv", contents.stale_input, STALE_INPUT),
        ("outdated.csv", contents.stale_method, STALE_METHOD),
    ):
        if results:
            outputs.write_csv(name, results_frame(Results(tidy(results))))
            remarks.append(f"{len(results)} {words}")
            log.warning(remarks[-1])
        else:
            outputs.remove(name)
    return joined(*remarks)


def _draw(outputs: Outputs, charts: Sequence[Chart]) -> dict[str, tuple[Chart, bytes]]:
    """Write each chart's files, and return the PNG of each that has points."""
    pictures = {}
    for chart in map(Chart.fitted, charts):
        if not chart.points and chart.name in ONLY_IF_FILLED:
            for suffix in ("png", "pdf"):
                outputs.remove(f"figures/{chart.name}.{suffix}")
            continue
        from lfr.report import figures  # noqa: PLC0415  Matplotlib is slow to import.

        files = figures.files(chart)
        for suffix, content in files.items():
            outputs.write(f"figures/{chart.name}.{suffix}", content)
        if chart.points:
            pictures[chart.name] = chart, files["png"]
    return pictures


@contextmanager
def _without_collecting() -> Iterator[None]:
    """No garbage collection: the rows are millions of live objects, and it takes half the time."""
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
    layout = layout or Layout()
    # Under the lock, the last sweep to finish also reads last, and so misses no row.
    with Store(out).lock("report", "all"):
        contents = stored.read(out)
        outputs = Outputs(out)
        wanted = partial(_wanted, outputs, experiments)
        results = Results(tidy(contents.current), Display(contents.display))
        remark = _left_out(outputs, contents)
        written = [outputs.write_csv("results.csv", results_frame(results)), out / "tables"]
        outputs.write_csv("targets.csv", targets_frame(results))
        tables = []
        for name, make in table_makers(results, layout).items():
            table = make()
            first, *rest = table.grids
            outputs.write_csv(f"tables/{name}.csv", table.frame)
            if first.number:
                outputs.write_csv(f"tables/wide/{name}.csv", first.frame())
            if wanted(name):
                tables.append(table)
                grids = [replace(first, note=joined(first.note, remark)), *rest]
                outputs.write(f"tables/{name}.md", "\n".join(map(markdown, grids)))
                outputs.write(f"tables/{name}.tex", "\n".join(map(latex, grids)))
        claims = verdicts(results)
        outputs.write_csv("tables/verdicts.csv", pd.DataFrame([one.record() for one in claims]))
        responses, filters = response(results)
        outputs.write_csv("tables/response.csv", responses)
        if pages:
            charts = [
                verdict_chart(claims),
                *(t.chart for t in reversed(tables) if t.chart),
                filters,
            ]
            charts.sort(key=lambda chart: [*LEADING, chart.name].index(chart.name))
            charts += [paper_chart(results, name) for name in layouts()["figures"] if wanted(name)]
            html = page(results, claims, tables, _draw(outputs, charts), remark, layout.baseline)
            written.append(outputs.write("report.html", html))
    return written
