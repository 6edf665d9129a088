"""A doubtful figure is marked wherever it appears, and is never bold."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from lfr.core.graph import Origin
from lfr.data import Demo
from lfr.report import all_tables, plots, summary, write_report
from lfr.report.comparison import comparison
from lfr.report.curves import budget_curves
from lfr.report.doubts import doubts_of, with_rises
from lfr.report.page import page
from lfr.report.results import results_table
from lfr.report.variants import Results
from lfr.report.verdicts import verdicts
from lfr.robustness.suite import NO_GRADIENT, RISES, TRANSFER_WINS, Score, weak_signs
from tests.helpers import ROOT, TINY, run
from tests.report.test_tables import rows

LEAK = r"The column <b>\x_1</b> gives 100% of the labels away"
RELEASED = Path(__file__).parents[1] / "release/d73b887/store"


def suite(accuracy, defense="none", rate=0.1, adaptive=("pgd", "probe"), **fields):
    settings = {"attack.mode": "evasion", "attack.rate": rate, "attack.effort": 1.0}
    members = [
        {"attack": name, "kind": "adaptive", "accuracy": accuracy if name in adaptive else None}
        for name in ("pgd", "probe")
    ]
    return rows([accuracy], "suite", defense, settings, members=members, **fields)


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
    results = Results(found)
    for table in (comparison(results), all_tables(results)["leaderboard"]):
        html = page(found, [], [table], [])
        for text, marked, bold in [
            (table.markdown(), "0.900†", r"\*\*(0\.\d+)"),
            (table.latex(), r"0.900\dag{}", r"textbf\{(0\.\d+)"),
            (html, "0.900†", r'class="rank1">(0\.\d+)'),
        ]:
            assert (marked in text, words in text) == (True, True)
            assert re.findall(bold, text) == ["0.600"]
        assert table.frame().query("doubts != ''")["mean"].tolist() == [0.9]
    assert "0.400†" in comparison(results).markdown()  # its gain
    assert re.search(f"0.900 †1.*\n†1 Doubtful: .*{words}", summary(found))
    assert results_table(found).query("doubts != ''").defense.tolist() == ["svd"]


def test_a_model_that_ignores_edges_and_a_short_budget_raise_no_doubt():
    ignoring = suite(0.6, backbone="mlp", adaptive=[])
    assert not doubts_of(ignoring + rows([0.5], reason="1 target(s) of degree 0"))


def test_the_probe_alone_is_a_sign_in_an_audit_too():
    scores = [Score("random", "control", 0.1, 0.8), Score("probe", "adaptive", 0.1, 0.6)]
    assert weak_signs(scores, 0.1) == [NO_GRADIENT]
    assert weak_signs([*scores, Score("pgd", "adaptive", 0.1, 0.7)], 0.1) == []


def test_a_rise_with_the_budget_is_marked_at_the_larger_one():
    found = with_rises(suite(0.5) + suite(0.6, rate=0.2) + suite(0.7, "svd", rate=0.3))
    assert [doubts_of([row]) for row in found] == [(), (RISES,), ()]
    results = Results(found)
    curves = budget_curves(results)
    assert [curve.doubtful for lines in curves.values() for curve in lines.values()] == [{0.2}]
    assert "†" in plots.curve_chart("", "", curves, results.display).caption


def test_a_doubt_about_the_baseline_reaches_the_gain_the_verdict_and_the_papers_table():
    found = rows([0.9, 0.8], doubts=[LEAK]) + rows([0.6, 0.7], defense="lfr")
    results = Results(found)
    tables = all_tables(results)
    assert "| 0.850† ± " in tables["table_03"].markdown()
    assert tables["gains"].frame().doubts.tolist() == [LEAK]
    assert "†" in plots.gain_chart(tables["gains"]).caption
    assert [v.record()["doubts"] for v in verdicts(results) if v.gain] == [LEAK]
    assert r"\x_1" not in tables["table_03"].latex()
    assert "<b>\\x" not in page(found, verdicts(results), [tables["table_03"]], [])


def test_a_released_row_that_only_the_probe_met_is_marked(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "store")
    write_report(tmp_path, pages=False)
    marked = pd.read_csv(tmp_path / "results.csv").dropna(subset="doubts")
    assert marked[["defense", "doubts"]].to_numpy().tolist() == [["no_hubs", NO_GRADIENT]]


def test_the_suite_says_that_no_gradient_met_a_plug_in(tmp_path):
    command = [f"--config-dir={ROOT}/docs/examples/plugin", "attack=suite", "attack.effort=0.02"]
    outcome = run(tmp_path / "out", *TINY, *command, "defense=none,triangles")
    doubts = outcome.results.set_index("defense").doubts.fillna("")
    assert (NO_GRADIENT in doubts["triangles"], NO_GRADIENT in doubts["none"]) == (True, False)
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
