"""Rows as format 1 held them, for the cases that no pinned store has."""

from pathlib import Path

from lfr.experiment.cell import Cell
from lfr.experiment.schema import usual_values
from lfr.store import Store, format1

#: The first release's settings. Format 1 left any other out of a row while it had its default.
SHOWN = {key for row in Store(Path(__file__).parent / "5ac5e1d").rows() for key in row["settings"]}


def uncorrected(row, key="0" * 20):
    """As it was stored before any correction."""
    old = {name: value for name, value in row.items() if name != "spec"}
    later = {k: v for k, v in usual_values().items() if k not in SHOWN or k == "attack.mode"}
    settings = dict(item for item in row["settings"].items() if item not in later.items())
    return old | {"key": key, "settings": settings}


def downgrade(out, hashes_code=True):
    """Give each row and its exports their old key. No correction may be due to them."""
    store = Store(out)
    for row in store.rows():
        cell = Cell.of(row["config"])
        old = uncorrected(row, format1.key(cell.key.spec, hashes_code=hashes_code))
        old["attack_key"] = format1.key(cell.attack_identity)
        for name in ("identity",) if hashes_code else ("identity", "sources"):
            old.pop(name, None)
        store.write_row("rows", old)
        (store.root / "rows" / f"{row['key']}.json").unlink()
        for folder in out.glob(f"cells/{row['key']}"):
            folder.rename(folder.with_name(old["key"]))
    (store.root / "inputs.json").unlink()
