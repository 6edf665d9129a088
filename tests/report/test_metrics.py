"""Every figure names its metric, and two metrics never meet."""

import re

import pytest

from lfr.report import all_tables, figures
from lfr.report.frame import results_frame, summary
from lfr.report.paper.verdicts import verdicts
from lfr.report.variants import Results
from tests.report.made_up import (
    as_latex,
    as_markdown,
    curves,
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
        == results_frame(Results(BOTH)).set_index(["metric", "defense"]).accuracy.to_dict()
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


def test_a_row_that_names_accuracy_is_pooled_with_one_that_names_nothing():
    named = {"metric": "accuracy", "seed": 1}
    frame = table("comparison", rows([0.6]), rows([0.8], **named)).frame
    assert frame[["mean", "runs", "metric"]].to_numpy().tolist() == [[0.7, 2, "accuracy"]]


@pytest.mark.parametrize("problem", [{}, {"problem": "graph", "dataset": "mutag", "attack": "pgd"}])
def test_the_papers_tables_and_verdicts_take_accuracy_alone(problem):
    found = two(0.4, 0.6, metric="balanced_accuracy", **problem)
    for name, shown in all_tables(Results(found)).items():
        if name.startswith(("table", "appendix")):
            assert shown.frame["mean"].isna().all(), name
    assert not any(one.gain for one in verdicts(Results(found)))
    assert "Balanced accuracy**" in as_markdown(table("comparison", found))


def test_each_metric_has_a_leaderboard():
    rare = suite(0.3, dataset="fraud", data="f", metric="balanced_accuracy")
    shown = table("leaderboard", suite(0.7) + rare)
    ran = shown.frame.query("status == 'ok'")
    assert ran.set_index("metric")["mean"].to_dict() == {"accuracy": 0.7, "balanced_accuracy": 0.3}
    assert "Leaderboard: balanced accuracy" in as_latex(shown)
    assert [*curves(shown)] == ["Cora, evasion", "Balanced accuracy\nfraud, evasion"]
