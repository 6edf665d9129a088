"""Tables, figures and the HTML page: all of them functions of the stored results alone.

results → frame → variants → entries of a `Table` → CSV, Markdown, LaTeX and the page
                           → points of a `Chart`  → PNG and PDF
"""

import gc
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from lfr.core.layout import Layout
from lfr.data.benchmark import DATASETS
from lfr.experiment import stored
from lfr.report.adaptive import adaptive
from lfr.report.benchmarks import benchmark_table
from lfr.report.chart import Chart
from lfr.report.choices import Display
from lfr.report.comparison import comparison
from lfr.report.files import Files
from lfr.report.frame import results_frame, targets_frame, tidy
from lfr.report.gains import gains
from lfr.report.leaderboards import leaderboard
from lfr.report.page import page
from lfr.report.paper import layouts
from lfr.report.paper.charts import paper_chart
from lfr.report.paper.pairs import controls, paired_table
from lfr.report.paper.tables import paper_table
from lfr.report.paper.verdicts import verdict_chart, verdicts
from lfr.report.response import response
from lfr.report.standings import warn_of_absent_names
from lfr.report.table import NOT_RUN, Table, stacked
from lfr.report.tradeoff import tradeoff
from lfr.report.training import training_chart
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
#: The first of these that has points stands on the page's first screen.
LEADING = ("verdicts", "inductive", "tradeoff")


def table_makers(results: Results) -> dict[str, Callable[[], Table]]:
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
    for benchmark in DATASETS:
        makers[benchmark] = partial(benchmark_table, results, benchmark)
    makers["tradeoff"] = by_metric(tradeoff, None)
    makers["comparison"] = by_metric(comparison, None)
    return makers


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

    It writes the comparison, and what these `experiments` make. With None for them, it writes every
    table and figure that has rows.
    """
    # Under the lock, the last sweep to finish also reads last, and so misses no row.
    with Store(out).lock("report", "all"):
        contents = stored.read(out)
        files = Files(out, experiments)
        results = Results(tidy(contents.current), Display(contents.display), layout)
        warn_of_absent_names(results, results.layout)
        remark = _left_out(files.outputs, contents)
        written = [files.outputs.write_csv("results.csv", results_frame(results)), out / "tables"]
        targets = targets_frame(results)
        files.csv("targets.csv", targets, keep=not targets.empty)

        built = [make() for name, make in table_makers(results).items() if files.is_wanted(name)]
        tables = [table for table in built if files.table(table, remark)]
        charts = [
            t.chart if t in tables else replace(t.chart, points=[])
            for t in reversed(built)
            if t.chart
        ]
        claims = verdicts(results) if files.is_wanted("verdicts") else []
        if claims:
            frame = pd.DataFrame([claim.record() for claim in claims])
            files.csv("tables/verdicts.csv", frame, keep=any(frame.verdict != NOT_RUN))
            charts.append(verdict_chart(claims))
        if files.is_wanted("response"):
            frame, filters = response(results)
            files.csv("tables/response.csv", frame, keep=not frame.empty)
            charts.append(filters)
        if not pages:
            return written

        charts.sort(key=lambda chart: [*LEADING, chart.name].index(chart.name))
        charts += [paper_chart(results, n) for n in layouts()["figures"] if files.is_wanted(n)]
        charts.append(training_chart(out, contents.current, results))
        drawn = [(chart, files.figure(chart)) for chart in map(Chart.fitted, charts)]
        pictures = {chart.name: (chart, png) for chart, png in drawn if png}
        html = page(results, claims, tables, pictures, remark)
        return [*written, files.outputs.write("report.html", html)]
