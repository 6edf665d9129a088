"""Which rows are current: files and plug-ins change under the same name.

A slot is something that a command names, such as a dataset's path or a defense. The store notes
what each held when a command last named it. A row is older if one of its slots has moved on.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lfr.core.errors import InputError
from lfr.core.settings import is_built_in
from lfr.data.text import is_text
from lfr.experiment.cell import NO_SPLIT, Cell
from lfr.experiment.outdated import settings_added_since
from lfr.experiment.schema import CHOICES, DISPLAY, DIVIDING, usual_values
from lfr.store import Row, Store, format1, key_of
from lfr.store.keys import METHODS, choice_of, settings_of, target_of
from lfr.store.sources import source_files

#: What a slot belongs to, and the settings that name it, as JSON.
Slot = tuple[str, str]


def file_flips(row: Row) -> str | None:
    """The content of a poisoned graph that came from a file."""
    return row["attack_key"] if target_of(row, "attack").endswith("Precomputed") else None


def _named(settings: dict[str, Any]) -> str:
    """Without the usual values, so that a new setting renames no slot."""
    usual = usual_values()
    own = {key: value for key, value in settings.items() if key not in usual or usual[key] != value}
    return json.dumps(own, sort_keys=True)


def _slots(row: Row) -> Iterator[tuple[Slot, str]]:
    """Each of a row's slots, with its content."""
    dataset, data = settings_of(row, "dataset"), row["data"]
    reading = {key: value for key, value in dataset.items() if key not in DIVIDING}
    yield (f"data {row['dataset']}", _named(reading)), data
    if "protocol" in row and row["split"] != NO_SPLIT.digest[:12]:
        owner = f"split {row['dataset']} {data} {row['split_seed']}"
        if "problem" in row:
            owner += f" {row['problem']} {_named(settings_of(row, 'problem'))}"
        yield (owner, _named(dataset)), row["split"]
    for group in filter(row.__contains__, METHODS):
        choice, code = choice_of(row, group), row.get("sources", {}).get(group, "")
        yield (choice, "{}"), f"{row['method_versions'][group]} {code}"
        if group == "attack" and (flips := file_flips(row)):
            file = _named(settings_of(row, group))
            if row.get("metric", "accuracy") == "accuracy":  # another is part of `flips`
                yield (f"flips {data}", file), flips
            if "identity" in row:
                yield (f"file {data}", file), row["identity"][group]
        elif code and "identity" in row:  # a plug-in may hash files of its own
            yield (f"{choice} {code}", _named(settings_of(row, group))), row["identity"][group]


def _reader(row: Row, group: str) -> str:
    """One of a row's choices, with the settings that name its files."""
    return key_of({group: row[group], **settings_of(row, group)})


def _files(cell: Cell, group: str) -> Iterator[Path]:
    part = getattr(cell, group)
    paths = [value.expanduser() for _, value in part if isinstance(value, Path)]
    for path in (*paths, *source_files(part.__class__)):
        for file in sorted(filter(is_text, path.rglob("*.*"))) if path.is_dir() else [path]:
            if file.exists():
                yield file.absolute()


def data_doubts(cell: Cell) -> list[str]:
    return list(cell.data.origin.doubts) if cell.data.origin else []


def _record(store: Store) -> dict[str, Any]:
    parts = ("slots", "split_seeds", "cards", "files", "readers", "doubts", "inherited")
    record = format1.upgraded_notes({part: {} for part in parts} | (store.notes("inputs") or {}))
    for owner, slots in record["slots"].items():
        record["slots"][owner] = {_named(json.loads(name)): held for name, held in slots.items()}
    return record


def _at_other_seeds(cell: Cell, seeds: Sequence[int]) -> Iterator[Row]:
    """A file that was replaced changes the splits of the seeds that this command leaves out too."""
    for seed in seeds:
        try:
            yield replace(
                cell, options=cell.options.model_copy(update={"split_seed": seed})
            ).header()
        except InputError:  # the file no longer has that split
            yield cell.header() | {"split_seed": seed, "split": ""}


