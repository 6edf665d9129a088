"""A doubtful figure is marked wherever it appears, and is never bold."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from lfr.core.graph import Origin
from lfr.data import Demo
from lfr.report import all_tables, figures, write_report
from lfr.report.frame import results_frame, summary
from lfr.report.variants import Results
from lfr.robustness.suite import NO_GRADIENT, RISES, TRANSFER_WINS, Score, weak_signs
from tests.helpers import ROOT, TINY, run
from tests.report.made_up import (
    as_latex,
    as_markdown,
    as_page,
    results,
    rows,
    suite,
    table,
    verdict,
    wide,
)

LEAK = r"The column <b>\x_1</b> gives 100% of the labels away"
RELEASED = Path(__file__).parents[1] / "release/d73b887/store"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"reason": TRANSFER_WINS}, TRANSFER_WINS),
        ({"adaptive": ["probe"]}, NO_GRADIENT),
        ({"doubts": ["A column leaks."]}, "A column leaks"),
        ({"candidates": 2}, "fitted in memory"),
    ],
)
def test_it_is_marked_in_every_form_and_the_best_of_the_others_is_bold(fields, words):
    found = suite(0.5) + suite(0.6, "jaccard") + suite(0.9, "svd", **fields)
    for shown in (table("comparison", found), table("leaderboard", found)):
        for text, marked, bold in [
            (as_markdown(shown), "0.900†", r"\*\*(0\.\d+)"),
            (as_latex(shown), r"0.900$\dagger$", r"textbf\{(0\.\d+)"),
            (as_page(shown, found), "0.900†", r'class="rank1">(0\.\d+)'),
        ]:
            assert (marked in text, words in text) == (True, True)
            assert re.findall(bold, text) == ["0.600"]
        assert shown.frame.query("doubts != ''")["mean"].tolist() == [0.9]
    assert "0.400†" in as_markdown(table("comparison", found))  # its gain
    assert re.search(f"0.900 †1.*\n†1 Doubtful: .*{words}", summary(found))
    assert results_frame(Results(found)).query("doubts != ''").defense.tolist() == ["svd"]


def test_a_model_that_ignores_edges_and_a_short_budget_raise_no_doubt():
    ignoring = suite(0.6, backbone="mlp", adaptive=[])
    short = rows([0.5], reason="1 target(s) of degree 0")
    assert [row["marks"].doubts for row in results(ignoring, short).rows] == [(), ()]


def test_the_probe_alone_is_a_sign_in_an_audit_too():
    scores = [
        Score("random", "control", 0.1, 0.8),
        Score("probe", "adaptive", 0.1, 0.6, by_gradient=False),
    ]
    assert weak_signs(scores, 0.1) == [NO_GRADIENT]
    assert weak_signs([*scores, Score("pgd", "adaptive", 0.1, 0.7)], 0.1) == []


def test_a_rise_with_the_budget_is_marked_at_the_larger_one():
    found = suite(0.5) + suite(0.6, rate=0.2) + suite(0.7, "svd", rate=0.3)
    assert [row["marks"].doubts for row in Results(found).rows] == [(), (RISES,), ()]
    chart = table("comparison", found).chart.fitted()
    (panel,) = figures.draw(chart).axes
    assert [(text.get_text(), text.xy) for text in panel.texts] == [("†", (20, 0.6))]
    assert "†" in chart.caption


def test_a_doubt_about_the_baseline_reaches_the_gain_the_verdict_and_the_papers_table():
    found = rows([0.9, 0.8], doubts=[LEAK]) + rows([0.6, 0.7], defense="lfr")
    tables = all_tables(Results(found))
    assert "| 0.850† ± " in as_markdown(tables["table_03"])
    assert wide("table_09", found).LFR["Cora", "VanillaGCN", "our gain"].startswith("-0.200†")
    assert tables["gains"].frame.doubts.tolist() == [LEAK]
    assert "†" in tables["gains"].chart.fitted().caption
    assert verdict("under Mettack", found).record()["doubts"] == LEAK
    assert r"\x_1" not in as_latex(tables["table_03"])
    assert "<b>\\x" not in as_page(tables["table_03"], found)


def test_a_released_row_that_only_the_probe_met_is_marked(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "store")
    write_report(tmp_path, pages=False)
    marked = pd.read_csv(tmp_path / "results.csv").dropna(subset="doubts")
    assert marked[["defense", "doubts"]].to_numpy().tolist() == [["no_hubs", NO_GRADIENT]]


def test_the_suite_says_that_no_gradient_met_a_plug_in(tmp_path):
    command = [f"--config-dir={ROOT}/tests/release/inputs", "attack=suite", "attack.effort=0.02"]
    outcome = run(tmp_path / "out", *TINY, *command, "defense=none,no_hubs")
    doubts = outcome.results.set_index("defense").doubts.fillna("")
    assert (NO_GRADIENT in doubts["no_hubs"], NO_GRADIENT in doubts["none"]) == (True, False)
    assert re.search(f"Doubtful: .*{NO_GRADIENT}", outcome.text)


def test_a_doubt_about_the_data_marks_the_rows_that_were_stored_before_it(tmp_path, monkeypatch):
    assert "†" not in run(tmp_path / "out", *TINY, "seed=0,1").text
    read = Demo.read

    def doubted(self, *folders):
        graph = read(self, *folders)
        return replace(graph, origin=Origin(graph.class_names, graph.edges, doubts=(LEAK,)))

    monkeypatch.setattr(Demo, "read", doubted)
    assert f"Doubtful: {LEAK}" in run(tmp_path / "out", *TINY, "seed=0").text
    assert run(tmp_path / "out", *TINY, "seed=2").results.doubts.tolist() == [LEAK] * 3
    (tmp_path / "out/store/inputs.json").unlink()  # the new row has it by itself
    assert run(tmp_path / "out", "task=report").results.dropna(subset="doubts").seed.tolist() == [2]
