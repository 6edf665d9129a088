"""A cell's attack: its targets and flips, computed once for all cells that share them."""

from functools import partial

import torch

from lfr.experiment.cell import Cell
from lfr.experiment.store import Store, key_of
from lfr.experiment.victims import clean_task, victim_of
from lfr.robustness import Attacked, Threat
from lfr.robustness.assessment import Keep, find_flips

Poisoning = Attacked


def threat_of(cell: Cell, store: Store, device: torch.device) -> Threat:
    options, evaded = cell.options, cell.evaded
    return Threat(
        insertable=lambda: evaded.edge_filter(clean_task(cell, store, device)) if evaded else None,
        seed=options.split_seed,
        checkpoint=store.checkpoint(key_of(cell.attack_identity), options.checkpoint_seconds),
    )


def kept_flips(cell: Cell, store: Store) -> Keep:
    return partial(store.arrays, "attacks", cell.attack_identity)


def poisoning(cell: Cell, store: Store, device: torch.device) -> Poisoning:
    victim, threat = victim_of(cell, store, device), threat_of(cell, store, device)
    return find_flips(victim, cell.attack, threat, kept_flips(cell, store))
