"""Run cells one after another, turning whatever happens to each into a stored row."""

import functools
import importlib.metadata
import logging
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from filelock import Timeout

import lfr
from lfr.core.errors import InputError, Skipped, first_line, place_in_plug_in
from lfr.defenses.tuning import candidates
from lfr.experiment import measurements
from lfr.experiment.bill import Spectrum, members_of
from lfr.experiment.cell import Cell
from lfr.experiment.evaluation import evaluate, fitted
from lfr.experiment.exports import is_exported
from lfr.experiment.inputs import data_doubts
from lfr.experiment.poisoning import member_cell, poisoning
from lfr.runtime.files import content_digest
from lfr.runtime.resources import full_precision, select_device
from lfr.spectrum.source import Spectra
from lfr.store import Row, Store

log = logging.getLogger(__name__)

LIBRARIES = (
    "torch",
    "torch-geometric",
    "numpy",
    "scipy",
    "numba",
    "hydra-core",
    "deeprobust",
    "optuna",
)
#: Below this, more threads are no faster, and one makes results the same under every launcher.
SMALL_GRAPH = 1000
MEASURES: dict[str, Callable[[Cell, Store, torch.device], Row]] = {
    "accuracy": evaluate,
    "statistics": measurements.statistics,
    "spectrum_time": measurements.spectrum_time,
    "epoch_time": measurements.epoch_time,
    "spectrum_shift": measurements.spectrum_shift,
}


@functools.cache
def versions() -> dict[str, str]:
    sources = sorted(Path(lfr.__file__).parent.rglob("*.py"))
    found = {"lfr": lfr.__version__, "code": content_digest(*sources)[:12]}
    for name in LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):  # DeepRobust is optional
            found[name] = importlib.metadata.version(name)
    return found | {"python": platform.python_version()}


def is_settled(cell: Cell, row: Row | None) -> bool:
    """Whether this stored row makes running the cell unnecessary."""
    settled = ("ok",) if cell.options.rerun == "skipped" else ("ok", "skipped")
    if row is None or row["status"] not in settled or row.keys() & {"candidates", "priced_at"}:
        return False
    return is_exported(cell, row)


def log_path(cell: Cell) -> Path:
    return cell.options.paths.out / "logs" / "cells" / f"{cell.key}.log"


def failure(cell: Cell, reason: str) -> Row:
    return cell.header() | {"status": "failed", "reason": reason, "seconds": 0.0}


def too_long(cell: Cell, seconds: float) -> Row:
    """Each command prices such a cell anew, so a faster machine runs it."""
    hours = seconds / 3600
    reason = (
        f"its estimated time, {hours:.3g} hours, is above max_hours={cell.options.max_hours:g}. "
        "To run it, add max_hours=null"
    )
    return failure(cell, reason) | {"status": "skipped", "priced_at": seconds}


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error).partition("\n")[0]
    return first_line(error) + place_in_plug_in(error)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """A full disk is reported once, when the row cannot be stored."""


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler, logger = _LogFile(path, encoding="utf-8"), logging.getLogger("lfr")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


def _log_outcome(cell: Cell, row: Row) -> None:
    outcome = row["status"]
    if "accuracy" in row:
        outcome = f"{row.get('metric', 'accuracy')} {row['accuracy']:.3f}"
    notes = "".join(f"; {note}" for note in (row["reason"], *row.get("doubts", ())) if note)
    log.info("Finished %s: %s in %.1f s%s", cell, outcome, row["seconds"], notes)


def _store_attack(cell: Cell, store: Store, device: torch.device, member: str | None) -> None:
    own = next((member_cell(cell, one) for one in members_of(cell) if one.name == member), cell)
    poisoning(fitted(own, device) if own.victim is own.defense else own, store, device)


def _store_spectrum(cell: Cell, store: Store, device: torch.device, spectrum: Spectrum) -> None:
    graph, spectra = cell.graph, Spectra(device, store.arrays)
    if spectrum.poisoned:
        graph = poisoning(cell, store, device).flips[0].apply(graph)
    (spectra.lowest if spectrum.kind == "count" else spectra.dominant)(graph, spectrum.size)


