"""No table, curve or summary mixes two threats, and each says what its budgets are."""

import pandas as pd
import pytest

from lfr.core.caveats import WARNINGS
from lfr.experiment import stored
from lfr.report import figures
from lfr.report.frame import results_frame
from lfr.report.summary import summary
from scripts import write_docs
from tests.helpers import ROOT, TINY, run
from tests.report.made_up import (
    as_markdown,
    as_page,
    curves,
    finished,
    new_nodes,
    pair,
    results,
    rows,
    suite,
    table,
)

ON_EDGES = "share of the edges at the test nodes"
ON_FEATURES = "share of the ones at the test nodes"


def every_threat(defense="none", shift=0.0, **fields):
    found = [
        (0.80, "none", {}),
        (0.70, "suite", {"local_budget": 0.5}),
        (0.75, "suite", {"local_budget": 0.5, "rate": 0.25}),
        (0.60, "suite", {}),
        (0.50, "suite", {"rate": 0.25}),
        (0.10, "feature_suite", {"rate": 0.05}),
        (0.05, "feature_suite", {}),
        (0.30, "injection_suite", {"nodes": 30}),
        (0.20, "injection_suite", {}),
    ]
    return [
        row
        for accuracy, attack, budget in found
        for row in new_nodes(accuracy + shift, attack, defense, **budget, **fields)
    ]


def test_a_worst_case_takes_the_smaller_budgets_of_its_own_threat_alone():
    grid = table("inductive", every_threat()).grids[0]
    (line,) = [line for line in grid.lines if line[1].text == "VanillaGCN"]
    assert dict(zip(grid.columns, [cell.text for cell in line[2:]], strict=True)) == {
        "Clean": "0.800",
        "Edges 10 %, local budget 0.5": "0.700",
        "Edges 25 %, local budget 0.5": "0.700†",
        "Edges 10 %, no local budget": "0.600",
        "Edges 25 %, no local budget": "0.500",
        "Features 5 %": "0.100",
        "Features 10 %": "0.050",
        "Injection of 30 nodes, 20 edges each": "0.300",
        "Injection of 60 nodes, 20 edges each": "0.200",
    }


def test_a_figure_above_the_one_under_a_local_budget_is_doubtful():
    board = table("inductive", new_nodes(0.7), new_nodes(0.6, local_budget=0.5)).frame
    doubted = board[board.doubts.str.contains(WARNINGS["local_harms_more"])]
    assert doubted["mean"].tolist() == [0.7]


@pytest.mark.parametrize("name", ["leaderboard", "adaptive"])
def test_the_tables_about_any_edges_take_no_other_threat(name):
    def attacked(accuracy, attack, **budget):
        return rows([accuracy], attack, settings={f"attack.{k}": v for k, v in budget.items()})

    own = rows([0.8], "none") + suite(0.6) + attacked(0.65, "prbcd", rate=0.1)
    others = attacked(0.1, "feature_pgd", rate=0.1, mode="evasion", editable="test")
    others += attacked(0.2, "suite", rate=0.2, local_budget=0.5, mode="evasion")
    others += attacked(0.3, "injection", nodes=60, mode="evasion")
    pd.testing.assert_frame_equal(table(name, own, others).frame, table(name, own).frame)


@pytest.mark.parametrize("name", ["comparison", "inductive"])
def test_each_threat_has_its_panel_and_its_unit(name):
    found = table(name, every_threat())
    drawn = [
        (axis.get_xlabel(), [*axis.lines[0].get_xdata()]) for axis in figures.draw(found.chart).axes
    ]
    assert sorted(drawn) == [
        ("injection (nodes)", [0, 30, 60]),
        ("rate (% of the edges at the test nodes)", [0, 10, 25]),
        ("rate (% of the edges at the test nodes)", [0, 10, 25]),
        ("rate (% of the ones at the test nodes)", [0, 5, 10]),
    ]
    assert all("New nodes" in panel for panel in curves(found))
    assert all(share in as_markdown(found) for share in (ON_EDGES, ON_FEATURES))


def test_many_models_become_dots_whose_panels_have_the_units():
    found = [row for number in range(9) for row in every_threat(f"mine{number}")]
    panels = figures.draw(table("inductive", found).chart).axes
    titles = [" ".join(panel.get_title().split()) for panel in panels]
    assert titles[0].endswith("local budget 0.5 rate (% of the edges at the test nodes)")
    assert titles[3].endswith("20 edges each injection (nodes)")


def test_a_budget_is_stated_though_it_is_the_only_one():
    found = new_nodes(0.7, local_budget=0.5) + new_nodes(0.3, "injection_suite")
    labels = [line[0].text for line in table("comparison", found).grids[0].lines]
    assert [label.split()[-4:] for label in labels] == [
        ["edges=20", "nodes=60", "(injection,", "evasion)"],
        ["%", "local_budget=0.5", "(edges,", "evasion)"],
    ]
    text = summary(found)
    assert all(words in text for words in ("attack.local_budget", "attack.nodes", ON_EDGES))
    assert results_frame(results(found)).threat.tolist() == ["injection", "edges"]


def test_a_rate_on_real_features_is_not_one_on_binary_features():
    real = {"dataset": "pubmed", "threat": {"share_of": "each real feature's deviation"}}
    found = table(
        "comparison", new_nodes(0.5, "feature_suite"), new_nodes(0.5, "feature_suite", **real)
    )
    assert "deviation (Pubmed), or of the ones" in found.grids[0].note


