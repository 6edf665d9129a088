import numpy as np
import pytest
from scipy import stats

from lfr.core.caveats import Caveat
from lfr.report.statistics import Estimate, combined
from tests.report.made_up import (
    as_latex,
    as_markdown,
    curves,
    finished,
    rows,
    table,
    wide,
)


def test_mean_deviation_count_and_the_papers_value():
    found = table("table_09", rows([0.7, 0.8, 0.9]))
    entry = found.frame.iloc[0]
    assert entry[["mean", "std", "runs", "paper"]].tolist() == pytest.approx([0.8, 0.1, 3, 0.771])
    assert entry.difference == pytest.approx(0.029)
    assert "| ours | 0.800‡ ± 0.100 | – | – |" in as_markdown(found)
    assert "| paper | 0.771 ± 0.010 |" in as_markdown(found)
    assert r"ours & 0.800$\ddagger$ $\pm$ 0.100" in as_latex(found)


def test_missing_failed_and_skipped_cells_say_so():
    frame = table(
        "table_03",
        rows([0], defense="svd", status="failed", reason="boom"),
        rows([0], defense="prognn", status="skipped", reason="needs 30 GB"),
        rows([0.5], defense="lfr"),
        rows([0], defense="lfr", status="failed", reason="boom", seed=1),
    ).frame
    assert len(frame) == 5 * 5 * 7
    line = frame[:7].set_index("column")
    assert line.status[["Jaccard", "SVD", "Pro-GNN", "LFR"]].tolist() == [
        "not run",
        "failed",
        "skipped",
        "partial",
    ]
    assert line.reason["Pro-GNN"] == "needs 30 GB"
    assert line["mean"].dropna().to_dict() == {"LFR": 0.5}


def test_the_long_form_averages_nothing_but_seeds():
    def lfr(accuracy, d="auto", **fields):
        return rows([accuracy], defense="lfr", settings={"defense.d": d}, **fields)

    groups = [lfr(0.9, 10.0), lfr(0.1), lfr(0.2, 50.0, protocol="released"), lfr(0.3, split_seed=1)]
    frame = finished("table_03", *groups)
    assert list(zip(frame.protocol, frame.settings, frame["mean"], strict=True)) == [
        ("paper", "", 0.1),
        ("paper", "split_seed=1", 0.3),
        ("paper", "defense.d=10", 0.9),
        ("released", "", 0.2),
    ]
    # The flattering variant is never chosen, nor another protocol or split.
    assert wide("table_03", *groups).LFR.tolist() == ["0.100‡"]
    assert "0.900‡<sup>a</sup>" in as_markdown(table("table_03", groups[0]))
    assert set(finished("table_03", lfr(0.1), lfr(0.2, data="e")).settings) == {"data=d", "data=e"}


def test_ablations_and_our_own_defense_stay_out_of_the_papers_columns():
    high = rows([0.4], defense="lfr", settings={"defense.band": "high", "defense.filter": "fixed"})
    assert finished("table_03", high, rows([0.9], defense="lfr_screen")).empty
    assert finished("table_05", high).column.tolist() == ["high, fixed"]


def test_table_8_averages_the_t_test_over_backbones():
    runs = {"gcn": ([0.8, 0.82, 0.81], [0.83, 0.82, 0.85]), "sgc": ([0.7, 0.72], [0.71, 0.7])}
    groups = [
        rows(values, "none", defense, backbone=backbone)
        for backbone, both in runs.items()
        for defense, values in zip(("none", "lfr"), both, strict=True)
    ]
    (entry,) = finished("table_08", *groups).itertuples()
    assert entry.mean == pytest.approx(np.mean([stats.ttest_ind(*r).pvalue for r in runs.values()]))
    assert (entry.runs, entry.paper) == (2, 0.610)


def test_gains_are_paired_by_seed_and_only_like_with_like():
    plain, defended = [0.70, 0.75, 0.80], [0.72, 0.76, 0.83]
    other = rows([0.1] * 3, defense="svd", settings={"backbone.hidden": 16})
    (gain,) = finished("gains", rows(plain), rows(defended, defense="lfr"), other).itertuples()
    expected = stats.ttest_rel(defended, plain).confidence_interval()
    assert (gain.mean, gain.low, gain.high, gain.runs) == pytest.approx((0.02, *expected, 3))
    assert gain.p_value == pytest.approx(stats.ttest_rel(defended, plain).pvalue)


