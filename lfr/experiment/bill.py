"""What one cell needs: its own work, the results that it can share with others, and memory."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from lfr.attacks import Attack, AttackContext, NoAttack
from lfr.defenses import LFR, SVD, Defense, NoDefense, ProGNN
from lfr.defenses.lfr import stored_count
from lfr.defenses.memory import affordable
from lfr.defenses.search import Search as Trials
from lfr.defenses.svd import stored_rank
from lfr.defenses.tuning import candidates
from lfr.experiment import cost
from lfr.experiment.cell import Cell
from lfr.experiment.cost import NOTHING, NS, Size
from lfr.experiment.poisoning import member_cell
from lfr.experiment.speed import SERIAL, Machine, Work
from lfr.models import GCN
from lfr.problems import LinkProblem
from lfr.robustness.suite import BaseSuite, Member
from lfr.robustness.validation import judges


@dataclass(frozen=True)
class Spectrum:
    """One that the store keeps."""

    poisoned: bool  # of the attacked graph, and not of the clean one
    kind: str  # `count` lowest eigenpairs of L, or so many `dominant` ones of A
    size: int


@dataclass(frozen=True)
class Search:
    """A cell's attack, or one `member` of its suite."""

    work: Work
    memory: float
    member: Member | None = None


@dataclass(frozen=True)
class Tuned:
    """The trials of one search for `auto` settings, which the store keeps."""

    defended: bool = True  # and not of the backbone alone
    poisoned: bool = False  # on the attacked graph: that of the `member`, in a suite
    member: Member | None = None


@dataclass(frozen=True)
class Bill:
    training: Work
    searches: list[Search]
    spectra: dict[Spectrum, Work]
    memory: float = 0.0
    fits: bool = True
    trials: dict[Tuned, Work] = field(default_factory=dict)


def _untrained(cell: Cell) -> Any:
    """For a suite, which asks its victim only what is known before training."""
    return SimpleNamespace(
        reweighs=cell.backbone.reweighs or cell.defense.traits.reweighs,
        is_randomised=cell.defense.traits.randomised,
        certificate=candidates(cell.defense)[0].certificate,
        rewires_by_features=not cell.defense.traits.ignores_features,
        settled_defense=lambda: cell.defense,
    )


def members_of(cell: Cell) -> list[Member]:
    return cell.attack.members(_untrained(cell)) if isinstance(cell.attack, BaseSuite) else []


def _trials(cell: Cell, defense: Defense, size: Size) -> Work:
    """A trial costs the mean of the first settings, the lowest and the highest."""
    backbones = [cell.backbone.at_first_trial(), *cell.backbone.at_extremes()]
    work = NOTHING
    for backbone, own in zip(backbones, [defense, *defense.at_extremes()], strict=True):
        work = work + cost.training(backbone, own, size) / len(candidates(own))
        if cell.tuning.attack:
            judge = judges(_untrained(cell), cell.tuning.attack)[0]
            work = work + cost.search(judge, backbone, cost.typical_candidate(own), size)
    return Trials(cell.backbone, defense, cell.tuning.trials).trials * work / len(backbones)


def _tunings(cell: Cell, size: Size) -> dict[Tuned, Work]:
    attack, members, found = cell.attack, members_of(cell), {}
    if attack.victim == "undefended" and cell.backbone.spaces():
        found[Tuned(defended=False)] = _trials(cell, NoDefense(), size)
    if cell.searches and cell.kind == "rows":
        work, is_clean = _trials(cell, cell.defense, size), isinstance(attack, NoAttack)
        if attack.evasion or is_clean or members or attack.victim == "defended":
            found[Tuned()] = work
        if not (attack.evasion or is_clean):
            each = [Tuned(poisoned=True, member=member) for member in members]
            found |= dict.fromkeys(each or [Tuned(poisoned=True)], work)
    return found


def _spectra(cell: Cell, options: list[Defense], size: Size) -> dict[Spectrum, Work]:
    found, attack, nodes = {}, cell.attack, size.nodes
    on_clean = attack.evasion or cell.targeted or isinstance(attack, NoAttack)
    graphs = {not on_clean}
    if attack.victim == "defended" or isinstance(attack, BaseSuite):
        graphs.add(False)
    for poisoned in sorted(graphs):
        for option in options:
            if isinstance(option, LFR) and option.basis == "eigen" and cell.graph.batch is None:
                count = stored_count(option, nodes, near=cell.targeted)
                found[Spectrum(poisoned, "count", count)] = cost.spectrum(size, count)
            rank = int(option.rank) if isinstance(option, SVD) else 0
            if kept := stored_rank(cell.graph, rank, near=cell.targeted):
                found[Spectrum(poisoned, "dominant", kept)] = cost.truncation(size, kept)
    return found


