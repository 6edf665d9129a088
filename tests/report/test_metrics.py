"""Every figure names its metric, and two metrics never meet."""

import re

import pytest

from lfr.report import figures
from lfr.report.frame import results_frame
from lfr.report.paper.verdicts import verdicts
from lfr.report.summary import summary
from tests.report.made_up import (
    as_latex,
    as_markdown,
    curves,
    results,
    rows,
    suite,
    table,
)


def two(plain, defended, **fields):
    return rows([plain], **fields) + rows([defended], defense="lfr", **fields)


BOTH = two(0.8, 0.9) + two(0.4, 0.1, metric="f1")


def test_one_dataset_in_two_metrics_has_a_line_a_gain_and_a_best_for_each():
    shown = table("comparison", BOTH)
    means = shown.frame.set_index(["metric", "defense"])["mean"]
    assert (
        means.to_dict()
        == results_frame(results(BOTH)).set_index(["metric", "defense"]).accuracy.to_dict()
    )
    assert re.findall(r"\*\*(Accuracy|F1|0\.\d+)\*\*", as_markdown(shown)) == [
        "Accuracy",
        "0.900",
        "F1",
        "0.400",
    ]
    gains = table("gains", BOTH)
    assert gains.frame.set_index("metric")["mean"].to_dict() == pytest.approx(
        {"accuracy": 0.1, "f1": -0.3}
    )
    assert "gain in F1" in as_markdown(gains)
    lines = re.findall(r"(accuracy|f1) +edges +poisoning +ok +(0\.\d+)", summary(BOTH))
    assert lines == [("accuracy", "0.800"), ("accuracy", "0.900"), ("f1", "0.400"), ("f1", "0.100")]


def test_a_panel_holds_one_metric_and_names_it():
    panels = figures.draw(table("gains", BOTH).chart).axes
    assert [panel.get_xlabel() for panel in panels] == ["gain in accuracy", "gain in F1"]


@pytest.mark.parametrize("problem", [{}, {"problem": "graph", "dataset": "mutag", "attack": "pgd"}])
def test_the_papers_tables_and_verdicts_take_accuracy_alone(problem):
    found = two(0.4, 0.6, metric="balanced_accuracy", **problem)
    for name in [*(f"table_{number:02}" for number in range(1, 12)), "appendix_g"]:
        assert table(name, found).frame["mean"].isna().all(), name
    assert not any(one.gain for one in verdicts(results(found)))
    assert "Balanced accuracy**" in as_markdown(table("comparison", found))


def test_each_metric_has_a_leaderboard():
    rare = suite(0.3, dataset="fraud", data="f", metric="balanced_accuracy")
    shown = table("leaderboard", suite(0.7) + rare)
    ran = shown.frame.query("status == 'ok'")
    assert ran.set_index("metric")["mean"].to_dict() == {"accuracy": 0.7, "balanced_accuracy": 0.3}
    assert "Leaderboard: balanced accuracy" in as_latex(shown)
    assert [*curves(shown)] == ["Cora\nEvasion", "Balanced accuracy\nfraud\nEvasion"]
