"""Rows as format 1 held them, for the cases that no pinned store has."""

from lfr.experiment.cell import Cell
from lfr.store import Store, format1

#: Some of the settings that it left out at these values.
UNSHOWN = [("attack.mode", "poisoning"), ("attack.features", False), ("attack.holds", "auto")]
UNSHOWN += [("defense.first_candidates", None), ("defense.basis", "eigen")]
UNSHOWN += [("dataset.random_split", False), ("dataset.fill_empty", "none")]


def uncorrected(row, key="0" * 20):
    """As it was stored before any correction."""
    old = {name: value for name, value in row.items() if name != "spec"}
    settings = dict(item for item in row["settings"].items() if item not in UNSHOWN)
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
