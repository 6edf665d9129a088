import re
from dataclasses import replace

import pandas as pd
import pytest

from lfr.core.caveats import WARNINGS
from lfr.core.layout import Layout
from lfr.report.choices import Display
from tests.helpers import ROOT, TINY, run
from tests.report.made_up import (
    as_latex,
    as_markdown,
    curves,
    rows,
    suite,
    table,
)
from tests.report.pdflatex import complaints, needs_pdflatex

PLUG_IN = f"--config-dir={ROOT / 'docs/examples/plugin'}"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    command = ["attack=none,random", "attack.rate=0.1,0.3", "defense=none,jaccard,triangles"]
    outcome = run(
        tmp_path_factory.mktemp("sweep") / "out", PLUG_IN, *TINY, *command, "split_seed=0,1,2"
    )
    assert outcome.status == 0, outcome.text
    return outcome


@pytest.mark.slow
def test_its_means_are_those_of_the_rows_and_nothing_reads_not_run(swept):
    table, keys = (
        pd.read_csv(swept.out / "tables/comparison.csv"),
        ["attack", "attack.rate", "defense"],
    )
    expected = swept.results.fillna({"attack.rate": 0}).groupby(keys).accuracy.agg(["mean", "std"])
    found = table.fillna({"attack.rate": 0}).set_index(keys).sort_index()
    pd.testing.assert_frame_equal(found[["mean", "std"]], expected)
    assert {*table.runs, *table.splits} == {3}
    (markdown,) = swept.out.rglob("*.md")
    assert "not run" not in markdown.read_text()
    assert all(f"{mean:.3f}" in markdown.read_text() for mean in table["mean"])
    page = (swept.out / "report.html").read_text()
    assert page.index("<td>Triangles<td>") < page.index("<img") < page.index("<details")
    assert ("Triangles: this example" in page, page.count("data:image/png")) == (True, 1)
    assert b"/FontFile2" in (swept.out / "figures/comparison.pdf").read_bytes()


@needs_pdflatex
def test_the_latex_compiles_and_fits_the_page(swept, tmp_path):
    hostile = rows([0], dataset="[a]_%&#$^~", status="failed", reason=r"\input{x} <|>") + rows(
        [0.5]
    )
    (tmp_path / "hostile.tex").write_text(
        as_latex(table("comparison", hostile)).replace("tab:", "x:")
    )
    files = [swept.out / "tables/comparison.tex", tmp_path / "hostile.tex"]
    files += sorted((ROOT / "outputs/reference/tables").glob("[!c]*.tex"))
    body = "".join(rf"\input{{{file}}}\clearpage " for file in files)
    assert not complaints(tmp_path, body)
    assert r"\newlabel{tab:comparison}" in (tmp_path / "paper.aux").read_text()
    assert not any(re.search(r"caption\{Table \d", file.read_text()) for file in files)


def scored(**means):
    return [row for name, mean in means.items() for row in rows([mean] * 2, defense=name)]


def test_the_best_is_bold_and_the_second_underlined_whichever_way_it_is_turned():
    found = scored(none=0.5, svd=0.7, mine=0.6) + rows([0.9], "none")
    for layout in (Layout(), Layout(columns=["attack"]), Layout(columns=[])):
        text = as_latex(table("comparison", found, layout=layout))
        assert re.findall(r"\\(textbf|underline)\{([\d.]+)", text) == [
            ("underline", "0.600"),
            ("textbf", "0.700"),
        ]
    assert "| Defense | No attack | Mettack |" in as_markdown(
        table("comparison", found, layout=Layout(columns="attack"))
    )
    gains = table("comparison", found, layout=Layout(baseline="svd")).frame.gain.dropna()
    assert gains.tolist() == pytest.approx([-0.2, -0.1])


def test_every_variant_has_a_cell_and_uneven_counts_are_marked():
    found = [
        row
        for rank in range(14)
        for row in rows(
            [rank / 20] * (1 + (rank > 0)), defense="svd", settings={"defense.rank": rank}
        )
    ]
    found += rows([0.91], backbone="sgc") + rows([0.92], backbone="sgc", data="other")
    text = as_markdown(
        table("comparison", found, rows([0], defense="lfr", status="failed", reason="boom"))
    )
    assert all(f"{row.accuracy:.3f}" in text for row in found)
    assert all(words in text for words in ("rank=13", "1 run on 1 split", "failed", "boom"))


def test_a_wide_table_keeps_rivals_on_one_line():
    def svd(rank, accuracy, **fields):
        return rows([accuracy], defense="svd", settings={"defense.rank": rank}, **fields)

    def undefended(adjacency, accuracy, **fields):
        return rows([accuracy], settings={"protocol.adjacency": adjacency}, **fields)

    found = [row for rank in range(14) for row in svd(rank, rank / 20)]
    found += undefended("raw", 0.3) + undefended("normalized", 0.4)
    found += svd(7, 0.81, backbone="sgc") + undefended("normalized", 0.72, backbone="sgc")
    grid = table("comparison", found).grids[0]
    (line,) = [line for line in grid.lines if line[0][0] == "SGC"]
    cells = dict(zip(grid.header, line, strict=True))
    assert (cells["Undefended"][:2], cells["SVD"][:2]) == (
        ("0.720", ""),
        ("0.810", "defense.rank=7"),
    )
    assert len(grid.lines) == 14 + 2 + 1


