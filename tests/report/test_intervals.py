"""Verdicts and gains are as sure as their splits allow, and no surer."""

import numpy as np
import pytest
from scipy import stats

from lfr.report.paper.verdicts import verdicts
from lfr.report.statistics import gain_of, is_hurt
from tests.report.made_up import (
    curves,
    finished,
    on,
    pair,
    results,
    rows,
    table,
)

METTACK, HETEROPHILY = 2, 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spreads", "splits"), [((0.01, 0.01), 3), ((0.02, 0.005, 0.01), 3), ((0.01,) * 3, 1)]
)
def test_coverage_with_a_shared_effect_per_split(spreads, splits):
    rng, trials, covered = np.random.default_rng(0), 600, 0
    for _ in range(trials):
        found = []
        for dataset, spread in zip(("cora", "citeseer", "pubmed"), spreads, strict=False):
            shared = rng.normal(0.004, spread, (splits, 1))
            for backbone in ("gcn", "sgc"):
                found += pair(shared + rng.normal(0, 0.004, (splits, 2)), **on(dataset, backbone))
        low, high = verdicts(results(found))[METTACK].gain.interval
        covered += low <= 0.004 <= high
    assert 0.93 <= covered / trials < 0.995


@pytest.mark.slow
def test_coverage_over_targets_that_backbones_share():
    rng, trials, covered = np.random.default_rng(0), 300, 0
    for _ in range(trials):
        found = []
        for dataset, split in ((d, s) for d in ("cora", "citeseer") for s in range(3)):
            saved = (rng.random(40) < rng.uniform(0.1, 0.5)).tolist()
            for names in (on(dataset, backbone) for backbone in ("gcn", "sgc")):
                found += rows([[0] * 40], "nettack_one", split_seed=split, **names)
                found += rows([saved], "nettack_one", "lfr", split_seed=split, **names)
        low, high = verdicts(results(found))[0].gain.interval
        covered += low <= 0.3 <= high
    assert covered / trials >= 0.93


def test_a_verdict_is_welchs_interval_over_the_splits_and_names_them():
    cora, citeseer = np.random.default_rng(0).normal(0, 0.02, (2, 2, 3, 4))  # backbone, split, seed
    found = pair([[0.3]], **on("pubmed")) + pair([[0.3]], **on("cora", "gcnii"))
    for dataset, gains in (("cora", cora), ("citeseer", citeseer)):
        found += pair(gains[0], **on(dataset)) + pair(gains[1], **on(dataset, "sgc"))
    judged = verdicts(results(found))[METTACK]
    welch = stats.ttest_ind(cora.mean((0, 2)), -citeseer.mean((0, 2)), equal_var=False)
    assert judged.gain.interval == pytest.approx(np.array(welch.confidence_interval()) / 2)
    record = judged.record()
    assert record["scope"].startswith("Cora (VanillaGCN, SGC) on split 0, 1, 2; Citeseer")
    assert record["left_out"].endswith(": Cora (GCNII); Pubmed (VanillaGCN)")
    assert "new splits" in record["population"]


@pytest.mark.parametrize(
    ("gains", "beats", "costs_nothing"),
    [
        ([0.05, 0.06, 0.05], "supported", "supported"),
        ([-0.05, -0.04, -0.05], "contradicted", "contradicted"),
        ([-0.1, 0.1, 0], "inconclusive", "inconclusive"),
        ([-0.001, 0.001, 0], "inconclusive", "supported"),
        ([0.19], "inconclusive", "inconclusive"),
    ],
)
def test_verdicts(gains, beats, costs_nothing):
    by_split = [[gain] * 5 for gain in gains]
    words = [v.word for v in verdicts(results(pair(by_split) + pair(by_split, "none", 0.8)))]
    assert words == ["not run"] * 2 + [beats, costs_nothing] + ["not run"] * 4


def test_equal_differences_leave_doubt():
    (seeds,) = finished("gains", pair([[0.01] * 3])).itertuples()
    assert seeds.low < 0.009 < 0.011 < seeds.high
    same = [rows([[0, 1] * 20], "nettack_one", defense) for defense in ("none", "lfr")]
    (targets,) = finished("gains", *same).itertuples()
    assert targets.high == pytest.approx(1 - 0.05 ** (1 / 40), abs=0.005)


def test_coverage_where_few_items_are_tested():
    """Each of 20 graphs is saved with a chance of 2 %, so that often no split shows a gain."""
    rng, trials, covered = np.random.default_rng(0), 300, 0
    for _ in range(trials):
        found = results(pair(rng.binomial(20, 0.02, (3, 1)) / 20, tested=20))
        low, high = gain_of(found, *found.select(defense="lfr")).interval
        covered += low <= 0.02 <= high
    assert covered / trials >= 0.93


@pytest.mark.slow
def test_backbones_that_test_the_same_few_items_count_them_once():
    rng, trials, covered = np.random.default_rng(0), 200, 0
    for _ in range(trials):
        gains, found = rng.binomial(20, 0.03, (3, 1)) / 20, []
        for backbone in ("gcn", "sgc", "jknet", "gcnii", "graph_unet"):
            found += pair(gains, tested=20, **on("cora", backbone))
        low, high = verdicts(results(found))[METTACK].gain.interval
        covered += low <= 0.03 <= high
    assert covered / trials >= 0.93


def test_the_graphs_size_stands_in_where_a_row_does_not_count_its_test_items():
    (gain,) = finished("gains", pair([[0.0] * 30], nodes=40)).itertuples()
    assert gain.high == pytest.approx(1 - 0.05 ** (1 / 40), abs=0.005)


@pytest.mark.parametrize(("clean", "hurts"), [(0.69, False), (0.705, False), (0.8, True)])
def test_an_attack_that_does_not_hurt_is_marked_and_proves_nothing(clean, hurts):
    found = pair([[0.1]] * 3, **on("wisconsin")) + pair(
        [[0.0]] * 3, "none", clean, **on("wisconsin")
    )
    both = results(found)
    assert is_hurt(both, *both.select(attack="mettack", defense="lfr")) == hurts
    assert ("no more than noise" in finished("gains", found).reason.iloc[1]) != hurts
    assert verdicts(both)[HETEROPHILY].gain.mean == pytest.approx(0.05 * hurts)


def test_the_chart_keeps_evasion_and_poisoning_apart():
    evaded = pair([[0.1]], "pgd", settings={"attack.mode": "evasion"})
    poisoned = pair([[0.2]], "pgd", settings={"attack.mode": "poisoning"}, **on("citeseer"))
    assert {*curves(table("gains", evaded, poisoned))} == {"PGD\nevasion", "PGD\npoisoning"}
