"""The unfinished cells of a sweep, with their estimates, as steps in the order of running."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from lfr.core.settings import is_built_in, path_of
from lfr.core.work import NOTHING, SERIAL, Work
from lfr.defenses.memory import affordable
from lfr.defenses.tuning import candidates
from lfr.experiment.cell import Cell
from lfr.experiment.estimates import model_memory, own_work, stack_host_memory
from lfr.experiment.needs import Need, needs_of
from lfr.experiment.speed import Machine
from lfr.runtime.resources import HOST_SHARE
from lfr.store import Result, key_of

#: Finished rows that share these with a cell correct its estimate. The first with a row counts.
LIKENESS = {
    "training": (
        ("dataset", "backbone", "attack", "defense"),
        ("dataset", "backbone", "defense"),
        ("backbone", "defense"),
        ("defense",),
    ),
    "attack": (("dataset", "attack"), ("attack",)),
}
#: Seconds that are added to a time and its estimate before they are compared, so that the loading
#: of a library in a tiny cell does not multiply the estimate of a large one.
SLACK = 2.0
#: Below so many seconds, a job for shared work would take longer to start than to do it.
WORTH_A_JOB = 0.5
#: What Python and torch hold before a cell begins, without a GPU and with one.
IDLE_BYTES = {False: 1.5 * 2**30, True: 3 * 2**30}
LEAST_GIGABYTES = 3
#: The first cell of a process loads the compiled kernels.
LOADING = 0.5 * SERIAL


@dataclass(frozen=True, eq=False)
class Step:
    """A cell, or an attack or a spectrum that is computed for `cell` and others."""

    cell: Cell
    key: str
    part: str  # cell, attack, spectrum or trials
    seconds: float
    cpu_only: bool = False
    guessed: bool = False  # a plug-in decides its time, and no row has shown that yet
    work: dict[str, Any] = field(default_factory=dict)  # for a cell's result to record
    gigabytes: int = LEAST_GIGABYTES  # of the host's memory
    memory: float = 0.0  # bytes on the machine's device
    needs: tuple["Step", ...] = ()

    @property
    def at_most(self) -> float:
        return math.inf if self.guessed else self.seconds


class _Corrections:
    """How much longer than their formulas the rows of this machine took."""

    def __init__(self, rows: Iterable[Result], machine: Machine) -> None:
        self._machine = machine
        ratios = defaultdict(list)
        for row in rows:
            work = row.work
            if row.status != "ok" or work.get("machine") != machine.name:
                continue
            attack = row.timings.get("attack", 0)
            times = {"training": max(0, row.seconds - (attack if work["attacked"] else 0))}
            if any(work["attack"]) and row.timings:
                times["attack"] = attack
            for part, seconds in times.items():
                ratio = (seconds + SLACK) / (machine.seconds(work[part]) + SLACK)
                for like in self._classes(part, row.names | {"measure": row.measure}):
                    ratios[like].append(ratio)
        self._ratios = {like: median(values) for like, values in ratios.items()}

    @staticmethod
    def _classes(part: str, names: dict[str, str]) -> list[tuple[object, ...]]:
        return [(keys, *map(names.get, ("measure", "problem", *keys))) for keys in LIKENESS[part]]

    def knows(self, cell: Cell) -> bool:
        names = cell.header.names | {"measure": cell.options.measure}
        return self._classes("training", names)[0] in self._ratios

    def seconds(self, part: str, cell: Cell, work: Work) -> float:
        classes = self._classes(part, cell.header.names | {"measure": cell.options.measure})
        ratio = next((self._ratios[like] for like in classes if like in self._ratios), 1.0)
        plain = self._machine.seconds(work)
        return max((plain + SLACK) * ratio - SLACK, plain * ratio / 4) if plain else 0.0


@dataclass(frozen=True)
class Estimate:
    """A cell's seconds. Shared work is counted for the first cell that needs it."""

    attack: float
    spectrum: float
    training: float

    @property
    def total(self) -> float:
        return self.attack + self.spectrum + self.training


def _as_it_will_run(cell: Cell, machine: Machine) -> Cell | None:
    """The cell with the candidates that fit the machine, or None if it will be skipped at once."""
    defense = cell.defense
    if cell.refusal or (cell.attack.evasion and defense.traits.limits.no_transfer):
        return None
    count = len(affordable(defense, cell.graph, cell.targeted, machine.memory, machine.device))
    if count == len(candidates(defense)):
        return cell
    fewer = defense.model_copy(update={"first_candidates": count})
    return replace(cell, defense=fewer) if count else None


