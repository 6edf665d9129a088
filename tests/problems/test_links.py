from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import mannwhitneyu
from torch_geometric.data import Data

from lfr import api
from lfr.attacks import GRBCD, PGD, GlobalAttack, NoAttack, RandomFlips
from lfr.core.configs import CONF
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Flips, Graph
from lfr.data import Files
from lfr.data.tensors import from_pyg
from lfr.defenses import LFR, SVD, GNNGuard, Jaccard, NoDefense
from lfr.defenses.tuning import tune
from lfr.models import GCN
from lfr.problems import LinkProblem
from lfr.problems.link import roc_auc
from lfr.robustness import DefendedVictim, assess
from tests.helpers import TINY, random_graph, run

SMALL = GCN(hidden=8, epochs=20)


def posed(graph, seed=0, **settings):
    return LinkProblem(dimensions=8, **settings).instantiate(graph, seed, None)


def victim_of(problem, defense=None, backbone=SMALL):
    task, defense = problem.task(backbone), defense or NoDefense()
    return DefendedVictim(problem, defense, task)


@pytest.mark.parametrize("seed", range(5))
def test_the_auc_is_the_rank_statistic_with_ties(seed):
    scores = np.random.default_rng(seed).integers(6, size=(2, 25))
    expected = mannwhitneyu(*scores).statistic / 25**2
    assert float(roc_auc(torch.tensor(scores.ravel()).float())) == pytest.approx(expected)


@pytest.mark.parametrize(("seed", "degree"), [(0, 4), (1, 4), (2, 40)])
def test_the_split_holds_out_edges_and_as_many_non_edges(seed, degree):
    graph = random_graph(seed, degree=degree)
    problem = posed(graph, seed)
    for part, share in (("val", 0.05), ("test", 0.1)):
        pairs = getattr(problem.split, part)
        assert len(pairs) == 2 * round(share * graph.num_edges)
        assert (graph.has_edges(pairs) == problem.labels(part)).all()
    assert len(np.unique(problem.held_out, axis=0)) == len(problem.held_out)
    assert not problem.graph.has_edges(problem.held_out).any()
    assert problem.graph.num_edges + len(problem.held_out) // 2 == graph.num_edges
    assert problem.graph.origin is None


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["none", "random", "pgd"])
def test_no_graph_after_the_split_has_a_held_out_edge(tmp_path, monkeypatch, attack):
    """Every operator, spectrum, defense and attack reads its edges from some Graph's adjacency."""
    read, questions, instantiate = [], [], LinkProblem.instantiate

    def recording(self, name):
        value = object.__getattribute__(self, name)
        if name == "adjacency" and questions:
            read.append(value)
        return value

    def posing(*arguments):
        questions.append(instantiate(*arguments))
        return questions[-1]

    monkeypatch.setattr(LinkProblem, "instantiate", posing)
    monkeypatch.setattr(Graph, "__getattribute__", recording)
    monkeypatch.setattr(LinkProblem, "unfit", lambda *_: "")  # it counts the whole graph's edges
    command = ["problem=link", f"attack={attack}", "defense=none,lfr,jaccard,svd,gnnguard"]
    command += ["defense.d=20", "defense.rank=5", "defense.cut=0.1", "attack.rate=0.5"]
    monkeypatch.setattr(Graph, "digest", property(lambda graph: f"{graph.num_nodes} nodes"))
    outcome = run(tmp_path / "out", *TINY, *command)
    assert set(outcome.results.status) == {"ok"}, outcome.text
    (problem,) = questions
    assert len(read) > 20
    assert not any(matrix[tuple(problem.held_out.T)].any() for matrix in read)


@pytest.mark.parametrize("defense", [NoDefense(), LFR(d=20)], ids=repr)
def test_links_that_only_a_leak_could_tell_score_by_chance(defense):
    pairs = torch.tensor(np.random.default_rng(0).integers(400, size=(2, 800)))
    graph = from_pyg(Data(torch.eye(400), pairs, y=torch.arange(400) % 2))
    problem, backbone = (
        LinkProblem(test_share=0.3).instantiate(graph, 0, None),
        GCN(hidden=32, epochs=40),
    )
    honest, leaky = (
        assess(victim_of(q, defense, backbone), NoAttack()).accuracy
        for q in (problem, replace(problem, graph=graph))
    )
    assert honest == pytest.approx(0.5, abs=0.08)
    assert leaky > 0.7


