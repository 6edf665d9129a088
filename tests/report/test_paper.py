"""The paper's tables hold their own cells, and say only what the rows bear out."""

import re
from itertools import product

import numpy as np
import pytest

from lfr.report.paper import layouts
from tests.helpers import ROOT
from tests.report.made_up import (
    as_latex,
    as_markdown,
    as_page,
    on,
    pair,
    rows,
    table,
    verdict,
    wide,
)
from tests.report.pdflatex import complaints, needs_pdflatex

CORA = "Cora", "VanillaGCN"


@pytest.mark.parametrize(
    ("gains", "outcome", "agrees"),
    [
        ([0.019, 0.021, 0.023], "reproduced", {True}),
        ([0.005, 0.006, 0.007], "smaller", {False}),
        ([-0.002, 0.0, 0.002], "not found", {False}),
        ([-0.019, -0.021, -0.023], "reversed", {False}),
        ([-0.1, -0.02, 0.06], "unclear", {None}),
        ([-0.02], "unclear", {None}),
    ],
)
def test_only_the_papers_sign_and_size_reproduce_its_gain(gains, outcome, agrees):
    """Around 0.79, each of our figures lies within the paper's own ±."""
    found = pair([gains], plain=0.79)
    shown = table("table_09", found)
    assert wide("table_09", found).LFR[*CORA, "outcome"] == outcome
    assert {*shown.frame.query("column == 'LFR' and runs > 0").agrees} == agrees
    for text in (as_markdown(shown), as_latex(shown), as_page(shown, found)):
        assert ("reproduced" in text.lower()) == (outcome == "reproduced")


def test_with_every_gain_reversed_table_11_reproduces_nothing():
    found = [
        row
        for dataset in ("wisconsin", "chameleon")
        for attack, plain in (("none", 0.52), ("mettack", 0.48))
        for defense, loss in (("none", 0), ("gnnguard", 0.03), ("lfr", 0.03))
        for row in rows(plain - loss + np.arange(3) / 1000, attack, defense, **on(dataset))
    ]
    text = as_markdown(table("table_11", found))
    assert (text.count("| reversed"), "reproduced" in text.lower()) == (7, False)


def test_table_8_compares_conclusions_and_table_10_nothing():
    same = pair([[0.01, -0.01, 0.0]], "none", **on("cora"))
    differing = pair([[0.1, 0.11, 0.12]], "none", **on("citeseer"))
    conclusions = wide("table_08", same, differing).loc["conclusion"]
    assert conclusions.tolist() == ["same", "opposite"]
    timed = rows([0], measure="spectrum_time", measured={"spectrum_seconds": 2.351})
    assert wide("table_10", timed).Cora.to_dict() == {"ours": "2.351", "paper": "2.351"}
    assert table("table_10", timed).frame.agrees.isna().all()


def test_a_table_holds_its_experiments_cells_and_nothing_else():
    own = rows([0.7]) + rows([0.6], defense="lfr")
    strays = [
        rows([0.11], protocol="released"),
        rows([0.12], settings={"attack.rate": 0.2}),
        rows([0.13], defense="svd", settings={"attack.rate": 0.2}),
        rows([0.14], defense="lfr", settings={"defense.predict": "low"}),
        rows([0.15], defense="mine"),
        rows([0.16], **on("files")),
        rows([0.17], defense="jaccard", data="another graph"),
    ]
    assert wide("table_03", own, *strays).equals(wide("table_03", own))
    assert wide("table_03", own).shape == (1, 7)
    assert wide("table_03", strays[5]).Undefended.to_dict() == {("files", "VanillaGCN"): "0.160‡"}


def test_a_table_has_one_split_and_five_runs_and_marks_a_cell_with_fewer():
    plain = rows([0.5] * 5 + [0.9]) + rows([0.9], split_seed=1)
    found = plain + rows([0.6], defense="svd") + rows([0.99], defense="lfr", split_seed=1)
    line = wide("table_03", found + rows([0.4], defense="jaccard")).loc[CORA]
    assert line[["Undefended", "SVD", "LFR"]].tolist() == ["0.500 ± 0.000", "0.600‡", "–"]
    assert table("table_03", found).frame.query("runs > 0").runs.tolist() == [6, 1, 1, 1]


