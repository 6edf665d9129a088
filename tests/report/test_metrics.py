"""Every figure names its metric, and two metrics never meet."""

import re

import pytest

from lfr.report import all_tables, plots, summary
from lfr.report.comparison import comparison
from lfr.report.leaderboard import leaderboard_curves
from lfr.report.results import results_table
from lfr.report.variants import Results
from lfr.report.verdicts import verdicts
from tests.report.test_doubts import suite
from tests.report.test_tables import rows


def pair(plain, defended, **fields):
    return rows([plain], **fields) + rows([defended], defense="lfr", **fields)


BOTH = pair(0.8, 0.9) + pair(0.4, 0.1, metric="f1")


def test_one_dataset_in_two_metrics_has_a_line_a_gain_and_a_best_for_each():
    results = Results(BOTH)
    table = comparison(results)
    means = table.frame().set_index(["metric", "defense"])["mean"]
    assert (
        means.to_dict() == results_table(BOTH).set_index(["metric", "defense"]).accuracy.to_dict()
    )
    assert re.findall(r"\*\*(Accuracy|F1|0\.\d+)\*\*", table.markdown()) == [
        "Accuracy",
        "0.900",
        "F1",
        "0.400",
    ]
    gains = all_tables(results)["gains"]
    assert gains.frame().set_index("metric")["mean"].to_dict() == pytest.approx(
        {"accuracy": 0.1, "f1": -0.3}
    )
    assert "gain in F1" in gains.markdown()
    lines = re.findall(r"(accuracy|f1) +ok +(0\.\d+)", summary(BOTH))
    assert lines == [("accuracy", "0.800"), ("accuracy", "0.900"), ("f1", "0.400"), ("f1", "0.100")]


def test_a_panel_holds_one_metric_and_names_it(monkeypatch):
    monkeypatch.setattr(plots, "picture", lambda name, caption, figure: figure)
    panels = plots.gain_chart(all_tables(Results(BOTH))["gains"]).axes
    assert [panel.get_xlabel() for panel in panels] == ["gain in accuracy", "gain in F1"]


def test_a_row_that_names_accuracy_is_pooled_with_one_that_names_nothing():
    named = {"metric": "accuracy", "seed": 1}
    frame = comparison(Results(rows([0.6]) + rows([0.8], **named))).frame()
    assert frame[["mean", "runs", "metric"]].to_numpy().tolist() == [[0.7, 2, "accuracy"]]


@pytest.mark.parametrize("problem", [{}, {"problem": "graph", "dataset": "mutag", "attack": "pgd"}])
def test_the_papers_tables_and_verdicts_take_accuracy_alone(problem):
    results = Results(pair(0.4, 0.6, metric="balanced_accuracy", **problem))
    for name, table in all_tables(results).items():
        if name.startswith(("table", "appendix")):
            assert table.frame()["mean"].isna().all(), name
    assert not any(verdict.gain for verdict in verdicts(results))
    assert "Balanced accuracy**" in comparison(results).markdown()


def test_each_metric_has_a_leaderboard():
    rare = suite(0.3, dataset="fraud", data="f", metric="balanced_accuracy")
    table = all_tables(Results(suite(0.7) + rare))["leaderboard"]
    ran = table.frame().query("status == 'ok'")
    assert ran.set_index("metric")["mean"].to_dict() == {"accuracy": 0.7, "balanced_accuracy": 0.3}
    assert "Leaderboard: balanced accuracy" in table.latex()
    assert [*leaderboard_curves(table)] == ["Balanced accuracy\nfraud, evasion", "Cora, evasion"]
