"""Hand unfinished cells to Hydra's launcher, in packs, and outlive workers that die."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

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
from lfr.experiment.store import Row
from lfr.runtime.resources import select_device

log = logging.getLogger(__name__)

DIED = "its worker died twice: it was out of memory, out of time, or cancelled"


def packs(cells: Sequence[Cell], packing: Packing) -> list[Sequence[Cell]]:
    """Neighbours stay together, as they tend to share an attack."""
    size = max(packing.cells_per_job, -(-len(cells) // packing.max_jobs))
    return [cells[start : start + size] for start in range(0, len(cells), size)]


class Launch:
    """One command's work. `rows` has the outcome of every cell that has one."""

    def __init__(self, context: HydraContext, config: DictConfig, cells: Sequence[Cell]) -> None:
        self._context, self._config, self._cells = context, config, cells
        self._launcher = str(config.hydra.launcher._target_).rpartition(".")[2]
        base = Path(config.hydra.sweep.dir).expanduser().absolute()
        base.parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{base.name}-", dir=base.parent))
        self._since = self.folder.stat().st_mtime  # the file server's clock, which stamps the store
        self._packs_written = 0
        self.rows: dict[Cell, Row] = {}
        self.collect()

    @property
    def waiting(self) -> list[Cell]:
        return [cell for cell in self._cells if cell not in self.rows]

    def collect(self) -> None:
        for cell in self.waiting:
            store = cell.store(self._since)
            row = store.row(cell.kind, cell.key)
            if row and (is_settled(cell, row) or store.is_newer(cell.kind, f"{cell.key}.json")):
                self.rows[cell] = row

    def _worker(self, jobs: int) -> Worker:
        shared = None
        if self._launcher == "JoblibLauncher":
            workers = min(jobs, joblib.effective_n_jobs(self._config.hydra.launcher.n_jobs))
            shared = max(1, DEFAULT_THREADS // workers)
        return Worker(self.folder, self._since, plugin_folders(self._config), shared)

    def _launch(self, cells: Sequence[Cell]) -> Exception | None:
        parts = (
            [cells] if self._launcher == "BasicLauncher" else packs(cells, cells[0].options.packing)
        )
        worker, first = self._worker(len(parts)), self._packs_written
        self._packs_written += len(parts)
        folder = QuotedString(str(self.folder), Quote.single).with_quotes()
        jobs = []
        for number, part in enumerate(parts, first):
            worker.write_pack(number, part)
            jobs.append([f"+pack={number}", f"hydra.sweep.dir={folder}"])
        launcher = Plugins.instance().instantiate_launcher(self._context, worker, self._config)
        try:
            failed = {
                row["key"]: row for job in launcher.launch(jobs, first) for row in job.return_value
            }
            self.rows |= {cell: failed[cell.key] for cell in cells if cell.key in failed}
        except Exception as error:  # Launchers give up on all jobs when one of them dies.
            log.warning("A job ended without a result: %s", str(error).strip().partition("\n")[0])
            return error
        finally:
            self.collect()
        return None

    def _retry_alone(self, cell: Cell) -> None:
        """Its worker died, maybe for a neighbour's fault, or is still at it under the lock."""
        store = cell.store(self._since)
        with store.lock(cell.kind, cell.key):
            self.collect()
        if cell not in self.rows:
            self._launch([cell])
        if cell not in self.rows:
            self.rows[cell] = failure(cell, DIED)
            store.write_row(cell.kind, self.rows[cell])

    def run(self) -> None:
        if self._launcher != "SlurmLauncher":
            for device in {cell.options.device for cell in self.waiting} - {"auto"}:
                select_device(device)
        elif self.waiting and not shutil.which("sbatch"):
            raise InputError(
                "hydra/launcher=slurm needs SLURM's sbatch on PATH. Run this on a login node, "
                "or use hydra/launcher=joblib."
            )
        with read_write(self._config.hydra):
            self._config.hydra.sweep.dir = str(self.folder)
        OmegaConf.save(self._config, self.folder / "multirun.yaml")
        while waiting := self.waiting:
            error = self._launch(waiting)
            for cell in self.waiting:
                if self._worker(1).marker(cell).exists():
                    self._retry_alone(cell)
            if len(self.waiting) == len(waiting):
                raise InputError(
                    f"The launcher ran none of the cells: {error}\n"
                    f"Check the hydra.launcher settings, and the logs in {self.folder}."
                )
