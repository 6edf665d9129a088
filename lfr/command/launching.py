"""Hand each step of a plan to a job once what it needs is there, and outlive jobs that die."""

import logging
import math
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, read_write

from lfr.command.planning import plugin_folders
from lfr.command.reruns import Rerun
from lfr.command.worker import Worker
from lfr.core.errors import InputError
from lfr.experiment.cell import Cell
from lfr.experiment.plan import Plan, Step
from lfr.experiment.runner import failure, is_settled, too_long
from lfr.store import Result

log = logging.getLogger(__name__)

BASIC, JOBLIB, SLURM = "BasicLauncher", "JoblibLauncher", "SlurmLauncher"
DIED = "its worker died twice: it was out of memory or out of time"

Pack = list[Step]


@dataclass(frozen=True)
class Ending:
    job: str
    state: str  # in SLURM's words
    value: Any = None  # what the job returned
    error: str = ""  # why it returned nothing
    refusal: str = ""  # or why it would not go on, which another try cannot change

    @classmethod
    def of(cls, job: str, result: Callable[[], Any]) -> "Ending":
        try:
            return cls(job, "COMPLETED", result())
        except InputError as error:
            return cls(job, "FAILED", refusal=str(error))
        except Exception as error:
            return cls(job, "FAILED", error=str(error).strip().partition("\n")[0] or repr(error))


def packs(steps: Iterable[Step], least: int, seconds: float) -> Iterator[Pack]:
    """Cells that ask for the same resources: `least` of them, and more while they take `seconds`.

    Work that other steps wait for goes alone, and a guessed estimate is not trusted to be short.
    """
    filling: dict[object, Pack] = {}
    for step in steps:
        if step.part != "cell":
            yield [step]
            continue
        pack = filling.setdefault((step.cpu_only, step.gigabytes), [])
        if len(pack) >= least and sum(s.at_most for s in (*pack, step)) > seconds:
            yield pack.copy()
            pack.clear()
        pack.append(step)
    yield from filling.values()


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


def _command() -> str:
    """The arguments that decide the results: without paths, the task and the launcher."""
    others = ("paths.", "hydra", "task=", "rerun=", "-m", "--multirun")
    arguments = (argument.removeprefix("++") for argument in sys.argv[1:])
    return shlex.join(word for word in arguments if not word.lstrip("+").startswith(others))


