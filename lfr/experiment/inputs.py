"""Which rows are current: files and plug-ins change under the same name.

A slot is something that a command names, such as a dataset's path or a defense. The store notes
what each held when a command last named it. A row is older if one of its slots has moved on.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lfr.attacks import Precomputed
from lfr.core.errors import InputError
from lfr.data.text import is_text
from lfr.experiment.cell import Cell
from lfr.experiment.schema import CHOICES, DISPLAY, DIVIDING
from lfr.experiment.sources import source_files
from lfr.experiment.store import Row, Store, key_of
from lfr.numerics import neighbours

log = logging.getLogger(__name__)

METHODS = ("backbone", "attack", "defense")
_MODES = ("attack.mode", "attack.own_mode")

#: What a slot belongs to, and the settings that name it, as JSON.
Slot = tuple[str, str]


def _target(row: Row, group: str) -> str:
    return str(row.get("config", {}).get(group, {}).get("_target_"))


def file_flips(row: Row) -> str | None:
    """The content of a poisoned graph that came from a file."""
    return row["attack_key"] if _target(row, "attack").endswith(Precomputed.__name__) else None


def _method(row: Row, group: str) -> str:
    return f"{group} {row[group]} {_target(row, group)}"


class _Slots:
    """Each of a row's slots, with its content. Rows share their settings, so those are cached."""

    def __init__(self) -> None:
        self._parts: dict[str, dict[str, str]] = {}

    def __call__(self, row: Row) -> Iterator[tuple[Slot, str]]:
        settings, data = row["settings"], row["data"]
        if (parts := self._parts.get(text := repr(settings))) is None:
            parts = self._parts[text] = {
                name: json.dumps(
                    {
                        k: v
                        for k, v in settings.items()
                        if k.startswith(group) and k not in unwanted
                    },
                    sort_keys=True,
                )
                for name, group, unwanted in (
                    ("data", "dataset.", DIVIDING),
                    *((group, f"{group}.", ()) for group in ("dataset", "problem", *METHODS)),
                )
            }
        yield (f"data {row['dataset']}", parts["data"]), data
        if "protocol" in row:
            owner = f"split {row['dataset']} {data} {row['split_seed']}"
            owner += f" {row['problem']} {parts['problem']}" if "problem" in row else ""
            yield (owner, parts["dataset"]), row["split"]
            pairing = [_method(row, group) for group in METHODS]
            pairing += [parts["backbone"], parts["attack"], str(settings.get("protocol.adjacency"))]
            if row.get("nodes", 0) >= neighbours.WIDER_FROM:  # see `corrections.of_size`
                pairing.append("large")
            yield (" ".join(["corrections", *pairing]), "{}"), " ".join(row.get("corrected", ()))
        for group in filter(row.__contains__, METHODS):
            code = row.get("sources", {}).get(group, "")
            yield (_method(row, group), "{}"), f"{row['method_versions'][group]} {code}"
            if group == "attack" and (flips := file_flips(row)):
                if row.get("metric", "accuracy") == "accuracy":  # another is part of `flips`
                    yield (f"flips {data}", parts[group]), flips
                if "identity" in row:
                    yield (f"file {data}", parts[group]), row["identity"][group]
            elif code and "identity" in row:  # a plug-in may hash files of its own
                yield (f"{_method(row, group)} {code}", parts[group]), row["identity"][group]


def _reader(row: Row, group: str) -> str:
    """One of a row's choices, with the settings that name its files."""
    own = {key: value for key, value in row["settings"].items() if key.startswith(f"{group}.")}
    return key_of({group: row[group], **own})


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
    parts = ("slots", "split_seeds", "first_code", "cards", "files", "readers", "doubts")
    return {part: {} for part in parts} | (store.notes("inputs") or {})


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
    store, slots = cells[0].store(0.0), _Slots()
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
            for (owner, settings), content in (pair for row in rows for pair in slots(row)):
                record["slots"].setdefault(owner, {})[settings] = content
            for group, name in cell.names.items():
                card = {key: cell.config[group].get(key) for key in DISPLAY}
                record["cards"][f"{group} {name}"] = card
                for file in _files(cell, group):
                    record["files"][str(file)] = file.stat().st_mtime_ns
                    readers = record["readers"].setdefault(str(file), [])
                    readers += {_reader(row, group)} - {*readers}
            for group, code in cell.sources.items():
                record["first_code"].setdefault(_method(row, group), code)
            record["doubts"][f"{row['dataset']} {row['data']}"] = data_doubts(cell)
        store.write_notes("inputs", record)
    plug_ins = [cell for cell in cells if cell.sources]
    _adopt(plug_ins, store, record["first_code"])
    _mend_modes([cell for cell in plug_ins if "attack" in cell.sources], store)


def _mend_modes(cells: Sequence[Cell], store: Store) -> None:
    """A stored row may hold the mode that was asked for, where its plug-in ran in the other."""
    for cell in cells:
        modes = {k: v for k, v in cell.header()["settings"].items() if k in _MODES}
        if (row := store.row(cell.kind, cell.key)) and not modes.items() <= row["settings"].items():
            store.write_row(cell.kind, row | {"settings": row["settings"] | modes})


def _adopt(cells: Sequence[Cell], store: Store, first_code: dict[str, str]) -> None:
    """The first release kept no hash of a plug-in. Its rows count as the first one's seen."""
    adopted = 0
    for cell in cells:
        header, former = cell.header(), replace(cell, hashes_code=False).key
        unedited = all(first_code[_method(header, g)] == code for g, code in cell.sources.items())
        if (
            unedited
            and not store.row(cell.kind, cell.key)
            and (row := store.row(cell.kind, former))
        ):
            store.write_row(cell.kind, row | header | {"former_key": former})
            adopted += 1
    if adopted:
        log.warning(
            "Reusing %d row(s) that were stored with no hash of their plug-in's code. They are "
            "marked as doubtful until they run again with rerun=cells.",
            adopted,
        )


@dataclass(frozen=True)
class Sorted:
    current: list[Row]
    older: list[Row]
    display: dict[str, dict[str, str | None]]  # by group and name
    touched: list[str]  # files that have been written since a command last read them


def sorted_rows(store: Store) -> Sorted:
    record, slots = _record(store), _Slots()
    rows = store.rows_by_age("rows") + store.rows_by_age("measurements")
    replaced = {row.get("former_key") for row in rows}
    rows = [row for row in rows if row["key"] not in replaced]
    for row in rows if record["first_code"] else ():
        first = {g: record["first_code"].get(_method(row, g)) for g in METHODS if g in row}
        if "sources" not in row and any(first.values()):
            row["sources"] = {group: code for group, code in first.items() if code}
            row.pop("identity", None)

    # Where no command has noted a slot, the newest row speaks for it.
    held = [list(slots(row)) for row in rows]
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
        return True

    found = Sorted([], [], record["cards"], [])
    for row, pairs in sorted(zip(rows, held, strict=True), key=lambda pair: pair[0]["key"]):
        (found.current if is_current(row, pairs) else found.older).append(row)
    for name, stamp in record["files"].items():
        if Path(name).exists() and Path(name).stat().st_mtime_ns != stamp:
            found.touched.append(name)
    _add_doubts(found, record)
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