class Plan:
    """The estimates for some cells on one machine.

    Attributes:
        estimates: For each cell, the shortest first.
        too_long: The cells above `max_hours`, with their seconds.
        running: The others, in order.
    """

    def __init__(self, cells: Sequence[Cell], machine: Machine) -> None:
        self.machine = machine
        stores = {cell.options.paths.out: cell.store(0.0) for cell in cells}.values()
        rows = (row for store in stores for row in store.results())
        self._corrections = _Corrections(rows, machine)
        self._work: dict[Cell | Need, Work] = defaultdict(NOTHING.copy)
        self._memory: dict[Cell, float] = defaultdict(float)
        self._needs: dict[Cell, list[Need]] = defaultdict(list)
        self._missing: dict[Need, Need] = {}  # each as the first cell that asked for it has it
        self._gather(cells)
        alone = {cell: self._estimate(cell, self._due(cell)) for cell in cells}
        self.too_long = {
            cell: estimate.total
            for cell, estimate in alone.items()
            if estimate.total > 3600 * (cell.options.max_hours or math.inf)
        }
        self.estimates = dict(sorted(alone.items(), key=lambda item: item[1].total))
        self.running = [cell for cell in self.estimates if cell not in self.too_long]
        counted: set[Need] = set()
        for place, cell in enumerate(self.running):
            estimate = self._estimate(cell, set(self._due(cell)) - counted)
            loading = 0 if place else machine.seconds(LOADING)
            self.estimates[cell] = replace(estimate, training=estimate.training + loading)
            counted.update(self._due(cell))

    def _gather(self, cells: Sequence[Cell]) -> None:
        """Shared work is done in the name of the first cell that asks, so the smallest asks."""
        fitted = {cell: run for cell in cells if (run := _as_it_will_run(cell, self.machine))}
        self._memory |= {cell: model_memory(run) for cell, run in fitted.items()}
        for cell in sorted(fitted, key=self._memory.__getitem__):
            self._work[cell] = own_work(fitted[cell], self.machine)
            self._needs[cell] = list(dict.fromkeys(needs_of(fitted[cell])))
            for need in self._needs[cell]:
                if need not in self._work:
                    self._work[need] = need.estimate_time()
                    if not need.is_stored():
                        self._missing[need] = need

    def _due(self, cell: Cell) -> list[Need]:
        return [self._missing[need] for need in self._needs[cell] if need in self._missing]

    def _seconds(self, need: Need) -> float:
        if need.part == "spectrum":
            return self.machine.seconds(self._work[need])
        part = "attack" if need.part == "attack" else "training"
        return self._corrections.seconds(part, need.cell, self._work[need])

    def _estimate(self, cell: Cell, needs: Iterable[Need]) -> Estimate:
        seconds: dict[str, float] = defaultdict(float)
        for need in needs:
            seconds[need.part] += self._seconds(need)
        training = self._corrections.seconds("training", cell, self._work[cell])
        return Estimate(seconds["attack"], seconds["spectrum"], seconds["trials"] + training)

    def total(self, cells: Collection[Cell]) -> float:
        """The seconds of these cells together, with shared work counted once."""
        needs = {need for cell in cells for need in self._due(cell)}
        trainings = sum(self._estimate(cell, ()).total for cell in cells)
        return trainings + sum(map(self._seconds, needs))

    def _placed(self, step: Step, memory: float, needs: Iterable[Step]) -> Step:
        """With memory in one of a few sizes, so that jobs can share an array."""
        cpu_only = step.cpu_only or step.cell.options.device == "cpu"
        on_gpu = self.machine.device == "cuda" and not cpu_only
        on_host = max(HOST_SHARE * memory, stack_host_memory(step.cell)) if on_gpu else memory
        total = (IDLE_BYTES[on_gpu] + on_host) / 2**30
        gigabytes = LEAST_GIGABYTES * 2 ** max(0, math.ceil(math.log2(total / LEAST_GIGABYTES)))
        on_device = memory if on_gpu or self.machine.device == "cpu" else 0
        return replace(
            step, cpu_only=cpu_only, gigabytes=gigabytes, memory=on_device, needs=tuple(needs)
        )

    def _own_step(self, cell: Cell, inside: Sequence[Need], needs: Iterable[Step]) -> Step:
        """`inside` is the shared work that this cell will be the one to do."""
        # A row times its attack by itself, but not the members of a suite.
        attack_key = key_of(cell.attack_identity)
        attacks = [need for need in self._needs[cell] if need.key == attack_key]
        others = [need for need in inside if need not in attacks]
        work = {
            "machine": self.machine.name,
            "training": sum(map(self._work.__getitem__, others), self._work[cell]).tolist(),
            "attack": sum(map(self._work.__getitem__, attacks), NOTHING).tolist(),
            "attacked": len(others) < len(inside),
        }
        cpu_only = cell.options.measure in ("statistics", "spectrum_shift")
        cpu_only &= all(need.cpu_only for need in inside)
        paths = (path_of(type(method)) for method in (cell.backbone, cell.attack, cell.defense))
        guessed = not (all(map(is_built_in, paths)) or self._corrections.knows(cell))
        seconds = self._estimate(cell, inside).total
        step = Step(cell, cell.key, "cell", seconds, cpu_only, guessed, work)
        memory = max([self._memory[cell], *(need.memory() for need in inside)])
        return self._placed(step, memory, needs)

    def _is_worth_a_job(self, need: Need, users: int) -> bool:
        frees_a_gpu = need.cpu_only and self.machine.device == "cuda"
        is_long = self._seconds(need) >= WORTH_A_JOB
        # A plug-in may have inherited its estimate, so that is not trusted to be short.
        is_guessed = need.part == "attack" and not is_built_in(path_of(type(need.cell.attack)))
        return need.stands_alone and (is_long or is_guessed) and (users > 1 or frees_a_gpu)

    def steps(self, *, apart: bool) -> list[Step]:
        """List each after those that it needs. With `apart`, shared work is in steps of its own."""
        due = {cell: self._due(cell) for cell in self.running}
        users = Counter(need for needs in due.values() for need in needs)
        jobs: dict[Need, Step] = {}
        placed: set[Need] = set()
        steps = []
        for cell, needs in due.items():
            inside = []
            for need in (need for need in needs if need not in placed):
                if apart and self._is_worth_a_job(need, users[need]):
                    step = Step(need.cell, need.key, need.part, self._seconds(need), need.cpu_only)
                    earlier = (jobs[other] for other in need.after if other in jobs)
                    jobs[need] = self._placed(step, need.memory(), earlier)
                    steps.append(jobs[need])
                else:
                    inside.append(need)
            placed.update(needs)
            steps.append(self._own_step(cell, inside, (jobs[n] for n in needs if n in jobs)))
        return steps
