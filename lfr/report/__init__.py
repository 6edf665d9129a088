"""Tables, figures and the HTML page: all of them functions of the stored rows alone."""

from pathlib import Path

from lfr.experiment.store import Store
from lfr.files import write_csv
from lfr.report.results import results_table, summary, targets_table

__all__ = ["summary", "write_report"]


def write_report(out: Path, *, pages: bool = True) -> list[Path]:
    """Rebuild everything under `out` from its store; figures and HTML only with `pages`."""
    store = Store(out)
    # Under the lock, the last sweep to finish also reads last, and so misses no row.
    with store.lock("report", "all"):
        rows = store.rows()
        write_csv(out / "results.csv", results_table(rows))
        write_csv(out / "targets.csv", targets_table(rows))
    return [out / "results.csv"]
