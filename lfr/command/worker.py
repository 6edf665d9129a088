"""What a launched job does: run one pack of steps."""

import gc
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from omegaconf import DictConfig
from tqdm import tqdm

from lfr.command.planning import make_importable
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.plan import Step
from lfr.experiment.runner import Runner
from lfr.runtime.files import write_text
from lfr.runtime.progress import bar_by_time
from lfr.runtime.resources import require_usable, select_device
from lfr.store import Result

#: Torch's own choice, which follows OMP_NUM_THREADS, before any cell changes it.
DEFAULT_THREADS = torch.get_num_threads()


def granted_threads() -> int:
    return min(int(os.getenv("SLURM_CPUS_PER_TASK", DEFAULT_THREADS)), DEFAULT_THREADS)


def config_for_a_job(cell: Cell) -> dict[str, Any]:
    """Its paths are absolute, as a job may start in another folder."""
    return {**cell.config, "paths": cell.options.paths.model_dump(mode="json")}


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
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker leaks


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


@contextmanager
def _freeing_the_gpu() -> Iterator[None]:
    """Torch keeps what a job has used, which the workers beside an idle one would then lack."""
    yield
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@dataclass(frozen=True)
class Worker:
    """Small enough to pickle for every job: the cells wait in files under `folder`."""

    folder: Path
    since: float
    plugin_folders: Sequence[str]
    shared_threads: int | None  # set when the jobs share this machine
    workers: int = 1  # how many do
    command: str = ""  # its overrides

    def write_pack(self, number: int, steps: Sequence[Step]) -> None:
        entries = []
        for step in steps:
            order = {"key": step.key, "part": step.part, "work": step.work, "seconds": step.seconds}
            entries.append(config_for_a_job(step.cell) | {"step": order})
            if step.cpu_only:
                entries[-1]["device"] = "cpu"  # its job may have been given no GPU
        write_text(self.folder / "packs" / f"{number}.json", json.dumps(entries))

    def marker(self, key: str) -> Path:
        """It exists from when a step starts until it has an outcome."""
        return self.folder / "running" / key

    def _mark(self, key: str) -> None:
        self.marker(key).parent.mkdir(exist_ok=True)
        self.marker(key).touch()

    def run(self, pack: int, seat: int = 0) -> list[Result]:
        """Returns the results that the store may not show, as it keeps a better one.

        `seat` is this worker's number on its machine, and picks the GPU.
        """
        show_log()
        make_importable(self.plugin_folders)
        configs = json.loads((self.folder / "packs" / f"{pack}.json").read_bytes())
        orders = [config.pop("step") for config in configs]
        threads = self.shared_threads or granted_threads()
        runner = Runner(self.since, threads, seat, self._mark, self.workers, self.command)
        with _ending_when_out_of_time(), _freeing_the_gpu():
            cells = list(map(Cell.of, configs))
            for device in {cell.options.device for cell in cells}:
                require_usable(select_device(device, seat))
            if orders[0]["part"] != "cell":
                failure = runner.share(cells[0], orders[0]["key"], orders[0]["part"])
                self.marker(orders[0]["key"]).unlink(missing_ok=True)
                return [failure] if failure else []
            work = [order["work"] for order in orders]
            results = runner.run(dict(zip(cells, work, strict=True)))
            unfinished = []
            seconds = [order["seconds"] for order in orders]
            for _ in bar_by_time(seconds, "cells") if len(cells) > 1 else cells:
                result = next(results)
                self.marker(result.key).unlink(missing_ok=True)
                if result.status != "ok" or result.candidates:
                    unfinished.append(result)
        return unfinished

    def __call__(self, job: DictConfig) -> list[Result]:
        return self.run(job.pack)