@dataclass(frozen=True)
class Runner:
    since: float  # when the command began, by the clock of the file system
    threads: int  # this worker's share of the cores
    worker: int = 0
    on_start: Callable[[str], None] = lambda key: None
    workers: int = 1  # on this machine

    def _set_threads(self, cell: Cell) -> None:
        automatic = 1 if cell.graph.num_nodes < SMALL_GRAPH else self.threads
        torch.set_num_threads(automatic if cell.options.threads == "auto" else cell.options.threads)

    def _attempt(self, cell: Cell, store: Store) -> Row:
        options, started = cell.options, time.perf_counter()
        self._set_threads(cell)
        row = cell.header() | {"versions": versions(), "threads": torch.get_num_threads()}
        if doubts := data_doubts(cell):
            row["doubts"] = doubts
        log.debug("Starting %s with %s", cell, row["config"])
        try:
            if cell.refusal:
                raise Skipped(cell.refusal)
            device = select_device(options.device, self.worker)
            row["device"] = "cpu" if device.type == "cpu" else torch.cuda.get_device_name(device)
            measure = (MEASURES | {"accuracy": partial(evaluate, workers=self.workers)})[
                options.measure
            ]
            with full_precision():
                row |= {"status": "ok", "reason": ""} | measure(cell, store, device)
        except Skipped as error:
            row |= {"status": "skipped", "reason": str(error)}
        except Exception as error:
            log.debug("%s raised", cell, exc_info=True)
            row |= {"status": "failed", "reason": _reason(error)}
        return row | {"seconds": time.perf_counter() - started}

    def _can_do_no_better(self, cell: Cell, row: Row) -> bool:
        """For a row that was tuned over only the candidates which fitted some machine."""
        if "candidates" not in row or not is_exported(cell, row):
            return False
        try:
            here = fitted(cell, select_device(cell.options.device, self.worker))
        except Skipped:
            return True
        return bool(len(candidates(here.defense)) <= row["candidates"])

    def _run(self, cell: Cell, details: Row, *, wait: bool) -> Row:
        store = cell.store(self.since)
        with store.lock(cell.kind, cell.key).acquire(blocking=wait):
            row = store.row(cell.kind, cell.key)
            if row and (is_settled(cell, row) or self._can_do_no_better(cell, row)):
                return row
            self.on_start(cell.key)
            with _logging_to(log_path(cell)):
                row = self._attempt(cell, store) | details
                store.write_row(cell.kind, row)
                if row["status"] == "ok":
                    store.drop_progress(cell.key)
                _log_outcome(cell, row)
        return row

    def share(self, cell: Cell, key: str, part: str, details: Row) -> Row:
        """Store the cell's attack, or one of its spectra, for the cells that wait for it."""
        store, started = cell.store(self.since), time.perf_counter()
        self.on_start(key)
        self._set_threads(cell)
        with _logging_to(log_path(cell)), full_precision():
            try:
                device = select_device(cell.options.device, self.worker)
                if part == "attack":
                    _store_attack(cell, store, device, details.get("member"))
                else:
                    _store_spectrum(cell, store, device, Spectrum(**details))
                log.info("Stored the %s of %s in %.1f s", part, cell, time.perf_counter() - started)
            except Skipped as error:  # each cell will find that, and say so in its row
                log.debug("No %s for %s: %s", part, cell, error)
            except Exception as error:
                log.debug("The %s of %s raised", part, cell, exc_info=True)
                reason = f"{_reason(error)} (see logs/cells/{log_path(cell).name})"
                return {"key": key, "status": "failed", "reason": reason}
        return {"key": key, "status": "ok"}

    def run(self, cells: Mapping[Cell, Row]) -> Iterator[Row]:
        """Each cell with what to add to its row. Those that another process holds go last."""
        queue = [(cell, False) for cell in cells]
        for cell, wait in queue:
            try:
                yield self._run(cell, cells[cell], wait=wait)
            except Timeout:
                queue.append((cell, True))
            except OSError as error:  # The store cannot be written, so not even this row is kept.
                log.error("Could not store %s: %s", cell, error)
                yield failure(cell, f"could not write to {cell.options.paths.out}: {error}")
