import re

import pandas as pd
import pytest

from tests.helpers import TINY, run
from tests.problems.collections import small_graphs, tu_texts, write_tu

GRID = [*TINY, "attack=none,random", "defense=none,lfr", "defense.d=10", "split_seed=0,1"]


def table(outcome, name):
    return pd.read_csv(outcome.out / f"tables/{name}.csv")


@pytest.mark.slow
def test_links_change_nothing_in_the_tables_of_nodes(tmp_path):
    first = run(tmp_path / "out", *GRID)
    run(first.out, "task=report")
    names = ["table_04", "gains"]
    before = [table(first, name) for name in ("comparison", *names)]
    both = run(tmp_path / "out", *GRID, "problem=node,link")
    assert "8 stored, 8 to run" in both.text
    assert not (both.out / "older.csv").exists()
    for name, old in zip(names, before[1:], strict=True):
        pd.testing.assert_frame_equal(table(both, name).head(len(old)), old)
    comparison, keys = table(both, "comparison"), ["problem", "metric", "attack", "defense"]
    pd.testing.assert_frame_equal(comparison.query("problem == 'node'"), before[0])
    means = both.results.groupby(keys).accuracy.mean()
    assert comparison.set_index(keys)["mean"].sort_index().tolist() == pytest.approx([*means])
    assert {key[:2] for key in means.index} == {("node", "accuracy"), ("link", "roc_auc")}
    assert "Link prediction: ROC-AUC" in (both.out / "tables/comparison.md").read_text()

    run(both.out, "task=report")
    gains = table(both, "appendix_g").query("column == 'Gain'").set_index("attack")["mean"]
    links = means["link", "roc_auc"].unstack()
    assert gains.to_dict() == pytest.approx((links.lfr - links.none).to_dict())


def test_other_shares_are_other_results(tmp_path):
    outcome = run(tmp_path / "out", *TINY, "problem=link", "problem.test_share=0.1,0.3")
    assert table(outcome, "comparison")["problem.test_share"].tolist() == [0.1, 0.3]
    unread = run(tmp_path / "out", *TINY, "problem=link", "dataset.train_share=0.5").text
    assert re.search(r"no selected method reads .*dataset\.train_share", unread)


@pytest.mark.slow
def test_pairings_without_a_meaning_are_skipped(tmp_path):
    folder = write_tu(tmp_path / "toy", tu_texts(small_graphs()))
    files = ["dataset=files", "dataset.format=tu", f"dataset.path={folder}"]
    for command, reason in (
        ([*files, "problem=node,link"], "problem=graph"),
        (["problem=graph"], "dataset.format=tu"),
        (["problem=link", "attack=mettack,nettack_one,dice"], "not for problem=link"),
        (["problem=link", f"dataset.split={folder}"], "dataset.split divides nodes"),
        ([*files, "problem=graph", "defense=lfr", "defense.basis=polynomial"], "basis=eigen"),
    ):
        outcome = run(tmp_path / reason.replace("=", " "), *TINY, *command)
        assert outcome.status == 0, outcome.text
        assert set(outcome.results.status) == {"skipped"}
        assert outcome.results.reason.str.contains(reason).all()


def test_a_skip_does_not_take_the_place_of_a_result(tmp_path):
    for more in ([f"dataset.split={tmp_path}"], [], [f"dataset.split={tmp_path}"]):
        outcome = run(tmp_path / "out", *TINY, "problem=link", *more)
    assert sorted(outcome.results.status) == ["ok", "skipped"]