@pytest.mark.parametrize("kind", [PGD, GRBCD])
def test_a_gradient_attack_beats_random_flips(kind):
    victim = victim_of(posed(random_graph(0, nodes=150, degree=8, classes=6, density=0.3)))
    result = assess(victim, kind(mode="evasion", epochs=15, block_size=2000))
    flips = assess(victim, RandomFlips()).attacked.flips[0]
    assert result.accuracy < victim.problem.score(victim.predict(flips).logits) - 0.1


class Cheat(GlobalAttack):
    problems = ("link",)

    def perturb(self, context):
        return Flips(context.split.test[-1:])


def test_a_flip_of_a_test_pair_is_refused(graph):
    with pytest.raises(InputError, match="may_insert"):
        assess(victim_of(posed(graph)), Cheat())


@pytest.mark.parametrize("defense", [Jaccard(), SVD(rank=5), GNNGuard(cut=0.1)], ids=repr)
def test_a_task_holds_no_test_pair_and_no_label(graph, defense):
    problem = posed(graph)
    swapped = replace(problem, split=replace(problem.split, test=problem.split.test[::-1]))
    first, second = (tune(defense, q.task(SMALL))[1] for q in (problem, swapped))
    assert torch.equal(first.logits, second.logits)
    assert first.val_accuracy[0] == pytest.approx(problem.score(first.logits[0], "val"))
    assert (problem.task(SMALL).graphs[0].labels < 0).all()


def test_a_complete_graph_is_skipped():
    data = Data(torch.eye(6), (1 - torch.eye(6)).nonzero().T)
    with pytest.raises(Skipped, match="too few edges or non-edges"):
        api.score(data, problem="link")


@pytest.mark.slow
def test_every_backbone_predicts_links_and_exports_its_scores(tmp_path):
    names = ",".join(path.stem for path in (CONF / "backbone").glob("*.yaml"))
    command = ["problem=link", f"backbone={names}", "defense=lfr", "defense.d=20", "export=true"]
    outcome = run(tmp_path / "out", *TINY, *command, "backbone.epochs=2")
    assert set(outcome.results.status) == {"ok"}, outcome.text
    for row in outcome.results.itertuples():
        table = pd.read_csv(outcome.out / f"cells/{row.key}/predictions.csv").query(
            "split == 'test'"
        )
        edges, others = (table.score[table.label == label] for label in (1, 0))
        assert mannwhitneyu(edges, others).statistic / len(edges) ** 2 == pytest.approx(
            row.accuracy
        )
    assert "0 to run" in run(tmp_path / "out", *TINY, *command, "backbone.epochs=2").text


@pytest.mark.parametrize("defense", [NoDefense(), LFR(d=20, basis="polynomial")], ids=repr)
def test_coras_links(real, defense):
    problem = LinkProblem().instantiate(real("cora"), 0, None)
    assert assess(victim_of(problem, defense, GCN(epochs=40)), NoAttack()).accuracy >= 0.88


@pytest.mark.parametrize("layout", ["tables", "list", "arrays", "bare arrays"])
def test_a_graph_without_labels(tmp_path, graph, layout):
    (folder := tmp_path / "own").mkdir()
    x, path = graph.features.toarray(), folder
    if layout == "tables":
        pd.DataFrame(x).add_prefix("f").rename_axis("id").to_csv(folder / "nodes.csv")
        pd.DataFrame(graph.edges, columns=["source", "target"]).to_csv(folder / "edges.csv")
    elif layout == "list":
        np.savetxt(path := folder / "friends.txt", graph.edges, "%d", header="who knows whom")
    else:
        np.savez(
            path := folder / "g.npz", edges=graph.edges, **{"x": x} if layout == "arrays" else {}
        )
    with pytest.raises(InputError, match=r"dataset\.labelled=false|label_column"):
        Files(path=path).load()
    own = Files(path=path, labelled=False).load()
    assert sorted(np.sort(own.node_ids[own.edges].astype(int)).tolist()) == graph.edges.tolist()
    assert own.has_features == (layout in ("tables", "arrays"))
    assert not own.has_features or (own.features.toarray() == x).all()
    if layout == "list":
        command = ["dataset=files", f"dataset.path={path}", "dataset.labelled=false", *TINY]
        outcome = run(
            tmp_path / "out", *command, "problem=node,link", "attack=pgd", "backbone=gcn,sgc"
        )
        assert {*zip(outcome.results.problem, outcome.results.status, strict=True)} == {
            ("node", "skipped"),
            ("link", "ok"),
        }
