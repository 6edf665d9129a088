"""Add an output folder's finished rows and flips to the reference run, and rebuild its report."""

import argparse
import shutil
from pathlib import Path

from lfr.defenses import ProGNN
from lfr.experiment.inputs import sorted_rows
from lfr.experiment.store import RESULTS, Store
from lfr.report import write_report


def keep(source: Path, reference: Path) -> None:
    theirs, ours = Store(source), Store(reference)
    for row in sorted_rows(theirs).current:
        kind = RESULTS[row["measure"] != "accuracy"]
        row["config"].pop("paths", None)
        # A failure, or a skip for another reason, may tell of one machine only.
        holds_anywhere = row["status"] == "ok" or row["reason"] == ProGNN.traits.no_transfer
        if holds_anywhere and ours.row(kind, row["key"]) != row:
            ours.write_row(kind, row)
    for path in (theirs.root / "attacks").glob("*.npz"):
        (ours.root / "attacks").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, ours.root / "attacks" / path.name)
    # A checkout forgets the files' ages, so the reference must hold one version of each result.
    for row in sorted_rows(ours).older:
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
