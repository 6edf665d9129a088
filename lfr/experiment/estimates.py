"""A cell's estimates of time and memory, as sums of those that its methods give."""

import math
from functools import partial

from lfr.attacks import Attack, NoAttack
from lfr.core.work import NOTHING, NS, SERIAL, Size, VictimWork, Work, replica_bytes
from lfr.defenses import Defense, NoDefense
from lfr.defenses.tuning import Tuner, candidates
from lfr.experiment.attacking import member_cell
from lfr.experiment.cell import Cell
from lfr.experiment.speed import Machine
from lfr.experiment.victims import victim_of
from lfr.models import Backbone
from lfr.problems import LinkProblem
from lfr.robustness.suite import BaseSuite
from lfr.robustness.validation import judges
from lfr.runtime.resources import CPU
from lfr.spectrum.source import Spectrum


def attack_cells(cell: Cell) -> list[Cell]:
    """The cell itself if it has an attack, or one for each member of its suite."""
    if isinstance(cell.attack, BaseSuite):
        untrained = victim_of(cell, cell.store(0.0), CPU)
        return [member_cell(cell, member) for member in cell.attack.members(untrained)]
    return [cell] if "attack" in cell.names and not isinstance(cell.attack, NoAttack) else []


def uses_clean_model(cell: Cell) -> bool:
    """Whether its defense is trained on the clean graph, to be scored or to be attacked."""
    attack = cell.attack
    return attack.evasion or attack.victim == "defended" or isinstance(attack, NoAttack | BaseSuite)


def spectra_of(cell: Cell) -> list[Spectrum]:
    """Those that its defense reads of each graph that it is tuned on."""
    spectra = (one.stored_spectrum(cell.graph, cell.targeted) for one in candidates(cell.defense))
    return list(dict.fromkeys(filter(None, spectra)))


def model_memory(cell: Cell) -> float:
    graph = cell.graph
    if cell.options.measure == "spectrum_shift":
        return 40 * graph.num_nodes**2
    backbone = max(one.memory_needed(graph) for one in cell.backbone.at_extremes())
    return backbone + max(one.memory(graph, cell.targeted) for one in candidates(cell.defense))


def _stacks_targets(cell: Cell) -> bool:
    """Whether a GPU trains several of its targets as one model."""
    can_stack = cell.defense.traits.training.stackable and cell.backbone.stackable
    return can_stack and cell.targeted and not (cell.attack.evasion or cell.protocol.warm_start)


def _stack_count(cell: Cell, graphs: int, machine: Machine) -> int:
    if machine.device == "cpu" or not _stacks_targets(cell):
        return graphs
    if cell.options.stack != "auto":
        return math.ceil(graphs / cell.options.stack)
    return min(graphs, 1 + int(graphs * 2 * model_memory(cell) / machine.memory))


def stack_host_memory(cell: Cell) -> float:
    """What a GPU's host holds for a stack of all the cell's targets, while it solves for one."""
    if not _stacks_targets(cell):
        return 0
    return model_memory(cell) + cell.attack.target_count * replica_bytes(cell.graph)


def _size(cell: Cell) -> Size:
    graph, test_nodes = cell.graph, len(cell.split.test)
    if isinstance(cell.problem, LinkProblem):
        return Size(graph, graph.num_edges, cell.problem.dimensions, test_nodes, graph.num_edges)
    return Size(graph, graph.num_edges, graph.num_classes, test_nodes)


def _typical(defense: Defense) -> Defense:
    """Tuning has not chosen yet, so a candidate from the cheaper middle stands for its choice."""
    options = candidates(defense)
    return options[(len(options) - 1) // 2]


def _tuning(backbone: Backbone, defense: Defense, size: Size) -> Work:
    """A training with each candidate of the defense's grid."""
    models = [candidate.estimate_time(backbone, size) for candidate in candidates(defense)]
    return sum((model.training - model.shared for model in models), models[0].shared)


def _attacking(attack: Attack, backbone: Backbone, defense: Defense, size: Size) -> Work:
    typical = _typical(defense)
    options = candidates(defense) if typical.traits.under_attack.grid_in_relaxation else [typical]
    model = partial(typical.estimate_time, backbone)
    rewires = not typical.traits.inputs.ignores_features
    return attack.estimate_time(size, VictimWork(model, options, rewires))


def attack_work(cell: Cell, attacked: Cell) -> Work:
    """For one of `attack_cells`. It includes its victim's training, unless `own_work` does."""
    assert isinstance(attacked.attack, Attack)
    size, backbone, victim = _size(cell), attacked.backbone.at_first_trial(), attacked.victim
    work = _attacking(attacked.attack, backbone, victim or NoDefense(), size)
    is_scored = victim is cell.defense and (cell.attack.evasion or attacked is not cell)
    return work + _tuning(backbone, victim, size) if victim and not is_scored else work


def trials_work(cell: Cell, defense: Defense) -> Work:
    """A trial takes the mean of the first settings, the lowest and the highest."""
    size, work = _size(cell), NOTHING
    backbones = [cell.backbone.at_first_trial(), *cell.backbone.at_extremes()]
    for backbone, settings in zip(backbones, [defense, *defense.at_extremes()], strict=True):
        work = work + _tuning(backbone, settings, size) / len(candidates(settings))
        if cell.tuning.attack:
            judge = judges(victim_of(cell, cell.store(0.0), CPU), cell.tuning.attack)[0]
            work = work + _attacking(judge, backbone, _typical(settings), size)
    return Tuner(cell.backbone, defense, cell.tuning.trials).trials * work / len(backbones)


def own_work(cell: Cell, machine: Machine) -> Work:
    """All but the stored results that it needs: what turns flips into a result."""
    size, attack, backbone = _size(cell), cell.attack, cell.backbone.at_first_trial()
    model = _typical(cell.defense).estimate_time(backbone, size)
    spectra = sum((one.estimate_time(cell.graph) for one in spectra_of(cell)), NOTHING)
    if cell.kind == "measurements":
        shifts = (3 + attack.target_count) * 0.05 * NS * size.nodes**3 * SERIAL
        works = {"spectrum_time": spectra, "epoch_time": model.epoch, "spectrum_shift": shifts}
        return works.get(cell.options.measure, NOTHING)
    # After a search, the cell trains only what the trials chose.
    tuning = model.training if cell.searches else _tuning(backbone, cell.defense, size)
    if cell.instance.is_inductive or (cell.tunes_on_targets and cell.tuning.targets == "all"):
        tuning = tuning + spectra  # of a graph that no other cell has
    graphs = max(1, attack.target_count, len(attack_cells(cell)))
    if attack.evasion:
        return tuning + graphs * model.operator
    if not cell.targeted:
        return (graphs + isinstance(attack, BaseSuite)) * tuning
    if attack.groups_targets:
        graphs = min(graphs, math.ceil(2 + graphs / 5))
    launches = model.epochs * model.epoch * SERIAL  # the graphs of a stack share them
    trainings = graphs * (model.training - launches + model.update)
    trainings += _stack_count(cell, graphs, machine) * launches
    return trainings + tuning if len(candidates(cell.defense)) > 1 else trainings
