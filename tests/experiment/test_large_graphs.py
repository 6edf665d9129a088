from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import normalize

from lfr.attacks import PRBCD, AttackContext, Mettack
from lfr.core.configs import CONF
from lfr.data import Demo
from lfr.defenses import LFRRobust, LFRScreen, NoDefense
from lfr.defenses.embedding import centred, embed
from lfr.defenses.tuning import candidates
from lfr.numerics import neighbours
from lfr.problems.node import NodeInstance
from lfr.runtime import resources
from lfr.store import Store
from lfr.training import loop
from tests.helpers import TINY, random_graph, run, split_of, task_of, victim_on


def recall(rows, sample=300):
    values, columns = neighbours.approximately(rows, 10)
    similarities = (rows[:sample] @ rows.T).fill_diagonal_(-1)
    torch.testing.assert_close(values[:sample], similarities.gather(1, columns[:sample]))
    return float((values[:sample] >= similarities.topk(10).values[:, -1:] - 1e-6).float().mean())


@pytest.mark.slow
def test_the_index_finds_pubmeds_neighbours(real):
    assert recall(centred(embed(real("pubmed").features).rows)) > 0.95


@pytest.mark.parametrize("width", [3, 33])
def test_the_index_takes_any_width_and_gives_one_answer(width):
    rows = normalize(torch.randn(3000, width, generator=torch.manual_seed(0)), dim=1)
    assert recall(rows) > 0.9
    assert torch.equal(*(neighbours.approximately(rows, 5)[1] for _ in range(2)))


def test_a_larger_graph_searches_more_lists(monkeypatch):
    rows = normalize(torch.randn(4000, 8, generator=torch.manual_seed(0)), dim=1)
    monkeypatch.setattr(neighbours, "PROBED", 1)
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 250)
    narrow = recall(rows)
    monkeypatch.setattr(neighbours, "WIDER_FROM", 4000)
    assert narrow < 0.8 < 0.95 < recall(rows)


@pytest.mark.parametrize("defense", [LFRScreen(), LFRRobust()], ids=repr)
def test_large_graphs_compare_no_two_sets_of_all_nodes(monkeypatch, defense):
    monkeypatch.setattr(neighbours, "APPROXIMATE_FROM", 500)
    monkeypatch.delattr(neighbours, "exactly")
    graph = Demo(nodes=501 + len(repr(defense))).load()
    assert candidates(defense)[-1].fit(task_of(graph)).val_accuracy[0] > 0.3


@pytest.mark.slow
def test_every_method_is_skipped_before_any_training_where_it_cannot_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "memory_of", lambda device: 1000)
    monkeypatch.delattr(loop.Trainer, "__init__")
    names = ",".join(path.stem for path in (CONF / "defense").glob("*.yaml"))
    results = run(tmp_path / "out", *TINY, f"defense={names}").results.set_index("defense")
    assert results.reason.str.contains("needs about").all()
    assert results.reason["lfr"].endswith("defense.basis=polynomial needs no eigenvectors")

    monkeypatch.setattr("lfr.experiment.evaluation.require_memory", lambda *_: None)
    attacks = {path.stem for path in (CONF / "attack").glob("*.yaml")} - {"precomputed", "suite"}
    attacks -= {"published", "nettack_joint"}  # they choose the graph or the test nodes
    results = run(tmp_path / "other", *TINY, f"attack={','.join(attacks)}").results
    assert set(results.status) == {"skipped"}
    assert results.reason.str.contains("on 120 nodes needs about").all()


def test_mettacks_estimate_covers_its_buffers():
    from lfr.attacks.meta.gradient import MetaGradient  # noqa: PLC0415

    for classes in (3, 40):
        graph = random_graph(0, nodes=400, classes=classes)
        context = AttackContext(NodeInstance(graph, split_of(graph)))
        held = MetaGradient(graph, context.split.train, graph.labels, 100, resources.CPU)._blocks
        assert held.nbytes < Mettack().memory_needed(context, 0) < 1.5 * held.nbytes


@pytest.mark.parametrize("stop", [3, 9])
def test_prbcd_resumes_to_the_same_flips(tmp_path, graph, stop):
    known, passes = victim_on(graph, NoDefense(), task_of(graph)), []
    victim = known.relaxed()
    attack, context = (
        PRBCD(epochs=10, block_size=200),
        AttackContext(known.problem, known=known),
    )

    def interrupted(edges, weights):
        passes.append(weights.requires_grad)
        if sum(passes) == stop + 1 and passes[-1]:
            raise KeyboardInterrupt
        return victim(edges, weights)

    stopping = SimpleNamespace(relaxed=lambda: interrupted)
    kept = replace(context, known=stopping, checkpoint=Store(tmp_path).checkpoint("key", 0))
    with pytest.raises(KeyboardInterrupt):
        attack.perturb(kept)
    assert attack.perturb(kept).pairs.tolist() == attack.perturb(context).pairs.tolist()
    assert sum(passes) == 10 + 1
