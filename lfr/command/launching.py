"""Hand unfinished cells to Hydra's launcher, in packs, and outlive workers that die."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, read_write

from lfr.command.planning import plugin_folders
from lfr.command.worker import DEFAULT_THREADS, Worker
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.runner import failure, is_settled
from lfr.experiment.schema import Packing
from lfr.runtime.resources import require_usable, select_device
from lfr.store import Row

log = logging.getLogger(__name__)

SLURM = "SlurmLauncher"
DIED = "its worker died twice: it was out of memory or out of time"


def packs(cells: Sequence[Cell], packing: Packing) -> list[Sequence[Cell]]:
    """Neighbours stay together, as they tend to share an attack."""
    size = max(packing.cells_per_job, -(-len(cells) // packing.max_jobs))
    return [cells[start : start + size] for start in range(0, len(cells), size)]


def sweep_folder(config: DictConfig) -> Path:
    """A new one, which the config then names."""
    base = Path(config.hydra.sweep.dir).expanduser().absolute()
    base.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{base.name}-", dir=base.parent))
    with read_write(config.hydra):
        config.hydra.sweep.dir = str(folder)
    return folder


def launcher_name(config: DictConfig) -> str:
    return str(config.hydra.launcher._target_).rpartition(".")[2]


def job_overrides(folder: Path, number: int) -> list[str]:
    return [
        f"+pack={number}",
        f"hydra.sweep.dir={QuotedString(str(folder), Quote.single).with_quotes()}",
    ]


class Launch:
    """One command's work. `rows` has the outcome of every cell that has one."""

    def __init__(self, context: HydraContext, config: DictConfig, cells: Sequence[Cell]) -> None:
        self._context, self._config, self._cells = context, config, cells
        self._launcher, self.folder = launcher_name(config), sweep_folder(config)
        self._since = self.folder.stat().st_mtime  # the file server's clock, which stamps the store
        self._packs_written = 0
        self.rows: dict[Cell, Row] = {}
        #: For each cell that was given up without an outcome, the reason.
        self.stopped: dict[Cell, str] = {}
        self.collect()

    @property
    def waiting(self) -> list[Cell]:
        return [cell for cell in self._cells if cell not in self.rows]

    def collect(self, cells: Sequence[Cell] | None = None, returned: Sequence[Row] = ()) -> None:
        """From the store, and from the rows that jobs have `returned`."""
        by_key = {row["key"]: row for row in returned}
        for cell in self.waiting if cells is None else cells:
            store = cell.store(self._since)
            row = store.row(cell.kind, cell.key)
            if cell.key in by_key:
                self.rows[cell] = by_key[cell.key]
            elif row and (is_settled(cell, row) or store.is_newer(cell.kind, f"{cell.key}.json")):
                self.rows[cell] = row

    def _worker(self, jobs: int = 1) -> Worker:
        shared, workers = None, 1
        if self._launcher == "JoblibLauncher":
            workers = min(jobs, joblib.effective_n_jobs(self._config.hydra.launcher.n_jobs))
            shared = max(1, DEFAULT_THREADS // workers)
        return Worker(self.folder, self._since, plugin_folders(self._config), shared, workers)

    def _prepared(self, parts: Sequence[Sequence[Cell]]) -> tuple[Any, list[list[str]], int]:
        """A launcher, the overrides of one job for each part, and the number of the first."""
        worker, first = self._worker(len(parts)), self._packs_written
        self._packs_written += len(parts)
        for number, part in enumerate(parts, first):
            worker.write_pack(number, part)
        jobs = [job_overrides(self.folder, number) for number in range(first, self._packs_written)]
        launcher = Plugins.instance().instantiate_launcher(self._context, worker, self._config)
        return launcher, jobs, first

    def _give_up(self, cell: Cell) -> None:
        self.rows[cell] = failure(cell, DIED)
        cell.store(self._since).write_row(cell.kind, self.rows[cell])

    def run(self) -> None:
        OmegaConf.save(self._config, self.folder / "multirun.yaml")
        if self.waiting:
            self._work()

    def _launch(self, cells: Sequence[Cell]) -> Exception | None:
        whole = self._launcher == "BasicLauncher"
        launcher, jobs, first = self._prepared(
            [cells] if whole else packs(cells, cells[0].options.packing)
        )
        returned = []
        try:
            returned = [row for job in launcher.launch(jobs, first) for row in job.return_value]
        except Exception as error:  # Launchers give up on all jobs when one of them dies.
            log.warning("A job ended without a result: %s", str(error).strip().partition("\n")[0])
            return error
        finally:
            self.collect(cells, returned)
        return None

    def _retry_alone(self, cell: Cell) -> None:
        """Its worker died, maybe for a neighbour's fault, or is still at it under the lock."""
        with cell.store(self._since).lock(cell.kind, cell.key):
            self.collect([cell])
        if cell not in self.rows:
            self._launch([cell])
        if cell not in self.rows:
            self._give_up(cell)

    def _work(self) -> None:
        for device in {cell.options.device for cell in self.waiting}:
            require_usable(select_device(device))
        while waiting := self.waiting:
            error = self._launch(waiting)
            for cell in self.waiting:
                if self._worker().marker(cell).exists():
                    self._retry_alone(cell)
            if len(self.waiting) == len(waiting):
                raise InputError(
                    f"The launcher ran none of the cells: {error}\n"
                    f"Check the hydra.launcher settings, and the logs in {self.folder}."
                )
