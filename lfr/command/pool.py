"""A sweep under `hydra/launcher=joblib`: workers on this machine, each given the next ready step.

The launcher's own `launch` takes all its jobs at once, and loses them all when one worker dies.
"""

import os
import signal
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

import joblib
from joblib.externals.loky import ProcessPoolExecutor
from omegaconf import DictConfig

from lfr.command.launching import Ending, Launch
from lfr.command.worker import DEFAULT_THREADS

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


class PoolLaunch(Launch):
    def _work(self) -> None:
        cells = sum(step.part == "cell" for step in self._todo)
        workers, threads = workers_and_threads(self._config, cells)
        worker = replace(self._worker, shared_threads=threads, workers=workers)
        seats = [_seat(threads) for _ in range(workers)]
        running: dict[Future[object], tuple[int, str]] = {}
        try:
            while self._todo or running:
                free = sorted({*range(workers)} - {seat for seat, _ in running.values()})
                for seat, pack in zip(free, self._take(len(free), 0), strict=False):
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
