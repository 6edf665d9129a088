"""The keys under `table`, and the files that a command writes."""

import html
import re

import numpy as np
import pytest
from scipy import stats

from lfr.core.layout import Layout
from lfr.report import figures
from lfr.report.findings import PHRASES, finding
from tests.helpers import TINY, run
from tests.report.made_up import as_latex, as_markdown, curves, results, rows, table
from tests.report.pdflatex import complaints, needs_pdflatex

NOISE = np.random.default_rng(0).normal(0, 0.01, (9, 5))


def on_splits(mean, noise, attack="mettack", defense="none", settings=None, **fields):
    return [
        row
        for split, accuracy in enumerate((mean + NOISE[noise]).tolist())
        for row in rows([accuracy], attack, defense, settings, split_seed=split, **fields)
    ]


def attacks():
    found = on_splits(0.8, 0, "none")
    for number, (attack, harm) in enumerate({"random": 0.3, "dice": 0.6, "mine": 2}.items(), 1):
        for rate in (0.1, 0.2):
            found += on_splits(0.8 - harm * rate, number, attack, settings={"attack.rate": rate})
    return found


def test_among_attacks_the_lowest_of_each_budget_is_bold_and_they_share_a_panel():
    shown = table("comparison", attacks(), layout=Layout(compare="attack"))
    grid = shown.grids[0]
    assert grid.header == ["Budget", "No attack", "DICE", "mine", "Random"]
    assert [[cell.rank for cell in line[1:]] for line in grid.lines] == [[0, 2, 1, 0]] * 2
    assert len(shown.frame) == 7
    (panel,) = curves(shown).values()
    assert {name: [*curve] for name, curve in panel.items()} == {
        name: [0, 10, 20] for name in ("DICE", "mine", "Random")
    }


def test_the_rates_can_go_across_and_the_attacks_down():
    layout = Layout(compare="attack", columns="attack.rate", only=["mine", "random"])
    grid = table("comparison", attacks(), layout=layout).grids[0]
    assert grid.header == ["Attack", "Edges 10 %", "Edges 20 %"]
    assert [(line[0].text, line[1].rank) for line in grid.lines] == [("mine", 1), ("Random", 0)]


def test_attacks_with_other_threats_or_targets_are_no_rivals():
    evading = on_splits(0.1, 4, "pgd", settings={"attack.rate": 0.1, "attack.mode": "evasion"})
    targeted = rows([[0, 0]], "nettack_one", settings={"attack.budget": 1, "attack.targets": 2})
    shown = table("comparison", attacks(), evading, targeted, layout=Layout(compare="attack"))
    grid = shown.grids[0]
    bold = [grid.header[n] for line in grid.lines for n, cell in enumerate(line) if cell.rank == 1]
    assert (len(grid.lines), bold) == (4, ["mine", "mine"])
    assert shown.frame.query("attack == 'nettack_one'").gain.isna().all()


def test_a_gain_has_the_paired_p_value_and_stars_only_if_asked():
    found = on_splits(0.7, 0) + on_splits(0.8, 1, defense="svd") + on_splits(0.7, 2, defense="lfr")
    plain, starred = (table("comparison", found, layout=Layout(stars=on)) for on in (False, True))
    expected = [stats.ttest_rel(NOISE[n] + gain, NOISE[0]).pvalue for n, gain in ((2, 0), (1, 0.1))]
    assert plain.frame.p_value.dropna().tolist() == pytest.approx(expected)
    assert f"p = {expected[0]:.3f}" in as_markdown(plain)
    assert [cell.stars for cell in starred.grids[0].lines[0][1:]] == ["", "", "***"]
    assert "\\*" not in as_markdown(plain)


def test_percent_changes_what_is_printed_and_no_csv():
    found = rows([0.812, 0.814]) + rows([0.9, 0.9], defense="lfr")
    for name in ("comparison", "table_09"):
        plain, percent = (table(name, found, layout=Layout(percent=on)) for on in (False, True))
        assert percent.frame.equals(plain.frame)
        assert re.search(r"81\.3‡? ± 0\.1", as_markdown(percent))
        assert "8.7 " in as_markdown(percent)
    assert "77.1 ± 1.0" in as_markdown(percent)  # the paper's


