"""The manual's plug-ins, and what a plug-in can change without an edit to `lfr`."""

import re
from typing import ClassVar

import numpy as np
import pytest
import torch

from lfr import api
from lfr.attacks import PGD, AttackContext, RandomFlips
from lfr.core.errors import InputError
from lfr.core.protocol import Protocol
from lfr.defenses import Defense, NoDefense
from lfr.models import GCN
from lfr.robustness import Victim
from tests.helpers import (
    PLUG_INS,
    TINY,
    dense,
    dense_normalized,
    every,
    run,
    task_of,
    victim_on,
)
from tests.robustness.models import small_data

DEFENSES = every("defense", sharpness=5.0)


def test_a_defense_has_few_public_names():
    own = {name for name in vars(Defense) if not re.match("_|model_", name)}
    assert len(own | {*Defense.model_fields}) <= 24


def test_a_victim_has_few_public_members():
    class Smallest(Victim):
        predict = refit = undefended = near = _relaxation = None

    assert len([name for name in dir(Smallest(None, None)) if name[0] != "_"]) <= 14


def test_plug_ins_appear_in_the_report(tmp_path):
    command = ["backbone=tagcn", "attack=cut_hubs", "defense=none,gate"]
    outcome = run(tmp_path / "out", f"--config-dir={PLUG_INS}", *TINY, *command)
    for page in ("report.html", "tables/comparison.md"):
        text = (outcome.out / page).read_text()
        assert all(title in text for title in ("TAGCN", "Cut hubs", "Gate"))


def test_the_learned_weighting_is_its_dense_formula(graph):
    victim = victim_on(graph, DEFENSES["gate"], task_of(graph, GCN(hidden=8, epochs=30)))
    channel, flips = victim.trained[1].channel, RandomFlips().perturb(AttackContext(victim.problem))
    a, b = (channel.propagation.learned[name] for name in "ab")
    assert (a.item(), b.item()) != (5, -1)
    x = torch.nn.functional.normalize(dense(graph.features))
    weights = (a * x @ x.T + b).sigmoid()
    a_hat = dense_normalized(dense(graph.flip(flips).adjacency) * weights)
    first, second = channel.network.convs
    hidden = (a_hat @ dense(graph.features) @ first.weight + first.bias).relu()
    expected = (a_hat @ hidden @ second.weight + second.bias)[0]
    torch.testing.assert_close(victim.logits(flips), expected, atol=1e-5, rtol=1e-4)
    scores = DEFENSES["gate"].edge_scores(victim.task, victim.trained[1])
    np.testing.assert_allclose(scores, weights.detach()[tuple(graph.edges.T)], rtol=1e-4)


@pytest.mark.parametrize("name", ["triangles", "gate", "purify", "entropy"])
def test_each_example_is_met_by_pgd_and_can_be_deployed(name, tmp_path):
    data = small_data()
    result = api.defend(data, DEFENSES[name], GCN(hidden=16), epochs=40)
    result.model.save(tmp_path / "model.pt")
    attacks = [PGD(epochs=20, block_size=2000)]
    audit = api.evaluate(api.load(tmp_path / "model.pt"), data, [0.1], attacks=attacks)
    by_attack = audit.table.set_index("attack").accuracy
    assert audit.clean == result.test_accuracy
    assert by_attack["pgd"] < by_attack["random"] - 0.1


def test_a_loss_of_ones_own_is_minimised(graph):
    def entropy(defense):
        protocol = Protocol(scored="last")
        logits = defense.fit(task_of(graph, GCN(hidden=16, lr=0.05), protocol=protocol)).logits
        return -(logits.softmax(2) * logits.log_softmax(2)).sum(2).mean()

    assert entropy(DEFENSES["entropy"].model_copy(update={"weight": 2})) < 0.7 * entropy(
        NoDefense()
    )


class PerNode(Defense):
    def loss(self, step):
        return step.task_loss + step.logits.square().sum(1)


class Misspelt(Defense):
    def losses(self, step):
        return 2 * step.task_loss


class Unpacking(Defense):
    def loss(self, step):
        _, _ = step.task.graphs[0].edges


def test_a_loss_that_is_not_one_number_is_named(graph):
    with pytest.raises(InputError, match=rf"`loss` returned shape \[{graph.num_nodes}\]"):
        PerNode().fit(task_of(graph))


def test_a_misspelt_hook_is_not_scored_as_no_defense():
    with pytest.raises(ValueError, match=r"Misspelt\.losses is never called"):
        Misspelt()


def test_a_failed_cell_names_the_line_of_the_plug_in(tmp_path):
    outcome = run(tmp_path / "out", *TINY, f"defense._target_={__name__}.Unpacking")
    line = Unpacking.loss.__code__.co_firstlineno + 1
    assert f"(at test_plug_ins.py, line {line})" in outcome.results.reason[0]


class WarmUp(Defense):
    seen: ClassVar[list] = []

    def loss(self, step):
        self.seen.append(step.epoch)
        return step.task_loss


def test_a_loss_knows_its_epoch(graph):
    WarmUp().fit(task_of(graph, GCN(hidden=4, epochs=3)))
    assert WarmUp.seen == [0, 1, 2]


def plug_in_folder(tmp_path, module, source, **classes):
    """Each class is in a YAML file of its own, and all of those have one `name`."""
    (tmp_path / "defense").mkdir()
    (tmp_path / f"{module}.py").write_text(f"from lfr.defenses import Defense\n{source}")
    for file, kind in classes.items():
        (tmp_path / f"defense/{file}.yaml").write_text(f"name: mine\n_target_: {module}.{kind}\n")
    return f"--config-dir={tmp_path}"


def test_two_classes_of_one_name_are_never_averaged(tmp_path):
    source = "class Plain(Defense): pass\nclass Worst(Defense):\n"
    source += "    def loss(self, step): return -step.task_loss\n"
    folder = plug_in_folder(tmp_path, "namesakes", source, plain="Plain", worst="Worst")
    outcome = run(tmp_path / "out", folder, *TINY, "defense=none,plain,worst", "seed=0,1")
    means = api.results(outcome.out).query("defense == 'mine'").groupby("variant").accuracy.mean()
    assert means.nunique() == 2
    for text in (outcome.text, (outcome.out / "tables/comparison.md").read_text()):
        summary = text.rpartition("Finished")[2]
        assert all(f"{mean:.3f}" in summary for mean in means)
        assert all(f"namesakes.{kind}" in summary for kind in ("Plain", "Worst"))


@pytest.mark.parametrize(
    ("module", "body"),
    [("untyped", "weight = 1.0"), ("built", "def __init__(self, weight=1.0): self.w = weight")],
)
def test_a_plug_in_written_as_an_ordinary_class_is_told_how(tmp_path, module, body):
    folder = plug_in_folder(tmp_path, module, f"class Mine(Defense):\n    {body}\n", mine="Mine")
    outcome = run(tmp_path / "out", folder, *TINY, "defense=mine")
    assert outcome.status == 2
    assert "`weight: float = 1.0`" in outcome.text


class Named(Defense):
    weight: str = "light"  # a number for lfr_certified


def test_a_key_may_mean_other_things_to_other_methods(tmp_path):
    (tmp_path / "defense").mkdir()
    (tmp_path / "defense/named.yaml").write_text(f"name: named\n_target_: {__name__}.Named\n")
    command = "defense=none,named", "defense.weight=heavy", "defense.threshold=2"
    outcome = run(tmp_path / "out", f"--config-dir={tmp_path}", *TINY, *command)
    assert outcome.results.status.tolist() == ["ok", "ok"]