def note_inputs(cells: Sequence[Cell]) -> None:
    """Record what the slots of these cells, which share a store, hold now."""
    store = cells[0].store(0.0)
    kinds = {
        (c.options.split_seed, *c.names.values(), *(repr(getattr(c, g)) for g in CHOICES)): c
        for c in cells
    }
    with store.lock("inputs", "all"):
        record = _record(store)
        seen = set()
        for cell in kinds.values():
            rows = [row := cell.header()]
            seeds = record["split_seeds"].setdefault(row["dataset"], [])
            seeds += {row["split_seed"]} - {*seeds}
            if (place := (row["dataset"], repr(cell.dataset), repr(cell.problem))) not in seen:
                seen.add(place)
                rows += _at_other_seeds(cell, seeds)
            for (owner, settings), content in (pair for row in rows for pair in _slots(row)):
                record["slots"].setdefault(owner, {})[settings] = content
            for group, name in cell.names.items():
                card = {key: cell.config[group].get(key) for key in DISPLAY}
                record["cards"][f"{group} {name}"] = card
                if not is_built_in(target_of(row, group)):
                    inherited = getattr(cell, group).defaulted().items()
                    defaults = {f"{group}.{name}": value for name, value in inherited}
                    record["inherited"].setdefault(choice_of(row, group), {}).update(defaults)
                for file in _files(cell, group):
                    record["files"][str(file)] = file.stat().st_mtime_ns
                    readers = record["readers"].setdefault(str(file), [])
                    readers += {_reader(row, group)} - {*readers}
            record["doubts"][f"{row['dataset']} {row['data']}"] = data_doubts(cell)
        found = format1.find_rows(cells, store, record)
        store.write_notes("inputs", record)
        format1.move_rows(found, store)


@dataclass(frozen=True)
class Sorted:
    current: list[Row]
    older: list[Row]
    display: dict[str, dict[str, str | None]]  # by group and name
    touched: list[str]  # files that have been written since a command last read them


def sorted_rows(store: Store) -> Sorted:
    record = _record(store)
    rows = store.rows_by_age("rows") + store.rows_by_age("measurements")
    rows = format1.upgraded_rows(rows, record)

    # Where no command has noted a slot, the newest row speaks for it.
    held = [list(_slots(row)) for row in rows]
    now = {slot: content for pairs in held for slot, content in pairs}
    now |= {(owner, name): c for owner, by in record["slots"].items() for name, c in by.items()}
    elsewhere = {(owner, content): settings for (owner, settings), content in now.items()}

    def is_current(row: Row, pairs: list[tuple[Slot, str]]) -> bool:
        for slot, content in pairs:
            if now[slot] != content:
                if (slot[0], content) not in elsewhere:
                    return False
                # The same content now goes by another path.
                row["settings"] = row["settings"] | json.loads(elsewhere[slot[0], content])
        return not format1.is_corrected_since(row, record)

    found = Sorted([], [], record["cards"], [])
    for row, pairs in sorted(zip(rows, held, strict=True), key=lambda pair: pair[0]["key"]):
        (found.current if is_current(row, pairs) else found.older).append(row)
    for name, stamp in record["files"].items():
        if Path(name).exists() and Path(name).stat().st_mtime_ns != stamp:
            found.touched.append(name)
    _add_doubts(found, record)
    for row in rows:  # so that they are averaged with rows from after a setting was added
        for group in filter(row.__contains__, CHOICES):
            row["settings"] = record["inherited"].get(choice_of(row, group), {}) | row["settings"]
        row["settings"] |= settings_added_since(row)
    return found


def _add_doubts(found: Sorted, record: dict[str, Any]) -> None:
    """What has become known of a row's inputs since it was stored."""
    stale = {
        reader: f"{Path(name).name} was written after this ran; repeat the command"
        for name in found.touched
        for reader in record["readers"].get(name, ())
    }
    for row in found.current:
        doubts = record["doubts"].get(f"{row['dataset']} {row['data']}", row.get("doubts", []))
        if stale:
            readers = [_reader(row, group) for group in ("dataset", *METHODS) if group in row]
            doubts = [*doubts, *(stale[reader] for reader in readers if reader in stale)]
        if doubts or "doubts" in row:
            row["doubts"] = doubts
