"""Add an output folder's finished rows and flips to the reference run, and rebuild its report."""

import argparse
import shutil
from pathlib import Path

from lfr.experiment.store import RESULTS, Store
from lfr.report import write_report


def keep(source: Path, reference: Path) -> None:
    theirs, ours = Store(source), Store(reference)
    for kind in RESULTS:
        for row in theirs.rows(kind):
            if row["status"] == "ok":  # a failure or a skip tells of one machine only
                row["config"].pop("paths", None)
                ours.write_row(kind, row)
    for path in (theirs.root / "attacks").glob("*.npz"):
        (ours.root / "attacks").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, ours.root / "attacks" / path.name)
    write_report(reference)
    shutil.rmtree(ours.root / "locks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, nargs="?", default=Path("outputs"))
    parser.add_argument("reference", type=Path, nargs="?", default=Path("outputs/reference"))
    options = parser.parse_args()
    if not (options.source / "store").is_dir():
        parser.error(f"{options.source} has no store. Name the paths.out of a finished run.")
    keep(options.source, options.reference)
