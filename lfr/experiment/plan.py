"""The unfinished cells of a sweep, priced, and as steps in the order in which they should run."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import median
from typing import Any

import numpy as np

from lfr import attacks
from lfr.core.settings import is_built_in, path_of
from lfr.defenses import NoDefense
from lfr.experiment.bill import Bill, Search, Spectrum, Tuned, bill_of
from lfr.experiment.cell import STALE, Cell
from lfr.experiment.cost import NOTHING
from lfr.experiment.poisoning import member_cell, stored_flips
from lfr.experiment.speed import SERIAL, Machine, Work
from lfr.robustness.targets import tuning_flips
from lfr.runtime.resources import HOST_SHARE
from lfr.spectrum.source import spectrum_spec
from lfr.store import Result, key_of

#: Finished rows that share these with a cell correct its price. The first that any row has counts.
LIKENESS = {
    "training": (
        ("dataset", "backbone", "attack", "defense"),
        ("dataset", "backbone", "defense"),
        ("backbone", "defense"),
        ("defense",),
    ),
    "attack": (("dataset", "attack"), ("attack",)),
}
#: Seconds that are added to a time and its price before they are compared, so that the loading of
#: a library in a tiny cell does not multiply the price of a large one.
SLACK = 2.0
#: Below so many seconds, a job for a spectrum would take longer to start than to compute it.
WORTH_A_JOB = 0.5
INSTANT = (attacks.NoAttack, attacks.RandomFlips, attacks.DICE, attacks.Precomputed)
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
    details: dict[str, Any] = field(default_factory=dict)  # for the worker
    gigabytes: int = LEAST_GIGABYTES  # of the host's memory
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
                ratio = (seconds + SLACK) / (machine.seconds(np.array(work[part])) + SLACK)
                for like in self._classes(part, row.names | {"measure": row.measure}):
                    ratios[like].append(ratio)
        self._ratios = {like: median(found) for like, found in ratios.items()}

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


@dataclass(frozen=True, eq=False)
class _Shared:
    """An attack, a spectrum or the trials of a search, that the store lacks."""

    step: Step
    work: Work
    memory: float
    needs: Sequence["_Shared"]
    trivial: bool  # it gets no job of its own


@dataclass(frozen=True)
class Price:
    """Estimated seconds. Shared work is charged to the first cell that needs it."""

    attack: float
    spectrum: float
    training: float

    @property
    def total(self) -> float:
        return self.attack + self.spectrum + self.training


class Plan:
    def __init__(self, cells: Sequence[Cell], machine: Machine) -> None:
        self.machine = machine
        stores = {cell.options.paths.out: cell.store(0.0) for cell in cells}.values()
        rows = (row for store in stores for row in store.results())
        self._corrections = _Corrections(rows, machine)
        self._known: dict[object, Any] = {}
        self._bills = {cell: self._bill(cell) for cell in cells}
        # Shared work is done in the name of the first cell that asks for it, so the smallest asks.
        smallest = sorted(cells, key=lambda c: (not self._bills[c].fits, self._bills[c].memory))
        self._due = {cell: self._shared(cell) for cell in smallest}
        alone = {cell: self._price(cell, self._due[cell]) for cell in cells}
        #: The cells above `max_hours`, with their seconds.
        self.too_long = {
            cell: price.total
            for cell, price in alone.items()
            if price.total > 3600 * (cell.options.max_hours or math.inf)
        }
        #: The cheapest first.
        self.prices: dict[Cell, Price] = {}
        paid: set[_Shared] = set()
        loading = machine.seconds(LOADING)
        for cell in sorted(cells, key=lambda cell: alone[cell].total):
            if cell in self.too_long:
                self.prices[cell] = alone[cell]
                continue
            price = self._price(cell, {*self._due[cell]} - paid)
            self.prices[cell], loading = replace(price, training=price.training + loading), 0
            paid.update(self._due[cell])

    def _bill(self, cell: Cell) -> Bill:
        """Cells that differ only in their seeds have one bill."""
        methods = repr((cell.problem, cell.backbone, cell.attack, cell.defense, cell.tuning))
        kind = (cell.graph.digest, len(cell.split.train), cell.options.measure, methods)
        if kind not in self._known:
            self._known[kind] = bill_of(cell, self.machine)
        return self._known[kind]

    def _price(self, cell: Cell, shared: Iterable[_Shared]) -> Price:
        seconds: dict[str, float] = defaultdict(float)
        for one in shared:
            seconds[one.step.part] += one.step.seconds
        training = self._corrections.seconds("training", cell, self._bills[cell].training)
        return Price(seconds["attack"], seconds["spectrum"], seconds["trials"] + training)

    def _is_stored(self, cell: Cell, kind: str, key: str) -> bool:
        return kind not in STALE.get(cell.options.rerun, ()) and cell.store(0.0).holds(kind, key)

    def _attack(self, cell: Cell, search: Search, spectra: Sequence[_Shared]) -> _Shared | None:
        """`spectra` are those of the cell's defense on the clean graph."""
        own = member_cell(cell, search.member) if search.member else cell
        key = key_of(own.attack_identity)
        if (place := (cell.options.paths.out, key)) not in self._known:
            cpu_only = isinstance(own.attack, attacks.Nettack | attacks.MettackExact)
            seconds = self._corrections.seconds("attack", cell, search.work)
            details = {"member": search.member.name} if search.member else {}
            step = Step(cell, key, "attack", seconds, cpu_only, details=details)
            needs = spectra if own.victim is cell.defense else ()
            shared = _Shared(step, search.work, search.memory, needs, type(own.attack) in INSTANT)
            self._known[place] = None if self._is_stored(cell, "attacks", key) else shared
        return self._known[place]

    def _spectrum(self, cell: Cell, spectrum: Spectrum, needs: Sequence[_Shared]) -> _Shared | None:
        """It `needs` the attack of a poisoned graph that does not exist yet."""
        source = key_of(cell.attack_identity) if spectrum.poisoned else cell.graph.digest
        key = key_of({"of": source, **asdict(spectrum)})
        if (place := (cell.options.paths.out, key)) not in self._known:
            bill, cpu_only = self._bills[cell], spectrum.kind == "dominant"
            seconds = self.machine.seconds(work := bill.spectra[spectrum])
            step = Step(cell, key, "spectrum", seconds, cpu_only, details=asdict(spectrum))
            shared = _Shared(step, work, bill.memory, needs, seconds < WORTH_A_JOB)
            self._known[place] = None if not needs and self._has(cell, spectrum) else shared
        return self._known[place]

    def _has(self, cell: Cell, spectrum: Spectrum) -> bool:
        graph = cell.graph
        if spectrum.poisoned:
            if not (attacked := stored_flips(cell)):
                return False
            graph = attacked.flips[0].apply(graph)
        spec = spectrum_spec(graph, spectrum.kind, spectrum.size)
        return self._is_stored(cell, "spectra", key_of(spec))

    def _trials(self, cell: Cell, tuned: Tuned) -> _Shared | None:
        """They run inside the first cell or attack that needs them."""
        graph = cell.graph.digest
        if tuned.poisoned:
            own = member_cell(cell, tuned.member) if tuned.member else cell
            graph = key_of(own.attack_identity)  # it stands for a graph that does not exist yet
            if attacked := stored_flips(own):
                flips = attacked.flips[0]
                if attacked.targets:
                    flips = tuning_flips(attacked.by_target, cell.tuning)
                graph = flips.apply(cell.graph).digest
        key = key_of(cell.search_identity(cell.defense if tuned.defended else NoDefense(), graph))
        if (place := (cell.options.paths.out, key)) not in self._known:
            bill = self._bills[cell]
            seconds = self._corrections.seconds("training", cell, work := bill.trials[tuned])
            shared = _Shared(Step(cell, key, "trials", seconds), work, bill.memory, (), True)
            self._known[place] = None if self._is_stored(cell, "attacks", key) else shared
        return self._known[place]

    def _shared(self, cell: Cell) -> list[_Shared]:
        """Each after those that it needs."""
        bill = self._bills[cell]
        clean = [self._spectrum(cell, s, ()) for s in bill.spectra if not s.poisoned]
        searches = [self._attack(cell, s, [*filter(None, clean)]) for s in bill.searches]
        due = [*filter(None, searches)]
        poisoned = [self._spectrum(cell, s, due) for s in bill.spectra if s.poisoned]
        trials = dict.fromkeys(self._trials(cell, tuned) for tuned in bill.trials)
        return [*filter(None, clean), *due, *filter(None, poisoned), *filter(None, trials)]

    def _placed(self, step: Step, memory: float, needs: Iterable[Step]) -> Step:
        """With memory in one of a few sizes, so that jobs can share an array."""
        cpu_only = step.cpu_only or step.cell.options.device == "cpu"
        on_gpu = self.machine.device == "cuda" and not cpu_only
        total = (IDLE_BYTES[on_gpu] + (HOST_SHARE * memory if on_gpu else memory)) / 2**30
        gigabytes = LEAST_GIGABYTES * 2 ** max(0, math.ceil(math.log2(total / LEAST_GIGABYTES)))
        return replace(step, cpu_only=cpu_only, gigabytes=gigabytes, needs=tuple(needs))

    def _own_step(self, cell: Cell, inside: Sequence[_Shared], needs: Iterable[Step]) -> Step:
        """`inside` is the shared work that this cell will be the one to do."""
        bill = self._bills[cell]
        # A row times its attack by itself, but not the members of a suite.
        timed = [one for one in inside if one.step.key == key_of(cell.attack_identity)]
        work = {
            "machine": self.machine.name,
            "training": sum((s.work for s in inside if s not in timed), bill.training).tolist(),
            "attack": sum((s.work for s in bill.searches if not s.member), NOTHING).tolist(),
            "attacked": bool(timed),
        }
        cpu_only = cell.options.measure in ("statistics", "spectrum_shift")
        cpu_only &= all(one.step.cpu_only for one in inside)
        paths = (path_of(type(method)) for method in (cell.backbone, cell.attack, cell.defense))
        guessed = not (all(map(is_built_in, paths)) or self._corrections.knows(cell))
        seconds = self._price(cell, inside).total
        step = Step(cell, cell.key, "cell", seconds, cpu_only, guessed, {"work": work})
        return self._placed(step, max([bill.memory, *(one.memory for one in inside)]), needs)

    def steps(self, *, apart: bool) -> list[Step]:
        """Each after those that it needs. With `apart`, shared work is in steps of its own."""
        cells = [cell for cell in self.prices if cell not in self.too_long]
        due = {cell: self._due[cell] if self._bills[cell].fits else [] for cell in cells}
        users = Counter(shared for cell in cells for shared in due[cell])
        jobs: dict[_Shared, Step] = {}
        steps, paid = [], set[_Shared]()
        for cell in cells:
            inside = []
            for shared in (shared for shared in due[cell] if shared not in paid):
                frees_a_gpu = shared.step.cpu_only and self.machine.device == "cuda"
                if apart and not shared.trivial and (users[shared] > 1 or frees_a_gpu):
                    needs = (jobs[need] for need in shared.needs if need in jobs)
                    jobs[shared] = self._placed(shared.step, shared.memory, needs)
                    steps.append(jobs[shared])
                else:
                    inside.append(shared)
            paid.update(due[cell])
            steps.append(self._own_step(cell, inside, (jobs[s] for s in due[cell] if s in jobs)))
        return steps