class Launch:
    """One command's work. `results` has the outcome of every cell that has one.

    This class waits for Hydra's launcher to end a round of jobs. Its subclasses follow each job.
    """

    def __init__(self, context: HydraContext, config: DictConfig, cells: Sequence[Cell]) -> None:
        self._context, self._config, self._cells = context, config, cells
        self._packing, self.folder = cells[0].options.packing, sweep_folder(config)
        self._began = self.folder.stat().st_mtime  # the file server's clock, which stamps the store
        self._rerun = Rerun(cells, self._began)
        self._since = self._rerun.since
        self._worker = Worker(
            self.folder, self._since, plugin_folders(config), None, command=_command()
        )
        self._packs_written, self._least = 0, self._packing.cells_per_job
        self._todo: dict[Step, None] = {}  # a set that keeps the plan's order
        self._held: dict[str, Pack] = {}  # by job
        self._over: set[Step] = set()  # with whatever outcome
        self._deaths: Counter[Step] = Counter()
        self.results: dict[Cell, Result] = {}
        #: For each cell that was given up without an outcome, the reason.
        self.stopped: dict[Cell, str] = {}
        self.collect(cells)

    @property
    def waiting(self) -> list[Cell]:
        return [cell for cell in self._cells if cell not in self.results]

    def collect(self, cells: Iterable[Cell], returned: Sequence[Result] = ()) -> None:
        """From the store, and from the results that jobs have `returned`."""
        by_key = {result.key: result for result in returned}
        for cell in cells:
            result = by_key.get(cell.key) or cell.store(self._since).result(cell.kind, cell.key)
            if result and (cell.key in by_key or self._is_final(cell, result)):
                self.results[cell] = result

    def _is_final(self, cell: Cell, result: Result) -> bool:
        """A failure is final too if this command gave it, and not an earlier one."""
        is_ours = cell.store(self._began).is_newer(cell.kind, f"{cell.key}.json")
        return is_ours or is_settled(cell, result)

    def _record(self, cell: Cell, result: Result) -> None:
        self.results[cell] = result
        cell.store(self._since).write_result(result)

    def run(self, plan: Plan) -> None:
        OmegaConf.save(self._config, self.folder / "multirun.yaml")
        self._machine = plan.machine
        for cell, seconds in plan.too_long.items():
            self._record(cell, too_long(cell, seconds))
        self._todo = dict.fromkeys(plan.steps(apart=launcher_name(self._config) != BASIC))
        self._least = max(self._least, math.ceil(len(self._todo) / self._packing.max_jobs))
        if self._todo:
            self._work()
        if not self.stopped:
            self._rerun.finish()

    def _work(self) -> None:
        if launcher_name(self._config) == BASIC:
            whole, self._todo = list(self._todo), {}
            self._round([whole])
        while taken := self._take(sys.maxsize, self._packing.seconds_per_job):
            self._round(taken)

    def _round(self, taken: Sequence[Pack]) -> None:
        numbers = [self._write(pack) for pack in taken]
        self._held = dict(zip(map(str, numbers), taken, strict=True))
        jobs, launcher = [job_overrides(self.folder, n) for n in numbers], self._launcher()
        launched = Ending.of("", lambda: launcher.launch(jobs, numbers[0]))
        for index, (job, pack) in enumerate(list(self._held.items())):
            if launched.value:
                result = partial(getattr, launched.value[index], "return_value")  # it may raise
                self._settle(Ending.of(job, result))
                continue
            # Launchers give up on all jobs when one of them dies, though the others may go on.
            for step in pack:
                with step.cell.store(self._since).lock(step.cell.kind, step.key):
                    pass
            self._settle(replace(launched, job=job))

    def _launcher(self) -> Any:
        return Plugins.instance().instantiate_launcher(self._context, self._worker, self._config)

    def _write(self, pack: Pack) -> int:
        """Returns the pack's number."""
        self._worker.write_pack(self._packs_written, pack)
        self._packs_written += 1
        return self._packs_written - 1

    def _take(
        self, most: int, seconds: float, fits: Callable[[Step], bool] = lambda step: True
    ) -> list[Pack]:
        """The next packs of steps that need nothing more."""
        ready = (step for step in self._todo if self._over.issuperset(step.needs) and fits(step))
        # A step whose worker has died goes alone: the fault may have been a neighbour's.
        again = [[step] for step in self._deaths if step in self._todo and fits(step)]
        fresh = packs((step for step in ready if step not in self._deaths), self._least, seconds)
        taken = list(islice(chain(again, fresh), max(0, most)))
        for step in chain(*taken):
            del self._todo[step]
        return taken

    def _is_requeue(self, ending: Ending, step: Step) -> bool:
        """Whether a step that was cut off should go on, with nothing held against it."""
        return False

    def _unfinished(self, pack: Pack, ending: Ending) -> Pack:
        self.collect([step.cell for step in pack if step.part == "cell"], ending.value or ())
        completed = ending.state == "COMPLETED" and not ending.error
        left = [
            s for s in pack if (s.cell not in self.results if s.part == "cell" else not completed)
        ]
        self._over |= {*pack} - {*left}
        return left

    def _settle(self, ending: Ending) -> None:
        """Take in what a job has done, and put back what is worth another try."""
        pack, marker = self._held.pop(ending.job), self._worker.marker
        left = self._unfinished(pack, ending)
        if pack[0].part != "cell" and ending.value:
            self._fail(pack[0], ending.value[0].reason)
        started = [step for step in left if marker(step.key).exists()]
        requeued = any(self._is_requeue(ending, step) for step in started)
        for step in started:
            marker(step.key).unlink()
        error = ending.error or f"it ended as {ending.state} and left cells without a row"
        if ending.state == "CANCELLED" or ending.refusal:
            self._stop(left, ending.refusal or "their job was cancelled")
        elif left and not requeued:
            log.warning("Job %s died: %s", ending.job, error)
            self._deaths.update(started or left[:1])
            if not started and self._deaths[left[0]] > 1:
                self._stop(left, f"their job died before it began: {error}")
            for step in started:
                if self._deaths[step] > 1:
                    self._fail(step, DIED)
        self._todo |= dict.fromkeys(step for step in left if step not in self._over)

    def _abandon(self, steps: Sequence[Step]) -> list[Cell]:
        """Drop these steps, and all that need their results. Returns the cells among them."""
        dropped = dict.fromkeys(steps)
        for step in list(self._todo):  # each comes after what it needs
            if not dropped.keys().isdisjoint(step.needs):
                dropped[step] = self._todo.pop(step)
        self._over.update(dropped)
        return [step.cell for step in dropped if step.part == "cell"]

    def _fail(self, step: Step, reason: str) -> None:
        if step.part != "cell":
            reason = f"its {step.part} failed: {reason}"
        for cell in self._abandon([step]):
            self._record(cell, failure(cell, reason))

    def _stop(self, steps: Sequence[Step], reason: str) -> None:
        if steps and reason not in self.stopped.values():
            log.warning("Some cells stay unfinished: %s", reason)
        self.stopped |= dict.fromkeys(self._abandon(steps), reason)
