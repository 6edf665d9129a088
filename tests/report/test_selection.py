"""Among one method's settings, only validation chooses."""

import re
from types import SimpleNamespace

import pytest

from lfr import api
from lfr.core.layout import Layout
from lfr.report.summary import summary
from tests.report.made_up import as_markdown, new_nodes, rows, suite, table

BEST = Layout(settings="best")


def at(test, validation, defense="svd", runs=2, split=0, **settings):
    own = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return rows([test] * runs, "mettack", defense, own, val_accuracy=validation, split_seed=split)


def bold(found):
    return re.findall(r"\*\*([\d.]+)", as_markdown(found))


def test_the_setting_that_is_best_on_the_test_nodes_is_not_bold():
    found = at(0.9, 0.5, defense_rank=5) + at(0.6, 0.7, defense_rank=50) + at(0.7, 0.6, "jaccard")
    shown = table("comparison", found)
    assert bold(shown) == ["0.700"]
    assert shown.frame.val_accuracy.tolist() == pytest.approx([0.6, 0.5, 0.7])
    assert shown.frame.best_on_validation.tolist() == [True, False, True]
    assert "validation" in summary(found)


@pytest.mark.parametrize("name", ["leaderboard", "inductive"])
def test_nor_is_it_on_a_leaderboard(name):
    def entrant(test, validation, defense, **settings):
        (row,) = (
            suite(test, defense) if name == "leaderboard" else new_nodes(test, "suite", defense)
        )
        own = row.settings | {f"defense.{key}": value for key, value in settings.items()}
        return [row.but(val_accuracy=validation, settings=own)]

    svd = entrant(0.9, 0.5, "svd", rank=5) + entrant(0.6, 0.7, "svd", rank=50)
    assert bold(table(name, svd, entrant(0.7, 0.6, "jaccard"))) == ["0.700"]


def test_each_method_stands_once_at_its_own_best_and_is_paired_with_the_baselines():
    found = at(0.9, 0.1, "none", backbone_lr=0.1) + at(0.5, 0.8, "none", backbone_lr="auto")
    found += at(0.6, 0.9, backbone_lr=0.1, defense_rank=5)
    found += at(0.8, 0.2, backbone_lr=0.1, defense_rank=50)
    found += at(0.7, 0.3, backbone_lr="auto", defense_rank=5)
    shown = table("comparison", found, layout=BEST)
    ((_, plain, svd),) = shown.grids[0].lines
    assert (plain.text[:5], plain.note) == ("0.500", "chosen on validation: backbone.lr=auto")
    assert (svd.text[:5], svd.rank) == ("0.600", 1)
    assert svd.note == "chosen on validation: backbone.lr=0.1 defense.rank=5"
    assert shown.frame.gain.dropna().tolist() == pytest.approx([0.1])
    assert shown.frame["backbone.lr"].tolist() == ["auto", 0.1]

    by_rate = table("comparison", found, layout=Layout(settings="best", rows=["backbone.lr"]))
    assert by_rate.frame["mean"].tolist() == pytest.approx([0.9, 0.6, 0.5, 0.7])


def test_an_attacks_settings_are_never_chosen_among():
    found = at(0.7, 0.9, attack_rate=0.1) + at(0.5, 0.4, attack_rate=0.2)
    assert table("comparison", found, layout=BEST).frame["mean"].tolist() == [0.7, 0.5]


def test_an_easy_split_that_only_one_setting_ran_on_does_not_decide():
    lucky = at(0.9, 0.5, defense_rank=5) + at(0.9, 1.0, split=1, defense_rank=5)
    shown = table("comparison", lucky, at(0.6, 0.6, defense_rank=50), layout=BEST)
    assert shown.frame["defense.rank"].tolist() == [50]


@pytest.mark.parametrize("tests", [(0.9, 0.1), (0.1, 0.9)])
def test_a_tie_goes_to_the_shipped_setting(tests):
    found = at(tests[0], 0.5, backbone_lr=0.001) + at(tests[1], 0.5, backbone_lr=0.01)
    assert table("comparison", found, layout=BEST).frame["backbone.lr"].tolist() == [0.01]


def test_any_kind_of_setting_may_be_auto_in_the_typed_frame(tmp_path, monkeypatch):
    fixed = {"backbone.lr": 0.1, "backbone.bias": True, "backbone.widths": [8, 8]}
    fixed["backbone.activation"] = "relu"
    found = rows([0.5], settings=fixed, key="a", backbone="net")
    found += rows(
        [0.6], settings=dict.fromkeys(fixed, "auto"), chosen=fixed, key="b", backbone="net"
    )
    monkeypatch.setattr("lfr.report.frame.require_store", lambda *_: None)
    monkeypatch.setattr("lfr.experiment.stored.read", lambda out: SimpleNamespace(current=found))
    frame = api.results(tmp_path)
    assert (frame["backbone.lr"].dtype, frame["backbone.bias"].dtype) == (float, "boolean")
    assert frame["backbone.lr_rule"].tolist() == ["fixed", "auto"]
    assert frame["backbone.activation_rule"].tolist() == ["relu", "auto"]
    assert (frame["backbone.widths"][0], frame["chosen.backbone.lr"][1]) == ("[8, 8]", 0.1)
    assert "lr=auto" in as_markdown(table("comparison", found))
