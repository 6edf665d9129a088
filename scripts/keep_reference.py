"""Add an output folder's finished rows and flips to the reference run, and rebuild its report."""

import argparse
import shutil
from pathlib import Path

from lfr.experiment.stored import read
from lfr.report import write_report
from lfr.store import Store
from lfr.store.migrations.upgrade import upgrade

#: In bytes, as the reference is in git. Flips are far smaller, and a pretraining can be repeated.
LARGEST_FILE = 2**20


def keep(source: Path, reference: Path) -> None:
    upgrade(reference)
    ours = Store(reference)
    current = {result.key for result in read(source).current}
    for result in Store(source).results():
        is_new = "paths" in result.config  # or else it came from the reference
        # A failure, or a skip for want of memory or time, tells of one machine only.
        holds_anywhere = result.status != "failed" and not result.too_large
        if result.key in current and is_new and holds_anywhere:
            config = {key: value for key, value in result.config.items() if key != "paths"}
            ours.write_result(result.but(config=config))
    (ours.root / "attacks").mkdir(parents=True, exist_ok=True)
    for path in (Store(source).root / "attacks").glob("*.npz"):
        if path.stat().st_size <= LARGEST_FILE:
            shutil.copy(path, ours.root / "attacks")
    # A checkout forgets the files' ages, so the reference must hold one version of each result.
    stored = read(reference)
    for result in (*stored.stale_input, *stored.stale_method):
        (ours.root / result.kind / f"{result.key}.json").unlink()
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
