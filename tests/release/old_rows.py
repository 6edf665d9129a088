"""Rows as formats 1 and 2 held them, for the cases that no pinned store has."""

import json
from pathlib import Path

from lfr.experiment.cell import Cell
from lfr.registry import usual_values
from lfr.store import Store
from lfr.store.migrations import format1

_FIRST = Path(__file__).parent.glob("5ac5e1d/store/rows/*.json")
#: The first release's settings. Format 1 left any other out of a row while it had its default.
SHOWN = {key for path in _FIRST for key in json.loads(path.read_text())["settings"]}
_KEPT = {"key", "measure", "metric", "seed", "split_seed", "data", "split", "attack_key", "nodes"}
_KEPT |= {"identity", "settings", "config", "spec", "status", "accuracy", "val_accuracy", "chosen"}
_KEPT |= {"flips", "edges", "edges_kept", "adversarial_removed", "seconds", "timings", "reason"}


def in_format2(result):
    row = result.model_dump(mode="json", include=_KEPT) | result.names
    row |= result.model_dump(
        mode="json", include={"sources", "targets", "members"}, exclude_defaults=True
    )
    if row["problem"] == "node":
        del row["problem"]
    return row | {"format": 2, "method_versions": result.revisions}


def in_format1(result, key="0" * 20):
    """As it was stored before any correction."""
    row = in_format2(result)
    del row["spec"]
    later = {k: v for k, v in usual_values().items() if k not in SHOWN or k == "attack.mode"}
    settings = dict(item for item in row["settings"].items() if item not in later.items())
    return row | {"format": 1, "key": key, "settings": settings}


def put(out, row):
    """The store is then one that no later release has opened."""
    (out / "store/rows").mkdir(parents=True, exist_ok=True)
    (out / "store/rows" / f"{row['key']}.json").write_text(json.dumps(row))
    (out / "store/format.json").unlink(missing_ok=True)


def downgrade(out, hashes_code=True, edit=lambda row: row):
    """Give each row and its exports their key of format 1. No correction may be due to them."""
    for result in Store(out).results("rows"):
        cell = Cell.of(result.config)
        old = in_format1(result, format1.key(cell.key.spec, hashes_code=hashes_code))
        old["attack_key"] = format1.key(cell.attack_identity)
        for name in ("identity",) if hashes_code else ("identity", "sources"):
            old.pop(name, None)
        put(out, edit(old))
        (out / "store/rows" / f"{result.key}.json").unlink()
        for folder in out.glob(f"cells/{result.key}"):
            folder.rename(folder.with_name(old["key"]))
    (out / "store/inputs.json").unlink()
