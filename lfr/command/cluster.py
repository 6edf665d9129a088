"""A sweep on SLURM: which job holds which steps, and what each job asks for."""

import functools
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from lfr.command import slurm
from lfr.command.launching import Ending, Launch, Pack, job_overrides
from lfr.core.errors import InputError
from lfr.experiment.plan import Step
from lfr.runtime.files import write_text
from lfr.store import FORMAT, Store, key_of

log = logging.getLogger(__name__)


class ClusterLaunch(Launch):
    """A step is in at most one live job, also when the command is stopped and repeated."""

    def _work(self) -> None:
        slurm.require_slurm()
        self._queue, self._store = slurm.Queue(), Store(self._cells[0].options.paths.out)
        self._settings = slurm.settings_of(self._config)
        self._largest = slurm.largest_node(self._settings)
        self._read: set[Path] = set()
        self._timeouts: Counter[Step] = Counter()
        self._fill()
        for endings in self._queue.endings():
            for ending in endings:
                self._settle(ending)
            self._fill()

    def _fill(self) -> None:
        """Submit what is ready. The limit on jobs is kept here, as it spans many arrays."""
        most = min(self._settings["array_parallelism"], self._packing.max_jobs)
        with self._store.lock("queue", "all"):
            self._adopt()
            arrays = defaultdict(list)
            for pack in self._take(most - len(self._held), self._packing.seconds_per_job):
                arrays[pack[0].cpu_only, pack[0].gigabytes].append(pack)
            for array in arrays.values():
                self._submit(array)

    def _adopt(self) -> None:
        """Wait for the live jobs of another command, rather than queue their steps again."""
        paths = sorted({*(self._store.root / "queued").glob("*.json")} - self._read)
        if not paths:
            return
        self._read.update(paths)
        before, states = len(self._held), functools.cache(slurm.states)
        waiting = {step.key: step for step in self._todo}
        for path in paths:
            record = json.loads(path.read_bytes())
            jobs, clusters = record["jobs"], record.get("clusters", "")
            if (now := states(clusters)) is None:
                self._read.remove(path)
                continue
            alive = [job for job in jobs if now.get(job, "COMPLETED") not in slurm.ENDED]
            for job in alive:
                if pack := [s for key in jobs[job] if (s := waiting.get(key)) in self._todo and s]:
                    self._held[job] = pack
                    self._queue.adopt(job, clusters)
                    for step in pack:
                        del self._todo[step]
            if not alive:
                path.unlink()
        cells = [step for step in self._todo if step.part == "cell"]
        self.collect(step.cell for step in cells)  # the jobs that have ended may have done some
        for step in cells:
            if step.cell in self.results:
                del self._todo[step]
                self._over.add(step)
        if adopted := len(self._held) - before:
            log.info("Waiting for %d job(s) that another command submitted", adopted)

    def _submit(self, array: Sequence[Pack]) -> None:
        jobs = {n: job_overrides(self.folder, n) for n in map(self._write, array)}
        first, launcher = array[0][0], self._launcher()
        settings = slurm.with_memory(self._settings, min(first.gigabytes, self._largest))
        if first.cpu_only and slurm.asks_for_gpu(settings):
            plain = slurm.without_gpu(self._settings, self._packing.cpu_partition)
            plain = slurm.with_memory(plain, min(first.gigabytes, self._largest))
            try:
                submitted = self._queue.submit(launcher, plain, jobs)
            except InputError:
                log.warning("SLURM refused a job without a GPU. Name a packing.cpu_partition.")
                submitted = self._queue.submit(launcher, settings, jobs)
        else:
            submitted = self._queue.submit(launcher, settings, jobs)
        held = dict(zip(submitted, array, strict=True))
        self._held |= held
        keys = {job: [step.key for step in pack] for job, pack in held.items()}
        record = {"format": FORMAT, "jobs": keys, "clusters": slurm.clusters_of(settings)}
        path = self._store.root / "queued" / f"{min(held)}.json"
        write_text(path, json.dumps(record))
        self._read.add(path)

    def _is_requeue(self, ending: Ending, step: Step) -> bool:
        """One long call, such as `eigh`, can keep a job from hearing that its time is nearly up."""
        if ending.state != "TIMEOUT" or self._timeouts[step] >= self._settings["max_num_timeout"]:
            return False
        began = self._worker.marker(step.key).stat().st_mtime
        progress = step.cell.store(self._since).root / "progress"
        keys = (step.key, key_of(step.cell.attack_identity))
        saved = (path for key in keys for path in (progress / key).glob("*.pt"))
        if not any(path.stat().st_mtime >= began for path in saved):
            return False
        log.info("Job %s ran out of time, and goes on from its saved progress", ending.job)
        self._timeouts[step] += 1
        return True
