"""`attack.mode` means the same for every attack, and no table takes one mode for the other."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from lfr.attacks import GlobalAttack
from lfr.core.configs import CONF
from lfr.core.graph import Flips
from lfr.defenses import NoDefense
from lfr.experiment.attacking import poisoning
from lfr.experiment.cell import Cell
from lfr.experiment.discovery import every_method
from lfr.experiment.stored import read
from lfr.experiment.victims import clean_task
from lfr.models.layers import Features
from lfr.runtime.resources import CPU
from lfr.store import Store
from tests.helpers import TINY, run
from tests.release.old_rows import in_format1, put

ATTACKS = ["random", "mettack", "nettack_multi"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    out = tmp_path_factory.mktemp("modes") / "out"
    sweep = [f"attack=none,{','.join(ATTACKS)}", "attack.mode=evasion,poisoning"]
    assert run(out, "-m", *TINY, "attack.rate=0.2", *sweep).status == 0
    return Store(out)


def row_of(store, attack, mode):
    (row,) = (
        row
        for row in store.results("rows")
        if (row.names["attack"], row.settings.get("attack.mode", "poisoning")) == (attack, mode)
    )
    return row


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted({p.stem for p in CONF.glob("attack/*.yaml")} - {"published"})
)
@pytest.mark.parametrize("mode", ["evasion", "poisoning"])
def test_every_built_in_attack_follows_it(name, mode):
    attack = every_method("attack", mode=mode, path="flips.csv")[name]
    assert attack.evasion == (mode == "evasion" and name != "none")


@pytest.mark.parametrize("attack", ATTACKS)
def test_evasion_scores_the_clean_graphs_model_on_the_same_flips(store, attack):
    row, poisoned = row_of(store, attack, "evasion"), row_of(store, attack, "poisoning")
    assert row.attack_key == poisoned.attack_key
    cell = Cell.of(row.config)
    task, attacked = clean_task(cell, store, CPU), poisoning(cell, store, CPU)
    network = NoDefense().fit(replace(task, keep_best_weights=True)).channel.network

    @torch.no_grad()
    def logits(flips):
        operator = replace(task, graphs=[task.graphs[0].flip(flips)]).propagation()
        return network(Features(cell.graph.features, 1, CPU), operator)[0].numpy()

    labels = cell.graph.labels
    if attacked.targets:
        for target, flips in zip(row.targets, attacked.flips, strict=True):
            node = target.node
            assert target.correct == (logits(flips)[node].argmax() == labels[node])
        assert [t.margin for t in row.targets] != [t.margin for t in poisoned.targets]
    else:
        right = logits(attacked.flips[0]).argmax(1) == labels
        assert row.accuracy == pytest.approx(np.mean(right[cell.split.test]))
        assert row.accuracy != poisoned.accuracy


def test_no_attack_has_one_row(store):
    assert [row.names["attack"] for row in store.results("rows")].count("none") == 1


def test_a_row_whose_release_ignored_the_mode_stays_one_of_poisoning(store, tmp_path):
    row = in_format1(row_of(store, "nettack_multi", "poisoning"))
    row["config"]["attack"]["mode"] = "evasion"
    put(tmp_path, row)
    assert [result.threat.mode for result in read(tmp_path).current] == ["poisoning"]


def test_a_plug_ins_own_mode_stays_in_its_key():
    class Edits(GlobalAttack):
        mode: str = "insert"

        def perturb(self, context):
            return Flips.of()

    assert Edits().identity() != Edits(mode="delete").identity()
    assert not Edits().evasion


class AlwaysEvades(GlobalAttack):
    @property
    def evasion(self):
        return True

    def perturb(self, context):
        return Flips.of([(0, node) for node in range(1, 20)])


class EvadesInItsOwnWay(AlwaysEvades):
    mode: str = "insert"


class NeverEvades(AlwaysEvades):
    @property
    def evasion(self):
        return False


@pytest.mark.parametrize(
    ("kind", "stated", "recorded"),
    [
        (AlwaysEvades, "poisoning", {"attack.mode": "evasion"}),
        (NeverEvades, "evasion", {"attack.mode": "poisoning"}),
        (EvadesInItsOwnWay, "delete", {"attack.mode": "evasion", "attack.own_mode": "delete"}),
    ],
)
def test_a_plug_in_that_overrides_evasion_is_reported_as_it_ran(tmp_path, kind, stated, recorded):
    (tmp_path / "attack").mkdir()
    (tmp_path / "attack/mine.yaml").write_text(
        f"name: mine\n_target_: {__name__}.{kind.__name__}\nmode: {stated}\n"
    )
    tiny = [override for override in TINY if not override.startswith("attack.")]
    assert run(tmp_path / "out", f"--config-dir={tmp_path}", *tiny, "attack=mine").status == 0
    (row,) = Store(tmp_path / "out").results("rows")
    assert {k: v for k, v in row.settings.items() if re.match("attack.*mode", k)} == recorded
    assert row.threat.mode == recorded["attack.mode"]
