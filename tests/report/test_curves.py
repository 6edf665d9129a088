"""Accuracy against the budget, and how a figure is saved."""

import io

import numpy as np
import pytest
from matplotlib.image import imread

from lfr.report import plots
from lfr.report.curves import budget_curves
from lfr.report.variants import Results
from tests.report.test_tables import rows

ADJACENCY, WEIGHTS = "protocol.adjacency", ("normalized", "raw")


def on_splits(accuracies, rate=None):
    attack, settings = ("none", {}) if rate is None else ("mettack", {"attack.rate": rate})
    return [
        row
        for split, accuracy in accuracies.items()
        for row in rows([accuracy], attack, settings=settings, split_seed=split, split=f"s{split}")
    ]


def means(*points):
    (lines,) = budget_curves(Results([row for point in points for row in point])).values()
    (curve,) = lines.values()
    return {rate: mean for rate, (mean, _) in curve.items()}


def test_a_model_that_no_attack_hurts_has_a_flat_curve_whatever_splits_ran():
    clean = on_splits({0: 0.7, 1: 0.6, 2: 0.2})
    found = means(clean, on_splits({0: 0.7, 1: 0.6}, 0.1), on_splits({0: 0.7, 1: 0.6, 3: 0.9}, 0.2))
    assert found == pytest.approx({0.0: 0.65, 0.1: 0.65, 0.2: 0.65})


def test_a_clean_point_from_another_split_is_left_out():
    found = means(on_splits({1: 0.2}), on_splits({0: 0.6}, 0.1), on_splits({0: 0.5}, 0.2))
    assert found == pytest.approx({0.1: 0.6, 0.2: 0.5})


def test_rates_that_share_no_split_make_no_curve():
    found = [*on_splits({0: 0.6}, 0.1), *on_splits({1: 0.9}, 0.2)]
    assert budget_curves(Results(found)) == {}


@pytest.mark.parametrize(
    ("attacked", "labels"),
    [
        (["normalized"], {"Undefended"}),
        (["raw"], {"Undefended protocol.adjacency=raw"}),
        (["normalized", "raw"], {f"Undefended protocol.adjacency={w}" for w in WEIGHTS}),
    ],
)
def test_a_line_names_a_shipped_setting_only_beside_another_value(attacked, labels):
    found = [row for w in WEIGHTS for row in rows([0.8], "none", settings={ADJACENCY: w})]
    for weights in attacked:
        for rate in (0.1, 0.2):
            found += rows([0.7], settings={ADJACENCY: weights, "attack.rate": rate})
    (lines,) = budget_curves(Results(found)).values()
    assert {label for _, label in lines} == labels


def test_a_line_names_a_setting_that_is_an_override_in_any_panel():
    found = rows([0.8], "none", "prognn", {"defense.epochs": 7})
    for dataset in ("cora", "pubmed"):
        for rate in (0.1, 0.2):
            settings = {"defense.epochs": 100, "attack.rate": rate}  # as shipped for Pubmed alone
            found += rows([0.7], "mettack", "prognn", settings, dataset=dataset)
    panels = budget_curves(Results(found)).values()
    assert [label for lines in panels for _, label in lines] == ["Pro-GNN epochs=100"] * 2


def test_a_long_setting_is_folded_between_its_key_and_its_value():
    label = plots.folded("Mine protocol.adjacency=normalized d=5", 28)
    assert label.splitlines() == ["Mine protocol.adjacency=", "normalized d=5"]


def test_a_saved_figure_is_laid_out_as_matplotlib_would():
    def drawn():
        figure, axes = plots.panels(2)
        for panel in axes:
            panel.plot([0, 1], [1, 0], label="a line with a long name")
            panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        return figure

    plain = io.BytesIO()
    drawn().savefig(plain, format="png", dpi=110)
    saved = plots.picture("", "", drawn()).png
    assert np.array_equal(imread(io.BytesIO(saved)), imread(io.BytesIO(plain.getvalue())))
