"""One rule for a mean: splits weigh equally, and a gain is the difference of the printed means."""

import re

import numpy as np
import pytest

from lfr.core.layout import Layout
from lfr.report.summary import summary
from tests.report.made_up import as_markdown, finished, rows, table

DEFENSES = ("none", "jaccard", "gnnguard", "lfr", "lfr_noshare")


def uneven(rng, attack, defense, settings=None, **names):
    """Some of four splits, each with some of six seeds, and some of those failed."""
    found = []
    for split in np.flatnonzero(rng.random(4) < 0.85).tolist():
        scores = (rng.random(6) * 0.2 + 0.15 * split + 0.2).tolist()
        if attack.startswith("nettack"):
            scores = (rng.random((6, 10)) < 0.5).tolist()
        runs = rows(scores, attack, defense, settings, split_seed=split, split=str(split), **names)
        found += [run for run in runs if rng.random() < 0.6]
    return [
        run.but(status="failed", accuracy=None) if rng.random() < 0.05 else run for run in found
    ]


def numbers(grid):
    """The first number of each cell, by the labels of its line and by its column."""
    side = len(grid.side)
    return {
        tuple(cell.text for cell in line[:side]): {
            column: float(re.match(r"-?[\d.]+", cell.text)[0])
            for column, cell in zip(grid.columns, line[side:], strict=True)
            if re.match(r"-?\d", cell.text)
        }
        for line in grid.lines
    }


@pytest.mark.parametrize(
    ("layout", "baseline"),
    [
        (Layout(), "Undefended"),
        (Layout(baseline="jaccard", percent=True), "Jaccard"),
        (Layout(settings="best"), "Undefended"),
        (Layout(compare="attack"), "No attack"),
        (Layout(compare="attack", baseline="dice"), "DICE"),
    ],
)
def test_in_the_comparison_every_gain_is_the_difference_of_its_printed_means(layout, baseline):
    checked = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        found = []
        for defense in DEFENSES[:3]:
            found += uneven(rng, "none", defense) + uneven(rng, "nettack_one", defense)
            for attack, rate in (("mettack", 0.1), ("mettack", 0.2), ("dice", 0.1)):
                found += uneven(rng, attack, defense, {"attack.rate": rate})
        means, gains = map(numbers, table("comparison", found, layout=layout).grids)
        for line, cells in gains.items():
            for column, gain in cells.items():
                difference = means[line][column] - means[line][baseline]
                assert gain == pytest.approx(difference, abs=0.151 if layout.percent else 0.00151)
                checked += 1
    assert checked > 40


@pytest.mark.parametrize("seed", range(12))
def test_so_it_is_in_the_papers_tables_and_the_projects(seed):
    rng = np.random.default_rng(seed)
    found = []
    for defense in DEFENSES:
        found += uneven(rng, "mettack", defense) + uneven(rng, "nettack_one", defense)
        for attack in ("none", "mettack"):
            found += uneven(rng, attack, defense, dataset="wisconsin", data="w")
        found += uneven(rng, "pgd", defense, problem="link", metric="roc_auc")
    pairs = []
    for name, over in (("table_09", "Undefended"), ("table_11", "Undefended, {}")):
        lines = numbers(table(name, found).grids[0])
        for (*place, source), cells in lines.items():
            for column, gain in cells.items() if source == "our gain" else ():
                ours = lines[*place, "ours"]
                pairs.append((gain, ours[column] - ours[over.format(column.split()[-1])]))
    for cells in numbers(table("appendix_g", found).grids[0]).values():
        pairs.append((cells["Gain"], cells["LFR"] - cells["Undefended"]))
    controls = numbers(table("controls", found).grids[0])
    plain, ours = (controls["Cora", "paper", model] for model in ("GCN", "LFR"))
    pairs.append((ours["Nettack-One: gain"], ours["Nettack-One"] - plain["Nettack-One"]))
    gains, differences = zip(*pairs, strict=True)
    assert len(gains) > 3
    assert gains == pytest.approx(differences, abs=0.00151)
    # The table of gains has the comparison's values.
    compared = table("comparison", found).frame.gain.dropna()
    assert {*finished("gains", found)["mean"]} <= {*compared}


def test_splits_weigh_equally_in_the_table_and_in_the_console():
    found = rows([0.9] * 5) + rows([0.5], split_seed=1)
    assert table("comparison", found).frame["mean"].tolist() == pytest.approx([0.7])
    assert " 0.700 " in summary(found)


def test_rivals_are_on_the_splits_that_they_share():
    plain = rows([0.5]) + rows([0.9], split_seed=1)
    shown = table("comparison", plain, rows([0.6], defense="svd"))
    assert shown.frame[["mean", "splits"]].to_numpy().tolist() == [[0.5, 1], [0.6, 1]]
    assert "**0.600**" in as_markdown(shown)


def test_one_that_shares_no_split_is_shown_but_has_no_rank_and_no_gain():
    found = rows([0.5]) + rows([0.6], defense="lfr") + rows([0.9], defense="svd", split_seed=1)
    shown = table("comparison", found)
    assert shown.frame.gain.isna().tolist() == [True, False, True]
    assert re.findall(r"\*\*(0\.\d+)", as_markdown(shown)) == ["0.600"]
    assert "0.900<sup>" in as_markdown(shown)


def test_a_failure_on_a_split_that_is_left_out_still_shows():
    plain = rows([0.5]) + rows([0.9], split_seed=1)
    svd = rows([0.6], defense="svd") + rows([0], "mettack", "svd", split_seed=1, status="failed")
    assert table("comparison", plain, svd).frame.status.tolist() == ["ok", "partial"]
