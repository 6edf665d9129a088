"""A sweep under `hydra/launcher=joblib`: workers on this machine, each given the next ready step.

The launcher's own `launch` takes all its jobs at once, and loses them all when one worker dies.
"""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

import joblib
from joblib.externals.loky import ProcessPoolExecutor
from omegaconf import DictConfig

from lfr.command.launching import Ending, Launch, Pack
from lfr.command.worker import DEFAULT_THREADS
from lfr.experiment.plan import Step
from lfr.runtime.resources import select_device

log = logging.getLogger(__name__)

THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def workers_and_threads(config: DictConfig, cells: int) -> tuple[int, int]:
    workers = max(1, min(cells, joblib.effective_n_jobs(config.hydra.launcher.n_jobs)))
    return workers, max(1, DEFAULT_THREADS // workers)


def _follow(command: int) -> None:
    """Runs in a new worker. The command handles Ctrl-C, and however it ends, the worker ends."""

    def watch() -> None:
        while os.getppid() == command:
            time.sleep(0.2)
        os._exit(1)  # Every file is written atomically, so none is harmed.

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _seat(threads: int) -> ProcessPoolExecutor:
    """A pool of one, so that its death harms no other job."""
    env = {name: os.getenv(name, str(threads)) for name in THREAD_POOLS}
    return ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=env)


def _is_among(step: Step, failed: set[str]) -> bool:
    """Shared work is alone in its job, and fails under the key of a cell."""
    return step.key in failed if step.part == "cell" else bool(failed)


class PoolLaunch(Launch):
    """Workers on one device share its memory, and a step that runs out is tried again alone."""

    def _device_of(self, seat: int) -> str:
        if self._machine.device == "cpu":
            return "cpu"
        return str(select_device(self._cells[0].options.device, seat))

    def _memory(self, step: Step) -> float:
        return math.inf if step in self._alone else step.memory

    def _next(self, seat: int, running: Iterable[tuple[int, str]]) -> Pack | None:
        """A pack that fits beside those on this seat's device. An idle device takes any."""
        device = self._device_of(seat)
        beside = [self._held[job] for other, job in running if self._device_of(other) == device]
        room = self._machine.memory - sum(max(map(self._memory, pack)) for pack in beside)
        taken = self._take(1, 0, lambda step: not beside or self._memory(step) <= room)
        return taken[0] if taken else None

    def _settle(self, ending: Ending) -> None:
        pack, results = self._held[ending.job], ending.value or ()
        ran_out = {r.key for r in results if r.status == "failed" and r.too_large}
        again = [step for step in pack if step not in self._alone and _is_among(step, ran_out)]
        for step in again:
            log.info("%s ran out of memory. It will run again alone.", step.cell)
            pack.remove(step)
            self._alone.add(step)
            self._todo[step] = None
        if pack:
            super()._settle(ending)
        else:
            del self._held[ending.job]

    def _work(self) -> None:
        cells = sum(step.part == "cell" for step in self._todo)
        workers, threads = workers_and_threads(self._config, cells)
        worker = replace(self._worker, shared_threads=threads, workers=workers)
        seats = [_seat(threads) for _ in range(workers)]
        self._alone: set[Step] = set()
        running: dict[Future[object], tuple[int, str]] = {}
        try:
            while self._todo or running:
                free = sorted({*range(workers)} - {seat for seat, _ in running.values()})
                for seat in free:
                    if pack := self._next(seat, running.values()):
                        number = self._write(pack)
                        self._held[str(number)] = pack
                        running[seats[seat].submit(worker.run, number, seat)] = seat, str(number)
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    seat, job = running.pop(future)
                    ending = Ending.of(job, future.result)
                    if ending.error:
                        seats[seat].shutdown(kill_workers=True)
                        seats[seat] = _seat(threads)
                    self._settle(ending)
        finally:
            for executor in seats:
                executor.shutdown(kill_workers=bool(running))