def _measurement(cell: Cell, size: Size) -> Work:
    match cell.options.measure, cell.defense:
        case "spectrum_time", LFR(d=float() | int()) as defense:
            return cost.spectrum(size, cost.band_size(defense, size.nodes))
        case "epoch_time", ProGNN() as defense:
            return cost.training(GCN(), defense.model_copy(update={"epochs": 1}), size)
        case "spectrum_shift", _:
            return (3 + cell.attack.target_count) * 0.05 * NS * size.nodes**3 * SERIAL
    return NOTHING


def _search(cell: Cell, size: Size, memory: float, member: Member | None = None) -> Search:
    """With the training of the model that it attacks, unless the cell trains that one anyway."""
    own = member_cell(cell, member) if member else cell
    attack, victim = own.attack, own.victim or NoDefense()
    assert isinstance(attack, Attack)
    work = cost.search(attack, own.backbone, victim, size)
    if own.victim and not (victim is cell.defense and (attack.evasion or member)):
        work = work + cost.training(own.backbone, victim, size)
    return Search(work, attack.memory_needed(AttackContext(cell.instance), memory), member)


def bill_of(cell: Cell, machine: Machine) -> Bill:
    """The machine decides how many of the candidates for an `auto` will be tried."""
    graph, attack, backbone, defense = cell.graph, cell.attack, cell.backbone, cell.defense
    if cell.refusal or (attack.evasion and defense.traits.no_transfer):
        return Bill(NOTHING, [], {}, fits=False)
    fitting = affordable(defense, graph, cell.targeted, machine.memory, machine.device)
    defense = defense.model_copy(update={"first_candidates": len(fitting) or None})
    cell = replace(cell, defense=defense)
    size = Size(graph, graph.num_edges, graph.num_classes, len(cell.split.test))
    if isinstance(cell.problem, LinkProblem):
        size = replace(size, outputs=cell.problem.dimensions, scored_pairs=graph.num_edges)
    trials, backbone = _tunings(cell, size), backbone.at_first_trial()
    memory = max(own.memory_needed(graph) for own in cell.backbone.at_extremes())
    options = candidates(defense)
    tunes_on_all_targets = cell.tunes_on_targets and cell.tuning.targets == "all"
    if cell.searches:  # the trials pay for the choice, and the cell trains only what they chose
        defense = cost.typical_candidate(defense)
    cell = replace(cell, backbone=backbone, defense=defense)
    memory += max((option.memory(graph, cell.targeted) for option in fitting), default=0)
    searches = [_search(cell, size, memory, member) for member in members_of(cell)]
    if "attack" in cell.names and not isinstance(attack, BaseSuite | NoAttack):
        searches = [_search(cell, size, memory)]
    if cell.kind == "measurements":
        whole = 40 * size.nodes**2 if cell.options.measure == "spectrum_shift" else 0
        return Bill(_measurement(cell, size), searches, {}, max(memory, whole))
    spectra = _spectra(cell, options, size)
    unshared = NOTHING
    if cell.instance.is_inductive:  # those are of other graphs than the whole one
        unshared, spectra = sum(spectra.values(), NOTHING), {}
    elif tunes_on_all_targets:  # that graph is too far from the clean one for an update
        own = _spectra(replace(cell, attack=NoAttack()), options, size)
        unshared = sum(own.values(), NOTHING)
    if not isinstance(attack, BaseSuite):
        work = cost.scoring(backbone, defense, attack, size) + unshared
        return Bill(work, searches, spectra, memory, bool(fitting), trials)
    each = cost.suite_scoring(attack, backbone, defense, size)
    for spectrum in [spectrum for spectrum in spectra if spectrum.poisoned]:
        each = each + spectra.pop(spectrum)  # each member leaves a graph of its own
    work = cost.training(backbone, defense, size) + len(searches) * each + unshared
    return Bill(work, searches, spectra, memory, bool(fitting), trials)