def test_on_one_split_other_seeds_get_welchs_interval():
    plain, defended = [0.70, 0.75, 0.80], [0.72, 0.76, 0.83, 0.99]
    (gain,) = finished("gains", rows(plain), rows(defended, defense="lfr")).itertuples()
    welch = stats.ttest_ind(defended, plain, equal_var=False)
    assert (gain.low, gain.high, gain.p_value) == pytest.approx(
        (*welch.confidence_interval(), welch.pvalue)
    )


def test_targets_pool_over_splits_and_their_seeds_count_once():
    saved = [2, 10, 24]  # of 40 targets, on each split
    groups = [
        rows([[1] * right + [0] * (40 - right)] * 2, "nettack_one", defense, split_seed=split)
        for split in range(3)
        for defense, right in (("none", 10), ("lfr", 10 + saved[split]))
    ]
    frame = finished("controls", *groups).set_index(["model", "column"])
    gain = frame.loc["LFR", "Nettack-One: gain"]
    expected = stats.ttest_1samp(np.array(saved) / 40, 0).confidence_interval()
    assert (gain["mean"], gain.runs, gain.low, gain.high) == pytest.approx((0.3, 120, *expected))
    assert frame.loc["GCN", "Nettack-One"]["mean"] == 0.25
    assert finished("gains", *groups).reason.tolist() == ["3 splits"]
    assert finished("gains", *groups[:2]).reason.tolist() == ["1 split"]


def test_combining_two_estimates_is_welchs_interval():
    first, second = [0.1, 0.3, 0.2], [0.0, 0.5, 0.1, 0.9]
    welch = stats.ttest_ind(first, -np.array(second), equal_var=False).confidence_interval()
    assert combined(map(Estimate.of, (first, second))).interval == pytest.approx(
        np.array(welch) / 2
    )


def test_a_cell_that_did_not_run_is_a_dash_and_the_csv_estimates_its_time():
    epoch = {"measure": "epoch_time", "measured": {"epoch_seconds": 5.4}}
    timed = rows([0], "none", "prognn", {"defense.epochs": 1000}, **epoch)
    priced = rows([0], "nettack_one", "svd", status="skipped", reason="it would take 9 h")
    found = table("table_01", timed, priced)
    assert {cell.text for line in found.grids[0].lines for cell in line[2:]} == {"–"}
    # 40 targets of 1.5 hours
    assert found.frame.reason.value_counts()[["about 2 days", "it would take 9 h"]].tolist() == [
        5,
        1,
    ]


def test_the_adaptive_table_takes_the_worst_attack_of_each_budget():
    def attacked(accuracy, attack, rate, **styles):
        settings = {"attack.rate": rate} | {f"attack.{k}": v for k, v in styles.items()}
        return rows([accuracy], attack, "jaccard", settings)

    frame = finished(
        "adaptive",
        attacked(0.8, "mettack", 0.1, evade="none"),
        attacked(0.6, "mettack", 0.1, evade="strictest"),
        attacked(0.7, "prbcd", 0.1, mode="evasion"),
        attacked(0.5, "prbcd", 0.2, mode="evasion"),
        rows([0.65], "none", backbone="mlp"),
    )
    assert frame["mean"].tolist() == [0.6, 0.65, 0.5, 0.65]
    assert (frame.worst_attack.iloc[0], frame.attacks.iloc[0]) == (
        "mettack attack.evade=strictest",
        3,
    )


def test_a_worst_case_over_fewer_attacks_than_its_rivals_is_marked_and_not_drawn():
    def met(defense, accuracy, attack, status="ok", **styles):
        settings = {"attack.rate": 0.1} | {f"attack.{k}": v for k, v in styles.items()}
        return rows([accuracy], attack, defense, settings, status=status)

    found = table(
        "adaptive",
        *(met(name, 0.8, "mettack") for name in ("none", "jaccard", "gnnguard", "prognn", "mine")),
        *(met(name, 0.6, "prbcd") for name in ("none", "jaccard", "gnnguard", "mine")),
        met("jaccard", 0.7, "mettack", evade="strictest"),
        met("prognn", 0, "prbcd", "skipped"),
        met("none", 0.75, "dice"),
        rows([0.65], "none", backbone="mlp", data="another part of the graph"),
    )
    cells = found.frame.query("status == 'ok'").set_index("defense")
    missed = {"none": 0, "jaccard": 0, "gnnguard": 1, "prognn": 1, "mine": 0}
    assert cells.attacks_missed.to_dict() == missed
    assert cells.doubts["gnnguard"].endswith("has not met mettack attack.evade=strictest")
    assert Caveat.of("attacks_missed", attacks="prbcd").text in as_markdown(found)
    assert {*curves(found)["Cora"]} == {"Undefended", "Jaccard", "mine"}
