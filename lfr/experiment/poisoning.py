"""A cell's attack: its targets and flips, computed once for all cells that share them."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from lfr.attacks import GlobalAttack, Scene, TargetedAttack
from lfr.attacks.targets import choose_targets, homophilous, margins
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips
from lfr.defenses import NoDefense
from lfr.experiment.cell import Cell
from lfr.experiment.store import Store, key_of
from lfr.experiment.victims import clean_task, differentiable, settled
from lfr.runtime.cache import Arrays
from lfr.runtime.progress import bar
from lfr.training import Task


@dataclass(frozen=True)
class Poisoning:
    flips: list[Flips]  # one for each target, or one in all
    targets: list[int]  # empty for a global attack
    seconds: float  # what it took when it was computed

    def as_arrays(self) -> Arrays:
        return {
            "pairs": np.concatenate([flips.pairs for flips in self.flips]).astype(np.int32),
            "counts": np.array([len(flips) for flips in self.flips]),
            "targets": np.array(self.targets, np.int64),
            "seconds": np.array(self.seconds),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Poisoning":
        parts = np.split(arrays["pairs"], np.cumsum(arrays["counts"])[:-1])
        return cls(list(map(Flips, parts)), arrays["targets"].tolist(), float(arrays["seconds"]))


def _targets(cell: Cell, scene: Scene, count: int) -> list[int]:
    """Chosen with the undefended backbone under the paper's protocol, whatever the cell's is.

    One borderline node changes a dozen targets, so this is done on the CPU, always in one way.
    """
    graph, pool = scene.graph, scene.split.test
    if cell.protocol.target_pool == "homophilous":
        pool = pool[homophilous(graph)[pool]]
    task = Task.of([graph], scene.split, cell.backbone, seed=scene.seed, all_rows=True)
    margin = margins(NoDefense().fit(task).logits[0, pool], graph.labels[pool])
    targets = choose_targets(pool, margin, count, scene.seed)
    if not len(targets):
        raise Skipped("no test node in the target pool is classified correctly")
    return targets.tolist()


def _attack(cell: Cell, scene: Scene) -> Poisoning:
    attack, started = cell.attack, time.perf_counter()
    if isinstance(attack, TargetedAttack):
        targets, attacker = _targets(cell, scene, attack.targets), attack.attacker(scene)
        flips = [attacker(target) for target in bar(targets, "attacking targets")]
    elif isinstance(attack, GlobalAttack):
        targets, flips = [], [attack.perturb(scene)]
    else:
        raise InputError("An attack must subclass GlobalAttack or TargetedAttack.")
    return Poisoning(flips, targets, time.perf_counter() - started)


def poisoning(cell: Cell, store: Store, device: torch.device) -> Poisoning:
    options = cell.options
    checkpoint = store.checkpoint(key_of(cell.attack_identity), options.checkpoint_seconds)
    scene = Scene(cell.graph, cell.split, options.split_seed, device, checkpoint)

    def compute() -> Arrays:
        task = clean_task(cell, store, device)
        insertable = cell.evaded.edge_filter(task) if cell.evaded else None
        victim = None
        if cell.victim:
            victim = differentiable(settled(cell.victim, cell, store, task), task)
        return _attack(cell, replace(scene, insertable=insertable, victim=victim)).as_arrays()

    return Poisoning.from_arrays(store.arrays("attacks", cell.attack_identity, compute))
