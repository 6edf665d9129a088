"""Add an output folder's finished rows and flips to the reference run, and rebuild its report."""

import argparse
import shutil
from pathlib import Path

from lfr.defenses import ProGNN
from lfr.experiment.cell import Cell
from lfr.experiment.inputs import sorted_rows
from lfr.report import write_report
from lfr.report.rows import read
from lfr.store import RESULTS, Store


def keep(source: Path, reference: Path) -> None:
    theirs, ours = Store(source), Store(reference)
    for row in sorted_rows(theirs).current:
        if "paths" not in row["config"]:  # it came from the reference
            continue
        # A failure, or a skip for another reason, may tell of one machine only.
        if row["status"] != "ok" and row["reason"] != ProGNN.traits.no_transfer:
            continue
        cell = Cell.of(row["config"])  # its key also finds, and replaces, a row of format 1
        del row["config"]["paths"]
        if (ours.row(cell.kind, cell.key) or {}).get("seconds") != row["seconds"]:
            ours.write_row(cell.kind, row | {"key": cell.key, "spec": cell.header()["spec"]})
    for path in (theirs.root / "attacks").glob("*.npz"):
        (ours.root / "attacks").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, ours.root / "attacks" / path.name)
    # A checkout forgets the files' ages, so the reference must hold one version of each result.
    for row in read(reference).older:
        (ours.root / RESULTS[row["measure"] != "accuracy"] / f"{row['key']}.json").unlink()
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
    print("To bring the docs' tables up to it, run scripts/write_docs.py.")