def test_a_plug_in_appears_in_the_adaptive_table(tmp_path):
    command = ["experiment=adaptive", "also.defense=triangles", "defense=none,triangles"]
    outcome = run(
        tmp_path / "out",
        PLUG_IN,
        *TINY,
        *command,
        "dataset=demo",
        "attack=prbcd",
        "attack.adaptive=false",
    )
    assert "| Triangles |" in (outcome.out / "tables/adaptive.md").read_text()
    assert not (outcome.out / "tables/table_01.md").exists()


def test_a_copied_card_does_not_pass_for_its_original():
    card = {"title": "LFR", "colour": "#D55E00"}
    display = Display({"defense mine": card, "defense yours": card | {"title": "Yours"}})
    assert [display.title("defense", name) for name in ("lfr", "mine", "yours")] == [
        "LFR",
        "mine",
        "Yours",
    ]


def test_a_robust_backbone_is_not_called_undefended():
    found = [
        row
        for rate in (0.1, 0.2)
        for row in suite(0.5, rate=rate, backbone="rung") + suite(0.4, "jaccard", rate)
    ]
    for name in ("comparison", "leaderboard"):
        shown = table(name, found)
        assert ("RUNG" in as_markdown(shown), "Undefended" in as_markdown(shown)) == (True, False)
        assert [{*lines} for lines in curves(shown).values()] == [{"RUNG", "Jaccard"}]


def test_plug_ins_of_every_kind_appear():
    found = [
        row
        for rate in (0.1, 0.2)
        for defense in ("none", "shield")
        for row in rows([0.5, 0.6], "poke", defense, {"attack.rate": rate}, backbone="net")
    ]
    for name in ("comparison", "gains"):
        shown = table(name, found)
        for text in (as_markdown(shown), as_latex(shown), repr(curves(shown))):
            assert all(word in text for word in ("poke", "shield", "net"))


@pytest.mark.parametrize(("on_the_shared_split", "is_bold"), [(0.70, False), (0.76, True)])
def test_an_easier_split_does_not_make_a_worst_case_bold(on_the_shared_split, is_bold):
    ours = suite(on_the_shared_split, "jaccard") + suite(0.9, "jaccard", split_seed=1)
    text = as_markdown(table("leaderboard", ours, suite(0.75, "svd")))
    assert ("**0.8" in text) == is_bold
    assert "**0.750" not in text


@pytest.mark.parametrize("shift", [0, 2])
def test_best_settings_are_compared_only_on_the_same_targets(shift):
    def ran(correct, defense, lr, first):
        (row,) = rows([correct], "nettack_one", defense, {"backbone.lr": lr, "attack.targets": 4})
        targets = [replace(target, node=target.node + first) for target in row.targets]
        return [row.but(targets=targets)]

    plain, ours = ran([0, 0, 1, 0], "none", 0.01, 0), ran([1, 0, 1, 1], "lfr", 0.1, shift)
    found = table("comparison", plain, ours, layout=Layout(settings="best"))
    assert found.frame["backbone.lr"].tolist() == [0.01, 0.1]
    assert found.frame.gain.dropna().tolist() == ([] if shift else [0.5])
    assert ("**0.750" in as_markdown(found)) == (not shift)
    assert (WARNINGS["other_targets"] in as_markdown(found)) == bool(shift)


def test_a_setting_that_only_one_variant_has_labels_it():
    tuned = {"defense.tuning.attacked": True, "defense.tuning.trials": 20}
    found = table("comparison", rows([0.7], defense="svd"), rows([0.6], "mettack", "svd", tuned))
    (line,) = found.grids[0].frame().to_dict("records")
    assert (line["SVD"], line["SVD tuning.attacked=true tuning.trials=20"]) == ("0.700", "0.600")
    assert "Settings:" not in as_markdown(found)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("attack=random attack.local_budget=0.01", "nly 0 of "),
        ("defense=gnnguard defense.cut=0.1 backbone.weight_decay=0.5", "backbone.weight"),
    ],
)
def test_a_setting_that_was_not_met_is_said_beside_the_figure(tmp_path, overrides, words):
    outcome = run(tmp_path / "out", *TINY, *overrides.split())
    assert words in outcome.text.partition(" *1")[2]
    for name in ("tables/comparison.md", "tables/comparison.csv", "report.html"):
        assert words in (outcome.out / name).read_text()


def test_a_refused_cell_leaves_the_finished_ones_in_the_tables(tmp_path):
    (before,) = run(tmp_path / "out", *TINY, "problem=link").results.accuracy
    outcome = run(tmp_path / "out", *TINY, "problem=link", "problem.metric=f1")
    assert sorted(outcome.results.status) == ["ok", "skipped"]
    assert outcome.results.accuracy.max() == before


def test_a_caption_and_a_label_of_ones_own(tmp_path):
    caption = "Accuracy (%) on Cora's nodes, by $ spent"
    command = [*TINY, "defense=none,jaccard", "defense.threshold=0.01", "seed=0,1"]
    assert run(tmp_path, *command, f"table.caption={caption}", "table.label=mine").status == 0
    latex = (tmp_path / "tables/comparison.tex").read_text()
    assert re.findall(r"\\label\{(.*)\}", latex) == ["tab:mine", "tab:mine_gains"]
    assert "nodes, by" in latex
    assert run(tmp_path, *command, "table.label='a}b'").status == 2
