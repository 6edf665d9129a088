"""Run cells one after another, turning whatever happens to each into a stored result."""

import functools
import importlib.metadata
import logging
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout

import lfr
from lfr.core.errors import InputError, Skipped, TooLarge, first_line, place_in_plug_in
from lfr.defenses.tuning import candidates
from lfr.experiment.cell import Cell
from lfr.experiment.evaluation import evaluate, fitted
from lfr.experiment.exports import is_exported
from lfr.experiment.measurements import MEASURES
from lfr.experiment.needs import needs_of
from lfr.experiment.preset import fast
from lfr.runtime.files import content_digest
from lfr.runtime.resources import full_precision, select_device
from lfr.store import Result, Store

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


@functools.cache
def versions() -> dict[str, str]:
    sources = sorted(Path(lfr.__file__).parent.rglob("*.py"))
    found = {"lfr": lfr.__version__, "code": content_digest(*sources)[:12]}
    for name in LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):  # DeepRobust is optional
            found[name] = importlib.metadata.version(name)
    return found | {"python": platform.python_version()}


def is_settled(cell: Cell, result: Result | None) -> bool:
    """Whether this stored result makes running the cell unnecessary, on any machine."""
    if result is None or result.superseded or result.too_large or result.candidates:
        return False
    if result.status == "skipped":
        return cell.options.rerun != "skipped"
    return result.status == "ok" and is_exported(cell, result)


def log_path(cell: Cell) -> Path:
    return cell.options.paths.out / "logs" / "cells" / f"{cell.key}.log"


def failure(cell: Cell, reason: str) -> Result:
    return cell.header.but(status="failed", reason=reason)


def too_long(cell: Cell, seconds: float) -> Result:
    """Each command estimates such a cell anew, so a faster machine runs it."""
    hours = seconds / 3600
    reason = (
        f"its estimated time, {hours:.3g} hours, is above max_hours={cell.options.max_hours:g}. "
        "To run it, add max_hours=null"
    )
    if fast(cell, on_gpu=False) is not cell:
        reason += ". With preset=fast it is shorter"
    elif fast(cell, on_gpu=True) is not cell:
        reason += ". With preset=fast it is shorter on a GPU"
    return cell.header.but(
        status="skipped", reason=reason, too_large=True, estimated_seconds=seconds
    )


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error).partition("\n")[0]
    return first_line(error) + place_in_plug_in(error)


def _failure_by(error: Exception, cell: Cell, reason: str) -> Result:
    return failure(cell, reason).but(too_large=isinstance(error, torch.OutOfMemoryError))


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


def _log_outcome(cell: Cell, result: Result) -> None:
    outcome: str = result.status
    if result.accuracy is not None:
        outcome = f"{result.metric} {result.accuracy:.3f}"
    notes = "".join(f"; {note}" for note in (result.explanation, *result.warnings) if note)
    log.info("Finished %s: %s in %.1f s%s", cell, outcome, result.seconds, notes)


@dataclass(frozen=True)
class Runner:
    since: float  # when the command began, by the clock of the file system
    threads: int  # this worker's share of the cores
    worker: int = 0
    on_start: Callable[[str], None] = lambda key: None
    workers: int = 1  # on this machine
    command: str = ""  # its overrides, for the results to record

    def _set_threads(self, cell: Cell) -> None:
        automatic = 1 if cell.graph.num_nodes < SMALL_GRAPH else self.threads
        torch.set_num_threads(automatic if cell.options.threads == "auto" else cell.options.threads)

    def _measure(self, cell: Cell, store: Store, device: torch.device) -> Result:
        if cell.refusal:
            raise Skipped(cell.refusal)
        measure = MEASURES.get(cell.options.measure)
        with full_precision():
            if measure:
                return cell.header.but(measured=measure(cell, store, device))
            return evaluate(cell, store, device, self.workers)

    def _attempt(self, cell: Cell, store: Store) -> Result:
        started = time.perf_counter()
        self._set_threads(cell)
        log.debug("Starting %s with %s", cell, cell.header.config)
        name = ""
        try:
            device = select_device(cell.options.device, self.worker)
            name = "cpu" if device.type == "cpu" else torch.cuda.get_device_name(device)
            result = self._measure(cell, store, device)
        except Skipped as error:
            too_large = isinstance(error, TooLarge)
            result = cell.header.but(status="skipped", reason=str(error), too_large=too_large)
        except Exception as error:
            log.debug("%s raised", cell, exc_info=True)
            result = _failure_by(error, cell, _reason(error))
        return result.but(
            seconds=time.perf_counter() - started,
            device=name,
            threads=torch.get_num_threads(),
            versions=versions(),
            command=self.command,
        )

    def _can_do_no_better(self, cell: Cell, result: Result) -> bool:
        """For a result that was tuned over only the candidates which fitted some machine."""
        if not result.candidates or result.superseded or not is_exported(cell, result):
            return False
        try:
            here = fitted(cell, select_device(cell.options.device, self.worker))
        except Skipped:
            return True
        return len(candidates(here.defense)) <= result.candidates

    def _run(self, cell: Cell, work: dict[str, Any], *, wait: bool) -> Result:
        store = cell.store(self.since)
        with store.lock(cell.kind, cell.key).acquire(blocking=wait):
            result = store.result(cell.kind, cell.key)
            if result and (is_settled(cell, result) or self._can_do_no_better(cell, result)):
                return result
            self.on_start(cell.key)
            with _logging_to(log_path(cell)):
                result = self._attempt(cell, store).but(work=work)
                store.write_result(result)
                if result.status == "ok":
                    store.drop_progress(cell.key)
                _log_outcome(cell, result)
        return result

    def share(self, cell: Cell, key: str, part: str) -> Result | None:
        """Store the cell's attack, or a spectrum, for the cells that wait. Returns any failure."""
        store, started = cell.store(self.since), time.perf_counter()
        self.on_start(key)
        self._set_threads(cell)
        with _logging_to(log_path(cell)), full_precision():
            try:
                device = select_device(cell.options.device, self.worker)
                for need in needs_of(cell):
                    if (need.part, need.key) == (part, key):
                        need.compute(store, device)
                log.info("Stored the %s of %s in %.1f s", part, cell, time.perf_counter() - started)
            except Skipped as error:  # each cell will find that, and say so in its row
                log.debug("No %s for %s: %s", part, cell, error)
            except Exception as error:
                log.debug("The %s of %s raised", part, cell, exc_info=True)
                reason = f"{_reason(error)} (see logs/cells/{log_path(cell).name})"
                return _failure_by(error, cell, reason)
        return None

    def run(self, cells: Mapping[Cell, dict[str, Any]]) -> Iterator[Result]:
        """Each cell with what its estimate counted. Those that another process holds go last."""
        queue = [(cell, False) for cell in cells]
        for cell, wait in queue:
            try:
                yield self._run(cell, cells[cell], wait=wait)
            except Timeout:
                queue.append((cell, True))
            except OSError as error:  # The store cannot be written, so not even this row is kept.
                log.error("Could not store %s: %s", cell, error)
                yield failure(cell, f"could not write to {cell.options.paths.out}: {error}")
