"""What a launched job does: run one pack of cells."""

import itertools
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch
from filelock import FileLock, Timeout
from omegaconf import DictConfig
from tqdm import tqdm

from lfr.command.planning import make_importable
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.runner import Runner
from lfr.runtime.files import write_text
from lfr.runtime.progress import bar
from lfr.runtime.resources import require_usable, select_device
from lfr.store import Row

#: Torch's own choice, which follows OMP_NUM_THREADS, before any cell changes it.
DEFAULT_THREADS = torch.get_num_threads()


class _Console(logging.Handler):
    """Writes above the progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


def show_log() -> None:
    logger = logging.getLogger("lfr")
    if not any(isinstance(handler, _Console) for handler in logger.handlers):
        logger.addHandler(_Console(logging.INFO))
        logger.setLevel(logging.DEBUG)  # for each cell's own log file
        logger.propagate = False


class _OutOfTime(BaseException):
    """Not an `Exception`, which would fail one cell and let the next begin."""


@contextmanager
def _ending_when_out_of_time() -> Iterator[None]:
    """submitit's signal handler requeues a job, or raises once the requeues are used up."""
    requeue = signal.getsignal(signal.SIGUSR2) if hasattr(signal, "SIGUSR2") else None  # Windows
    if not callable(requeue):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            requeue(number, frame)
        except Exception as error:
            raise _OutOfTime from error

    signal.signal(signal.SIGUSR2, handle)
    try:
        yield
    except _OutOfTime as stop:
        raise InputError(
            f"their job ran out of time ({str(stop.__cause__).rstrip('.')}). Raise "
            "hydra.launcher.timeout_min or hydra.launcher.max_num_timeout"
        ) from None
    finally:
        signal.signal(signal.SIGUSR2, requeue)


@dataclass(frozen=True)
class Worker:
    """Small enough to pickle for every job: the cells wait in files under `folder`."""

    folder: Path
    since: float
    plugin_folders: Sequence[str]
    shared_threads: int | None  # set when the jobs share this machine
    workers: int = 1  # how many do

    def write_pack(self, number: int, cells: Sequence[Cell]) -> None:
        paths = [cell.options.paths.model_dump(mode="json") for cell in cells]
        configs = [{**cell.config, "paths": p} for cell, p in zip(cells, paths, strict=True)]
        write_text(self.folder / "packs" / f"{number}.json", json.dumps(configs))

    def marker(self, cell: Cell) -> Path:
        """It exists from when a cell starts until it has an outcome."""
        return self.folder / "running" / cell.key

    def _mark(self, cell: Cell) -> None:
        self.marker(cell).parent.mkdir(exist_ok=True)
        self.marker(cell).touch()

    @contextmanager
    def _seat(self) -> Iterator[int]:
        """The lowest number that no other worker on this machine holds; it picks the GPU."""
        if self.shared_threads is None:
            yield 0
            return
        for number in itertools.count():
            try:
                held = FileLock(self.folder / f"seat-{number}.lock").acquire(blocking=False)
            except Timeout:
                continue
            with held:
                yield number
            return

    def __call__(self, job: DictConfig) -> list[Row]:
        """Returns the rows that the store does not show: failures, and those tuned in part."""
        show_log()
        make_importable(self.plugin_folders)
        configs = json.loads((self.folder / "packs" / f"{job.pack}.json").read_bytes())
        granted = int(os.getenv("SLURM_CPUS_PER_TASK", DEFAULT_THREADS))
        failures = []
        with self._seat() as seat, _ending_when_out_of_time():
            cells = list(map(Cell.of, configs))
            for device in {cell.options.device for cell in cells}:
                require_usable(select_device(device, seat))
            threads = self.shared_threads or min(granted, DEFAULT_THREADS)
            rows = Runner(self.since, threads, seat, self._mark, self.workers).run(cells)
            for row in bar(rows, "cells", total=len(configs)) if len(configs) > 1 else rows:
                (self.folder / "running" / row["key"]).unlink(missing_ok=True)
                failures += [row] if row["status"] == "failed" or "candidates" in row else []
        return failures