def test_nettack_one_has_one_run():
    found = rows([[1, 0], [1, 1]], "nettack_one") + rows([[1, 0], [1, 1]], "nettack_multi")
    assert wide("table_01", found).Undefended[CORA] == "0.500"
    assert wide("table_02", found).Undefended[CORA] == "0.750‡ ± 0.354"


def test_a_tuned_threshold_is_in_the_note_and_the_csv():
    found = rows([[1, 0]], "nettack_one", "jaccard", chosen={"threshold": 0.03})
    shown = table("table_01", found)
    assert wide("table_01", found).Jaccard[CORA] == "0.500"
    assert "threshold: 0.03" in shown.grids[0].note
    assert shown.frame["chosen.threshold"].dropna().tolist() == [0.03]


def test_a_slice_has_only_its_lines_and_clean_rows_add_none():
    found = rows([0.7], **on("citeseer", "sgc")) + rows([0.8], "none")
    assert wide("table_03", found).index.tolist() == [("Citeseer", "SGC")]
    assert not table("table_01", found).has_rows


def test_only_the_layouts_name_a_method_a_threat_or_a_dataset():
    names = {path.stem for group in ("dataset", "backbone", "attack", "defense")
             for path in (ROOT / "conf" / group).glob("*.yaml")} - {"none"}  # fmt: skip
    names.remove("published")  # also a key of the layouts
    assert {*layouts()["datasets"], *layouts()["backbones"]} < names
    names |= {"features", "injection"}  # nor a threat
    for path in (ROOT / "lfr/report").rglob("*.py"):
        assert not names & {*re.findall(r'"(\w+)"', path.read_text("utf-8"))}, path


@needs_pdflatex
@pytest.mark.parametrize(("runs", "size"), [(5, "8"), (4, "7")])
def test_the_largest_table_is_one_float_that_fits_when_all_tie(tmp_path, runs, size):
    spec = layouts()["tables"]["table_02"]
    found = [
        rows(
            [0.5, 0.6, 0.55, 0.55, 0.55][:runs],
            column.get("attack", "nettack_multi"),
            column["defense"],
            settings,
            **fields,
        )
        for dataset, backbone in product(spec["lines"]["dataset"], spec["lines"]["backbone"])
        for column in spec["columns"].values()
        for settings in [{"attack.grouped": column["defense"] == "prognn"}]
        for fields in [on(dataset, backbone) | {"chosen": {"threshold": 0.03}}]
    ]
    text = as_latex(table("table_02", *found))
    assert (text.count(r"\begin{table"), text.count("0.550"), "resize" in text) == (1, 175, False)
    assert not complaints(tmp_path, text)
    assert re.findall(r"fontsize\{(\d+)", text) == [size]
    whole = [line for line in text.splitlines() if line.count("0.550") == line.count(r"\pm") == 7]
    assert len(whole) == 25  # nothing wraps


def test_noshare_is_judged_at_the_same_d():
    tuned = rows([0.9], defense="lfr", settings={"defense.d": "auto"})
    shared = rows([0.7], defense="lfr", settings={"defense.d": 5.0})
    apart = rows([0.72], defense="lfr_noshare", settings={"defense.d": 5.0})
    found = verdict("NoShare", tuned, shared, apart)
    assert found.gain.mean == pytest.approx(-0.02)
    assert found.settings == "defense.d=5"
    assert verdict("NoShare", tuned, apart).word == "not run"


def test_a_verdict_names_the_settings_that_are_not_the_shipped_ones():
    weak = pair([[0.01], [0.02]], settings={"attack.rate": 0.02})
    usual = pair([[0.01], [0.02]], settings={"attack.rate": 0.1}, **on("citeseer"))
    claim = "backbone under Mettack"
    assert verdict(claim, usual).record()["settings"] == ""
    assert verdict(claim, weak, usual).record()["settings"] == "attack.rate=0.02 on Cora"
    assert "With attack.rate=0.02." in as_page(table("comparison", weak), weak)


def test_the_reader_is_told_what_one_split_cannot_show():
    one, several = pair([[0.01, 0.02, 0.03]]), pair([[0.01], [0.02]])
    assert "one split" in as_markdown(table("table_09", one))
    assert "needs several splits" in as_page(table("comparison", one), one)
    assert "needs several splits" not in as_page(table("comparison", several), several)