def test_only_filters_and_orders_and_the_rest_shrink_no_line():
    found = on_splits(0.7, 0) + on_splits(0.8, 1, defense="lfr") + rows([0.9], defense="svd")
    found += on_splits(0.75, 2, defense="lfr_noshare") + rows([0.9], "none")
    shown = table("comparison", found, layout=Layout(only=["lfr_noshare", "lfr", "mettack"]))
    assert shown.grids[0].columns == ["LFR-NoShare", "LFR"]
    assert (shown.frame.splits.tolist(), shown.frame.gain.count()) == ([5, 5], 2)


def published(accuracy, flips, name):
    file = {"flips_from_file": True, "attack_key": name, "flips": flips, "clean_edges": 5069}
    return rows([accuracy], "precomputed", settings={"attack.path": f"a/{name}.npz"}, **file)


def test_a_files_rate_is_counted_from_its_flips():
    found = rows([0.8], "none") + published(0.5, 1267, "high") + published(0.7, 506, "low")
    shown = table("comparison", found)
    assert curves(shown) == {"Cora\nPrecomputed": {"VanillaGCN": {0: 0.8, 10: 0.7, 25: 0.5}}}
    assert shown.frame["attack.rate"].dropna().tolist() == [0.1, 0.25]
    assert ".npz" not in as_markdown(shown)


def test_two_files_of_one_rate_keep_their_names_and_join_no_curve():
    found = published(0.5, 1267, "high") + published(0.7, 506, "low") + published(0.6, 506, "other")
    shown = table("comparison", found)
    assert all(name in as_markdown(shown) for name in ("low.npz", "other.npz"))
    assert not curves(shown)


def test_panels_of_one_quantity_share_their_axis():
    panels = figures.draw(table("comparison", attacks()).chart).axes
    assert (len(panels), len({panel.get_ylim() for panel in panels})) == (3, 1)


def test_the_finding_sorts_the_contestants_by_their_intervals():
    found = on_splits(0.7, 0) + on_splits(0.8, 1, defense="svd") + on_splits(0.7, 2, defense="lfr")
    sentence = finding(results(found, on_splits(0.5, 3, defense="jaccard")))
    assert re.search(
        "higher with SVD.*lower with Jaccard.*not clearly different with LFR", sentence
    )
    assert not finding(results(on_splits(0.7, 0)))


@needs_pdflatex
def test_both_floats_fit_a_page(tmp_path):
    layout = Layout(compare="attack", baseline="mine", percent=True, stars=True)
    text = as_latex(table("comparison", attacks(), layout=layout))
    assert (text.count(r"\begin{table"), complaints(tmp_path, text, 345)) == (2, [])


@pytest.mark.slow
def test_a_sweep_writes_what_was_asked_for_and_a_report_all_that_has_rows(tmp_path):
    def csvs():
        return sorted(path.stem for path in out.rglob("*.csv") if path.stem != "plan")

    command = [*TINY, "attack=none,random", "defense=none,jaccard"]
    out = run(tmp_path / "out", *command).out
    assert csvs() == ["comparison", "results"]
    assert " ".join(command) in html.unescape((out / "report.html").read_text())
    assert "only names jacard" in run(out, "task=report", "table.only=[jacard]").text
    assert csvs() == ["comparison", "gains", "results"]
    before = (out / "tables/gains.md").read_text()
    run(out, *command, "seed=1")
    assert (out / "tables/gains.md").read_text() != before


def test_the_finding_claims_nothing_of_a_difference_that_it_could_not_test():
    once = on_splits(0.5, 0)[:1] + on_splits(0.8, 1, defense="svd")[:1]
    sentence = finding(results(once))
    assert "SVD" in sentence
    assert not any(phrase in sentence for phrase in PHRASES.values())
