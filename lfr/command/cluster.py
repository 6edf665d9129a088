"""A sweep on SLURM: which job holds which cells, and what follows when one ends."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lfr.command import slurm
from lfr.command.launching import Launch, packs
from lfr.experiment.cell import Cell
from lfr.runtime.files import write_text
from lfr.store import FORMAT, Store
from lfr.store.files import names

log = logging.getLogger(__name__)


class ClusterLaunch(Launch):
    """A cell is in at most one live job, also when the command is stopped and repeated."""

    def _work(self) -> None:
        slurm.require_slurm()
        self._queue, self._store = slurm.Queue(), Store(self.waiting[0].options.paths.out)
        self._held: dict[str, Sequence[Cell]] = {}
        self._deaths: Counter[Cell] = Counter()
        with self._store.lock("queue", "all"):
            self._adopt()
            self.collect()
            held = {cell for cells in self._held.values() for cell in cells}
            self._submit([cell for cell in self.waiting if cell not in held])
        for endings in self._queue.endings():
            again = [cell for ending in endings for cell in self._settle(ending)]
            with self._store.lock("queue", "all"):
                self._submit(again)

    @property
    def _records(self) -> Path:
        return self._store.root / "queued"

    def _adopt(self) -> None:
        """Wait for the live jobs of an earlier command, rather than queue their cells again."""
        if (states := slurm.states()) is None:
            return
        waiting = {name: cell for cell in self.waiting for name in names(cell.key)}
        for path in sorted(self._records.glob("*.json")):
            jobs = json.loads(path.read_bytes())["jobs"]
            alive = [job for job in jobs if states.get(job, "COMPLETED") not in slurm.ENDED]
            for job in alive:
                if cells := [waiting.pop(key) for key in jobs[job] if key in waiting]:
                    self._held[job] = cells
                    self._queue.adopt(job)
            if not alive:
                path.unlink()
        if self._held:
            log.info("Waiting for %d job(s) that an earlier command submitted", len(self._held))

    def _submit(self, cells: Sequence[Cell]) -> None:
        """A cell whose worker has died goes alone: the fault may have been a neighbour's."""
        others = [cell for cell in cells if not self._deaths[cell]]
        parts: list[Sequence[Cell]] = [[cell] for cell in cells if self._deaths[cell]]
        parts += packs(others, others[0].options.packing) if others else []
        if parts:
            held = dict(zip(self._queue.submit(*self._prepared(parts)), parts, strict=True))
            self._held |= held
            keys = {job: [cell.key for cell in part] for job, part in held.items()}
            record = json.dumps({"format": FORMAT, "jobs": keys})
            write_text(self._records / f"{min(held)}.json", record)

    def _settle(self, ending: slurm.Ending) -> list[Cell]:
        """Take in what a job has done. Returns the cells to submit again."""
        cells, marker = self._held.pop(ending.job), self._worker().marker
        self.collect(cells, ending.value or ())
        left = [cell for cell in cells if cell not in self.rows]
        started = [cell for cell in left if marker(cell).exists()]
        for cell in started:
            marker(cell).unlink()
        if ending.state == "CANCELLED" or ending.refusal:
            return self._stop(left, ending.refusal or "their job was cancelled")
        if left:
            error = ending.error or f"it ended as {ending.state} and left cells without a row"
            log.warning("Job %s died: %s", ending.job, error)
            self._deaths.update(started or left[:1])
            if not started and self._deaths[left[0]] > 1:
                return self._stop(left, f"their job died before it began: {error}")
        for cell in started:
            if self._deaths[cell] > 1:
                self._give_up(cell)
        return [cell for cell in left if cell not in self.rows]

    def _stop(self, cells: Sequence[Cell], reason: str) -> list[Cell]:
        if cells and reason not in self.stopped.values():
            log.warning("Some cells stay unfinished: %s", reason)
        self.stopped |= dict.fromkeys(cells, reason)
        return []
