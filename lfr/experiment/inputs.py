"""What a command's files and plug-ins hold now, since they change under the same name.

An input is something that a command names, such as a dataset's path or a defense. The store notes
the content of each when a command last named it. A result made from other content is stale.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from lfr.core.errors import InputError
from lfr.core.settings import is_built_in
from lfr.data.text import is_text
from lfr.experiment.cell import NO_SPLIT, STALE, Cell
from lfr.registry import CHOICES, DISPLAY, DIVIDING, usual_values
from lfr.store import Result, Store, key_of
from lfr.store.keys import METHODS
from lfr.store.migrations.upgrade import adopt
from lfr.store.sources import source_files


class Input(NamedTuple):
    what: str  # such as "data cora"
    settings: str  # those that name it, as JSON
    content: str  # a hash


class Inputs(BaseModel):
    """The store's `inputs.json`."""

    slots: dict[str, dict[str, str]] = {}  # each input's content, by `what` and `settings`
    split_seeds: dict[str, list[int]] = {}  # by dataset, those that have been run
    cards: dict[str, dict[str, Any]] = {}  # by "group name", its title, colour and citation
    files: dict[str, int] = {}  # by path, when it had been written as a command read it
    readers: dict[str, list[str]] = {}  # by path, the choices that read it
    behind: dict[str, list[str]] = {}  # by path, the readers that last read an earlier edition
    doubts: dict[str, list[str]] = {}  # by "dataset hash", the warnings about that data
    inherited: dict[str, dict[str, Any]] = {}  # by plug-in, the defaults that it has from lfr

    @classmethod
    def of(cls, store: Store) -> Self:
        inputs = cls(**store.notes("inputs") or {})
        for what, contents in inputs.slots.items():
            inputs.slots[what] = {_unusual(json.loads(s)): hash_ for s, hash_ in contents.items()}
        return inputs

    def note_reading(self, file: Path, reader: str) -> None:
        name, written = str(file), file.stat().st_mtime_ns
        readers = self.readers.setdefault(name, [])
        behind = self.behind.pop(name, [])
        # Another reader may take other columns. A plug-in's code is the same for all its readers.
        if self.files.get(name, written) != written and file.suffix != ".py":
            behind = readers
        if set(behind) - {reader}:
            self.behind[name] = sorted(set(behind) - {reader})
        self.files[name] = written
        if reader not in readers:
            readers.append(reader)


def _unusual(settings: dict[str, Any]) -> str:
    """As JSON, without the usual values, so that a new setting renames no input."""
    usual = usual_values()
    unusual = {k: value for k, value in settings.items() if k not in usual or usual[k] != value}
    return json.dumps(unusual, sort_keys=True)


def inputs_of(result: Result) -> Iterator[Input]:
    names, data = result.names, result.data
    dataset = result.settings_of("dataset")
    reading = {key: value for key, value in dataset.items() if key not in DIVIDING}
    yield Input(f"data {names['dataset']}", _unusual(reading), data)
    problem = ""
    if names["problem"] != "node":
        problem = f" {names['problem']} {_unusual(result.settings_of('problem'))}"
    if result.measure == "accuracy" and result.split != NO_SPLIT.digest[:12]:
        split = f"split {names['dataset']} {data} {result.split_seed}{problem}"
        yield Input(split, _unusual(dataset), result.split)
    for group in METHODS:
        if group not in names:
            continue
        choice = result.choice(group)
        code = result.sources.get(group, "")
        yield Input(choice, "{}", f"{result.revisions[group]} {code}")
        if group == "attack" and result.flips_from_file:
            file = _unusual(result.settings_of(group))
            if result.metric == "accuracy" and not problem:  # others are in the attack's key
                yield Input(f"flips {data}", file, result.attack_key)
            if result.identity:
                yield Input(f"file {data}", file, result.identity[group])
        # A plug-in may hash files of its own, and a suite hashes the plug-ins that join it.
        elif (code or result.settings.get(f"{group}.also")) and result.identity:
            settings = _unusual(result.settings_of(group))
            yield Input(f"{choice} {code}", settings, result.identity[group])


def reader_of(result: Result, group: str) -> str:
    """One of a result's choices, with the settings that name its files."""
    return key_of({group: result.names[group], **result.settings_of(group)})


def _files(cell: Cell, group: str) -> Iterator[Path]:
    part = getattr(cell, group)
    paths = [value.expanduser() for _, value in part if isinstance(value, Path)]
    out = cell.options.paths.out
    for path in map(Path.absolute, (*paths, *source_files(part.__class__))):
        files = sorted(filter(is_text, path.rglob("*.*"))) if path.is_dir() else [path]
        if path in out.parents:  # the output folder is inside that of the data
            files = [file for file in files if not file.is_relative_to(out)]
        yield from filter(Path.exists, files)


def _at_seed(cell: Cell, split_seed: int) -> Result:
    options = cell.options.model_copy(update={"split_seed": split_seed})
    try:
        return replace(cell, options=options).header
    except InputError:  # the file no longer has that split
        return cell.header.but(split_seed=split_seed, split="")


def _note_choices(inputs: Inputs, cell: Cell) -> None:
    header = cell.header
    for group, name in cell.names.items():
        inputs.cards[f"{group} {name}"] = {key: cell.config[group].get(key) for key in DISPLAY}
        if not is_built_in(header.classes[group]):
            defaults = getattr(cell, group).defaulted()
            inherited = inputs.inherited.setdefault(header.choice(group), {})
            inherited.update({f"{group}.{name}": value for name, value in defaults.items()})
        for file in _files(cell, group):
            inputs.note_reading(file, reader_of(header, group))
    inputs.doubts[f"{cell.names['dataset']} {header.data}"] = list(map(str, cell.data_warnings))


def note_inputs(cells: Sequence[Cell]) -> None:
    """Record what the inputs of these cells, which share a store, hold now."""
    options = cells[0].options
    store = Store(options.paths.out, None if options.rerun in STALE else options.paths.reference)
    without_repeats = {
        (c.options.split_seed, *c.names.values(), *(repr(getattr(c, g)) for g in CHOICES)): c
        for c in cells
    }
    with store.lock("inputs", "all"):
        adopt(store, {cell.key: cell.header for cell in cells})
        inputs = Inputs.of(store)
        seen = set()
        for cell in without_repeats.values():
            headers = [cell.header]
            seeds = inputs.split_seeds.setdefault(cell.names["dataset"], [])
            if cell.options.split_seed not in seeds:
                seeds.append(cell.options.split_seed)
            posed = (cell.names["dataset"], repr(cell.dataset), repr(cell.problem))
            if posed not in seen:
                # A replaced file also changes the splits of the seeds that this command leaves out.
                headers += [_at_seed(cell, seed) for seed in seeds]
                seen.add(posed)
            for header in headers:
                for what, settings, content in inputs_of(header):
                    inputs.slots.setdefault(what, {})[settings] = content
            _note_choices(inputs, cell)
        store.write_notes("inputs", inputs.model_dump())
