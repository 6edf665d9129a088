"""A doubtful figure is marked wherever it appears, and is never bold."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lfr.core.caveats import APPROXIMATIONS, MESSAGES, SHORTFALLS, WARNINGS, Caveat
from lfr.core.graph import Origin
from lfr.data import Demo
from lfr.experiment.stored import with_budget_warnings
from lfr.report import figures, write_report
from lfr.report.frame import results_frame
from lfr.report.summary import summary
from lfr.store.result import MemberResult
from tests.helpers import ROOT, TINY, run
from tests.report.made_up import (
    as_latex,
    as_markdown,
    as_page,
    new_nodes,
    results,
    rows,
    suite,
    table,
    verdict,
    wide,
)

LEAK = r"The column <b>\x_1</b> gives 100% of the labels away"
NO_GRADIENT = Caveat("no_gradient").text
RELEASED = Path(__file__).parents[1] / "release/d73b887/store"


def test_it_is_marked_in_every_form_and_the_best_of_the_others_is_bold():
    found = suite(0.5) + suite(0.6, "jaccard") + suite(0.9, "svd", warnings=[Caveat("no_gradient")])
    for shown in (table("comparison", found), table("leaderboard", found)):
        for text, marked, bold in [
            (as_markdown(shown), "0.900†", r"\*\*(0\.\d+)"),
            (as_latex(shown), r"0.900$\dagger$", r"textbf\{(0\.\d+)"),
            (as_page(shown, found), "0.900†", r'class="rank1">(0\.\d+)'),
        ]:
            assert (marked in text, NO_GRADIENT in text) == (True, True)
            assert re.findall(bold, text) == ["0.600"]
        assert shown.frame.query("doubts != ''")["mean"].tolist() == [0.9]
    assert "0.400†" in as_markdown(table("comparison", found))  # its gain
    assert re.search(f"0.900 †1.*\n†1 Doubtful: {NO_GRADIENT}", summary(found))
    assert results_frame(results(found)).query("doubts != ''").defense.tolist() == ["svd"]


def test_a_rise_with_the_budget_is_marked_at_the_larger_one():
    members = [MemberResult("pgd", "adaptive", 0.1, 1, 0.5, 1.0, "")]
    found = suite(0.5, members=members) + suite(0.6, rate=0.2, members=members)
    chart = table("comparison", with_budget_warnings(found)).chart.fitted()
    (panel,) = figures.draw(chart).axes
    assert [(text.get_text(), text.xy) for text in panel.texts] == [("†", (20, 0.6))]
    assert "†" in chart.caption


def test_a_doubt_about_the_baseline_reaches_the_gain_the_verdict_and_the_papers_table():
    found = rows([0.9, 0.8], warnings=[Caveat.of("data", text=LEAK)])
    found += rows([0.6, 0.7], defense="lfr")
    third, gains = table("table_03", found), table("gains", found)
    assert "| 0.850†" in as_markdown(third)
    assert wide("table_09", found).LFR["Cora", "VanillaGCN", "our gain"].startswith("-0.200†")
    assert gains.frame.doubts.tolist() == [LEAK]
    assert "†" in gains.chart.fitted().caption
    assert verdict("under Mettack", found).record()["doubts"] == LEAK
    assert r"\x_1" not in as_latex(third)
    assert "<b>\\x" not in as_page(third, found)


def with_every_caveat():
    """A model for each code, under the attacks of the paper's tables and of all worst cases."""
    values = dict.fromkeys(re.findall(r"\{(\w+)", " ".join(MESSAGES.values())), 1)
    kinds = {"warnings": WARNINGS, "shortfalls": SHORTFALLS, "approximations": APPROXIMATIONS}
    caveats = [(field, code) for field, codes in kinds.items() for code in codes]
    found = rows([0.5, 0.6]) + rows([0.5], "prbcd", settings={"attack.rate": 0.1})
    found += suite(0.5) + suite(0.6, rate=0.2) + new_nodes(0.7) + new_nodes(0.6, local_budget=0.5)
    for number, (field, code) in enumerate(caveats):
        fields = {field: [Caveat.of(code, **values)]}
        accuracy = 0.5 + number / 100
        found += rows([accuracy], "mettack", code, {"attack.rate": 0.1}, **fields)
        found += suite(accuracy, code, **fields) + new_nodes(accuracy, defense=code, **fields)
    return found + rows([0.8, 0.7], defense="lfr", warnings=[Caveat("one_class")])


def test_rewording_every_message_changes_no_number_and_no_mark(monkeypatch):
    def shown():
        found = with_every_caveat()
        names = ["comparison", "gains", "adaptive", "leaderboard", "inductive", "table_09"]
        tables = [table(name, found) for name in names]
        cells = [
            cell for one in tables for grid in one.grids for line in grid.lines for cell in line
        ]
        frames = [results_frame(results(found)).drop(columns="key"), *(t.frame for t in tables)]
        for frame in frames:
            for name in {"doubts", "gain_doubts", "approximations", "reason", "flags"} & {*frame}:
                frame[name] = frame[name].fillna("") != ""
        console = re.findall(r"\d\.\d+|[†≈*](?=\d| )", summary(found).partition("\n†1")[0])
        printed = [(cell.text, cell.rank, bool(cell.footnote)) for cell in cells]
        return printed, console, [frame.to_csv() for frame in frames], summary(found)

    *before, wording = shown()
    for code in MESSAGES:
        monkeypatch.setitem(MESSAGES, code, "other words")
    *after, rewording = shown()
    assert (after == before, wording == rewording) == (True, False)
    assert sum("†" in text for text, *_ in before[0]) > 3 * len(WARNINGS)


def test_rewording_every_message_changes_no_mark_of_a_released_store(tmp_path, monkeypatch):
    def marked(name):
        shutil.copytree(RELEASED, tmp_path / name / "store")
        write_report(tmp_path / name, pages=False)
        texts = (path.read_text() for path in sorted((tmp_path / name).glob("tables/*.md")))
        lines = (line for text in texts for line in text.splitlines() if line.startswith("|"))
        return re.sub("<sup>.*?</sup>", "", "".join(lines))

    before = marked("before")
    for code in MESSAGES:
        monkeypatch.setitem(MESSAGES, code, "other words")
    assert (marked("after"), "†" in before) == (before, True)


def test_a_released_row_that_only_the_probe_met_is_marked(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "store")
    write_report(tmp_path, pages=False)
    marked = pd.read_csv(tmp_path / "outdated.csv").dropna(subset="doubts")  # an earlier suite's
    assert marked.defense[marked.doubts.str.contains(NO_GRADIENT)].tolist() == ["no_hubs"]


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
