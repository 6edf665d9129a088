"""Bring an older store up to date on disk.

Each file is replaced atomically, and the marker goes last. So it may be killed and repeated.
"""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from lfr.core.caveats import Caveat
from lfr.runtime.files import atomic
from lfr.store.files import FORMAT, Store
from lfr.store.keys import Key
from lfr.store.migrations import format1, format2
from lfr.store.migrations.reading import MARKER
from lfr.store.outputs import MANIFEST, Outputs
from lfr.store.result import Result

log = logging.getLogger(__name__)

_TABLES = (
    r"table_(0[1-9]|1[01])|adaptive|appendix_g|channels|comparison|controls|gains|inductive"
    r"|leaderboard|lfr_screen|polynomial|response|theory|tradeoff|verdicts"
)
#: The files that releases before format 3 wrote, with what their content begins with.
_OUTPUTS = {
    r"(results|older|outdated|targets|plan)\.csv": rb"(measure,)?dataset,backbone,",
    r"report\.html": rb"(?is)<!doctype html>.*lfr",
    rf"tables/(wide/)?({_TABLES})\.(csv|md|tex)": rb"",
    rf"figures/({_TABLES}|figure_[167])\.(png|pdf)": rb"(?s).*Matplotlib|%PDF|\x89PNG",
}
#: They wrote none of these without the other.
_TWINS = {".md": ".tex", ".tex": ".md", ".png": ".pdf", ".pdf": ".png"}


def _claim_earlier_outputs(store: Store) -> None:
    """Those releases kept no list of their files, so these go by their names and beginnings.

    A user may have edited one, so the store keeps a copy of each.
    """
    out = store.root.parent
    paths = [*out.glob("*.*"), *out.glob("tables/**/*.*"), *out.glob("figures/*.*")]
    claimed = []
    for path in filter(Path.is_file, paths if store.result_files() else ()):
        name = path.relative_to(out).as_posix()
        starts = [start for pattern, start in _OUTPUTS.items() if re.fullmatch(pattern, name)]
        has_twin = path.with_suffix(_TWINS.get(path.suffix, path.suffix)).exists()
        if starts and has_twin and re.match(starts[0], path.read_bytes()):
            with atomic(store.root / "earlier" / name) as copy:
                copy.write(path.read_bytes())
            claimed.append(name)
    Outputs(out).claim(claimed)


def _rewrite(store: Store, path: Path, result: Result) -> None:
    """The file keeps its time, by which `rerun` and the reports go."""
    written = path.stat().st_mtime_ns
    store.put_result(path, result)
    os.utime(path, ns=(written, written))


def _format_of(path: Path) -> int:
    with suppress(OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):  # damaged
        if path.suffix == ".json":
            return int(json.loads(path.read_bytes())["format"])
        with np.load(path) as arrays:
            return int(arrays["format"])
    return FORMAT


def _convert(store: Store) -> None:
    older = [path for path in store.result_files() if _format_of(path) != FORMAT]
    for path in filter(store.older.is_leftover, older):  # while the copies still say so
        path.unlink()
    for path in older:
        result = store.result_in(path)
        if result:
            _rewrite(store, path, result)
    # Older releases read this file first, and refuse a format above their own.
    store.write_notes("inputs", store.notes("inputs") or {})
    holds_format1 = (
        any(result.spec is None for result in store.results())
        or any(_format_of(path) == 1 for path in store.root.glob("attacks/*.npz"))
        or any(store.root.glob("progress/*"))
    )
    store.write_notes(MARKER, {"holds_format1": holds_format1})
    if older:
        log.info(
            "Brought %s up to format %d (%d results). Older releases of lfr no longer read it.",
            store.root,
            FORMAT,
            len(older),
        )


def upgrade(out: Path) -> None:
    """Call it before anything is written under `out`. It costs nothing once it has been done."""
    store = Store(out)
    with store.lock("upgrade", "all"):
        if not (out / MANIFEST).exists():
            _claim_earlier_outputs(store)
        if store.notes(MARKER) is None:
            _convert(store)


def _rekey(store: Store, path: Path, result: Result, header: Result) -> None:
    """The content changes before the name, so that there are never two copies."""
    exports = store.root.with_name("cells")
    if (exports / result.key).exists() and not (exports / header.key).exists():
        (exports / result.key).rename(exports / header.key)
    known = ("key", "spec", "attack_key", "identity", "sources", "nodes", "clean_edges", "settings")
    changes = {name: getattr(header, name) for name in known}
    if header.threat and result.threat:  # a plug-in may have overridden the mode that was stored
        changes["threat"] = replace(result.threat, mode=header.threat.mode)
    if result.candidates:  # it ran with fewer than its cell has
        changes["settings"] = header.settings | result.settings_of("defense")
    _rewrite(store, path, result.but(**changes, migration={}))
    path.replace(path.with_stem(header.key))


def _inform(store: Store, headers: Mapping[Key, Result]) -> None:
    """Tell every result of format 1 what these cells show of its methods."""
    renamed, first_code, due = format1.learned_from(headers)
    for path in store.result_files():
        result = store.result_in(path)
        if result and result.spec is None:
            codes = {group: first_code.get(result.choice(group), "") for group in result.classes}
            informed = format1.informed(result, renamed, codes, due)
            if informed != result:
                _rewrite(store, path, informed)
    inputs = store.notes("inputs") or {}
    store.write_notes("inputs", store.older.notes("inputs", inputs | {"renamed": renamed}))


def adopt(store: Store, headers: Mapping[Key, Result]) -> None:
    """Give the results of format 1 that these cells name today's keys, and rename their exports.

    A key hashes the whole data, which only a cell has at hand. `headers` are the cells' results
    before they have run. Call it under the lock of the store's inputs.
    """
    if store.older.may_hold_format1:
        _inform(store, headers)
    unhashed = 0
    for key, header in headers.items():
        result = store.result(header.kind, key)
        path = store.find(header.kind, key, ".json")  # its own, if it came from the reference
        if not result and header.sources and store.older.may_hold_format1:
            # The first release hashed no plug-in's code.
            path = store.root / header.kind / f"{format1.key(key.spec, hashes_code=False)}.json"
            result = store.result_in(path)
            if not result or result.sources != header.sources:
                continue
            result = result.but(warnings=(*result.warnings, Caveat("unhashed")))
            unhashed += 1
        if not result or not path:
            continue
        if result.migration and "defense" in header.sources:
            result = format2.with_plug_in(result, key.spec["defense"])
            _rewrite(store, path, result)
        if result.spec is None or path.stem != key:
            _rekey(store, path, result, header)
    if unhashed:
        log.warning(
            "Reusing %d row(s) that were stored with no hash of their plug-in's code. They are "
            "marked as doubtful until they run again with rerun=cells.",
            unhashed,
        )