def test_the_first_screen_counts_each_threat_by_itself():
    found = every_threat(splits=[0, 1, 2]) + every_threat("jaccard", 0.1, splits=[0, 1, 2])
    first = as_page(table("comparison", found), found).partition("Tables and figures")[0]
    assert "<th>New nodes: Edges, local budget 0.5<th>New nodes: Edges<th>" in first
    assert "<td>Jaccard" + 4 * "<td>2 / 0 / 0" + "</tr>" in first


def test_the_floor_is_chosen_on_validation_and_each_model_is_measured_from_it():
    def flat(accuracy, defense, **fields):
        found = new_nodes(accuracy, "none", defense, **fields)
        for rate in (0.1, 0.25, 0.5):
            found += new_nodes(accuracy, "suite", defense, rate=rate, **fields)
        return found

    floors = flat(0.6, "taught_features", backbone="appnp", validation=0.9)
    found = table("inductive", floors, flat(0.65, "taught_features"), flat(0.7, "jaccard"))
    line = found.frame.query("defense == 'jaccard' and rate == 0.5")
    assert [*line.over_floor, *line.rauc] == pytest.approx([0.1, 0.1 / 0.4])
    assert "on APPNP (features-only baseline)" in as_markdown(found)


def test_the_docs_table_has_the_experiments_threats_and_its_certificates(tmp_path, monkeypatch):
    proved = {"certified": 0.5, "confidence": 0.99, "splits": [0, 1, 2]}
    found = every_threat(splits=[0, 1, 2]) + new_nodes(0.6, "suite", "jaccard", **proved)
    (tmp_path / "tables").mkdir()
    table("inductive", found).frame.to_csv(tmp_path / "tables/inductive.csv", index=False)
    monkeypatch.setattr(write_docs, "REFERENCE", tmp_path)
    text = write_docs.inductive()
    assert "`none` | 0.800 | 0.700 | 0.700† | 0.600 | 0.500 | 0.050 | 0.200 |" in text
    assert "`jaccard` | – | – | – | 0.500 to 0.600 (99 % confidence) | – |" in text


@pytest.mark.slow
def test_the_experiment_runs_each_threat_and_a_plug_in_joins_it(tmp_path):
    command = [*(o for o in TINY if not o.startswith("attack.")), "attack.effort=0.02"]
    command += ["experiment=inductive", "dataset=demo", "split_seed=0", "attack.rate=0.1"]
    command += ["problem.train_per_class=4", "problem.val_per_class=4", "attack.nodes=3"]
    command += [f"--config-dir={ROOT}/docs/examples/plugin", "also.defense=triangles"]
    outcome = run(tmp_path, *command, "backbone=gcn", "defense=triangles")
    assert outcome.status == 0, outcome.text
    scores = {
        (result.names["attack"], result.settings.get("attack.local_budget")): result.accuracy
        for result in stored.read(tmp_path).current
    }
    order = [("none", None), ("suite", 0.5), ("suite", None)]
    order += [("feature_suite", None), ("injection_suite", None)]
    board = pd.read_csv(tmp_path / "tables/inductive.csv").query("defense == 'triangles'")
    worst = [min(scores[cell], scores["none", None]) for cell in order]
    assert (len(scores), board["mean"].tolist()) == (5, pytest.approx(worst))
    assert ON_FEATURES in outcome.text
    first = (tmp_path / "report.html").read_text().partition("Tables and figures")[0]
    assert "worst case on new nodes" in first


def test_the_summary_names_each_rows_threat_and_mode():
    found = rows([0.8], "none") + rows([0.7]) + new_nodes(0.3, "injection_suite")
    lines = [line.split() for line in summary(found).split("\n")]
    header, *body = lines[1:5]
    named = [(line[header.index("threat")], line[header.index("mode")]) for line in body]
    assert named == [("-", "-"), ("edges", "poisoning"), ("injection", "evasion")]


@pytest.mark.parametrize("name", ["comparison", "gains"])
def test_a_table_names_its_one_threat_once_and_several_in_their_lines(name):
    evaded = pair([[0.1]], "random", settings={"attack.mode": "evasion"})
    alone = as_markdown(table(name, evaded))
    assert ("Threat: edges, evasion." in alone, "poisoning" in alone) == (True, False)
    grid = table(name, evaded, pair([[0.1]])).grids[0]
    labels = [" ".join(cell.text for cell in line[: len(grid.side)]) for line in grid.lines]
    assert labels[0].endswith("Mettack (edges, poisoning)")
    assert labels[1].endswith("Random (edges, evasion)")


def test_the_papers_tables_take_no_evasion():
    found = rows([0.7]) + rows([0.6], settings={"attack.mode": "evasion"})
    assert finished("table_03", found)["mean"].tolist() == [0.7]


def test_a_threat_that_the_report_has_never_heard_of_has_its_lines_curve_and_words():
    votes = {"changes": "votes", "share_of": "the ballots"}
    found = rows([0.8], "none") + rows([0.7], settings={"attack.rate": 0.1})
    for rate, accuracy in ((0.1, 0.6), (0.2, 0.4)):
        found += rows([accuracy], "stuffing", settings={"attack.rate": rate}, threat=votes)
    shown = table("comparison", found)
    assert shown.frame.threat.tolist() == ["", "edges", "votes", "votes"]
    assert "share of the ballots" in as_markdown(shown)
    assert curves(shown) == {
        "Cora\nstuffing (votes, poisoning)": {"VanillaGCN": {0: 0.8, 10: 0.6, 20: 0.4}}
    }
    assert "votes poisoning" in " ".join(summary(found).split())
    assert finished("adaptive", found)["mean"].tolist() == [0.8, 0.7]
