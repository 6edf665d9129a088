"""Accuracy against the budget."""

import pytest

from tests.report.made_up import curves, rows, table

ADJACENCY, WEIGHTS = "protocol.adjacency", ("normalized", "raw")


def on_splits(accuracies, rate=None):
    attack, settings = ("none", {}) if rate is None else ("mettack", {"attack.rate": rate})
    return [
        row
        for split, accuracy in accuracies.items()
        for row in rows([accuracy], attack, settings=settings, split_seed=split, split=f"s{split}")
    ]


def means(*points):
    (lines,) = curves(table("comparison", *points)).values()
    return lines["VanillaGCN"]


def test_a_model_that_no_attack_hurts_has_a_flat_curve_whatever_splits_ran():
    clean = on_splits({0: 0.7, 1: 0.6, 2: 0.2})
    found = means(clean, on_splits({0: 0.7, 1: 0.6}, 0.1), on_splits({0: 0.7, 1: 0.6, 3: 0.9}, 0.2))
    assert found == pytest.approx({0: 0.65, 10: 0.65, 20: 0.65})


def test_a_clean_point_from_another_split_is_left_out():
    found = means(on_splits({1: 0.2}), on_splits({0: 0.6}, 0.1), on_splits({0: 0.5}, 0.2))
    assert found == pytest.approx({10: 0.6, 20: 0.5})


def test_rates_that_share_no_split_make_no_curve():
    found = [*on_splits({0: 0.6}, 0.1), *on_splits({1: 0.9}, 0.2)]
    assert curves(table("comparison", found)) == {}


@pytest.mark.parametrize(
    ("attacked", "labels"),
    [
        (["normalized"], {"VanillaGCN"}),
        (["raw"], {"VanillaGCN protocol.adjacency=raw"}),
        (["normalized", "raw"], {"VanillaGCN", "VanillaGCN protocol.adjacency=raw"}),
    ],
)
def test_a_line_names_only_the_settings_that_were_changed(attacked, labels):
    found = [row for w in WEIGHTS for row in rows([0.8], "none", settings={ADJACENCY: w})]
    for weights in attacked:
        for rate in (0.1, 0.2):
            found += rows([0.7], settings={ADJACENCY: weights, "attack.rate": rate})
    (lines,) = curves(table("comparison", found)).values()
    assert {*lines} == labels
