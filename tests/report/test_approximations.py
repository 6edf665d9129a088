"""An approximation fills only what has no exact figure, and is marked wherever it appears."""

import pytest

from lfr.core.caveats import Caveat
from lfr.report.frame import results_frame
from lfr.report.paper.verdicts import verdict_chart
from lfr.report.summary import summary
from tests.report.made_up import (
    as_latex,
    as_markdown,
    as_page,
    finished,
    results,
    rows,
    table,
    verdict,
    wide,
)

GROUPED, CORA = {"attack.grouped": True}, ("Cora", "VanillaGCN")


def targets(right, defense="none", settings=None, splits=(0,), **fields):
    outcomes = [[1] * right + [0] * (40 - right)]
    return [
        row
        for s in splits
        for row in rows(outcomes, "nettack_one", defense, settings, split_seed=s, **fields)
    ]


def test_a_papers_table_takes_one_only_where_it_has_no_exact_cell():
    refused = rows([0], "nettack_one", "prognn", status="skipped", reason="it would take 3 days")
    both = Caveat("grouped"), Caveat("stride")
    strided = targets(30, "prognn", GROUPED | {"defense.stride": 10}, approximations=both)
    found = targets(20) + targets(24, settings=GROUPED, splits=range(5)) + strided + refused
    line = wide("table_01", found).loc[CORA]
    assert (line["Undefended"], line["Pro-GNN"]) == ("0.500", "0.750≈")
    for name in ("table_01", "comparison", "gains"):
        shown = table(name, found)
        assert all(caveat.text in as_markdown(shown) for caveat in both)
        assert r"0$\approx$" in as_latex(shown)
        assert "0≈" in as_page(shown, found)
    assert as_markdown(table("table_01", found)).count("Approximate:") == 1
    assert "≈" in table("gains", found).chart.fitted().caption
    assert "0.750 ≈" in summary(found)
    assert (results_frame(results(found)).approximations != "").sum() == 6


def test_a_verdict_takes_each_split_once_and_the_exact_one_first():
    exact = targets(20, splits=(0, 1)) + targets(24, "lfr", splits=(0, 1))
    grouped = targets(22, "none", GROUPED, range(4)) + targets(22, "lfr", GROUPED, range(4))
    judged = verdict("Nettack-One", exact, grouped)
    assert judged.gain.mean == pytest.approx((0.1 + 0.1 + 0 + 0) / 4)
    assert "split 0, 1, 2, 3;" in judged.scope
    assert "≈" in verdict_chart([judged]).fitted().caption
    assert not verdict("Nettack-One", exact).marks.approximations


def channel(predict, right, clean):
    settings = {"defense.d": 5.0} | ({} if predict == "main" else {"defense.predict": predict})
    found = targets(right, "lfr", settings | GROUPED, range(3))
    return found + [
        r for s in range(3) for r in rows([clean], "none", "lfr", settings, split_seed=s)
    ]


def test_the_channels_have_a_table_and_two_verdicts():
    plain = targets(18, "none", GROUPED, range(6))
    plain += [row for split in range(3) for row in rows([0.84], "none", split_seed=split)]
    others = targets(40, "lfr", {"defense.d": 5.0} | GROUPED, [5]) + targets(40, "lfr", GROUPED)
    assert verdict("low band", plain, others).word == "not run"
    assert verdict("Co-training", plain, others).word == "not run"

    found = plain + others + channel("main", 18, 0.84) + channel("low", 26, 0.81)
    found += channel("both", 22, 0.84)
    low, main = verdict("low band", found), verdict("Co-training", found)
    assert (low.word, main.word) == ("supported", "inconclusive")
    assert (low.gain.mean, low.clean.mean, main.gain.mean) == pytest.approx((0.2, -0.03, 0))
    attacked = finished("channels", found).query("attack != 'none'").set_index("column")["mean"]
    assert attacked.tolist() == pytest.approx([0.45, 0.45, 0.65, 0.55, 0, 0.2])
    assert "clean: -3.0" in as_page(table("channels", found), found)
