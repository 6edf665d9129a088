"""A split that came with the data is one, however often it is attacked."""

import pandas as pd
import pytest
from scipy import stats

from lfr.report.statistics import gain_of
from tests.helpers import TINY, random_graph, run
from tests.report.made_up import (
    pair,
    results,
    suite,
    table,
    verdict,
)


def test_a_sweep_over_split_seeds_says_one_split(tmp_path):
    graph, folder = random_graph(0), tmp_path / "graph"
    folder.mkdir()
    pd.DataFrame(graph.edges, columns=["source", "target"]).to_csv(
        folder / "edges.csv", index=False
    )
    nodes = pd.DataFrame(graph.features.toarray()).add_prefix("w")
    nodes = nodes.assign(label=graph.labels, split=["train", "val", "test", "test"] * 15)
    nodes.to_csv(folder / "nodes.csv", index_label="id")
    command = ["dataset=files", f"dataset.path='{folder}'", "split_seed=0,1,2,3,4", "attack=random"]
    outcome = run(tmp_path / "out", *TINY, *command, "defense=none,jaccard")
    assert "1, attacked 5 times" in outcome.text
    text = (outcome.out / "tables/comparison.md").read_text()
    assert (text.count("1 split, attacked 5 times"), "5 splits" in text) == (2, False)
    run(outcome.out, "task=report")
    gains = pd.read_csv(outcome.out / "tables/gains.csv")
    assert gains[["splits", "unit"]].to_numpy().tolist() == [[1, "attack"]]


def test_the_interval_is_over_the_attacks_and_gives_no_verdict_on_new_splits():
    stored = pair([[0.1, 0.12], [0.2, 0.22], [0.15, 0.17]], split_given=True)
    found = results(stored)
    gain = gain_of(found, *found.select(defense="lfr"))
    assert gain.interval == pytest.approx(
        stats.ttest_1samp([0.11, 0.21, 0.16], 0).confidence_interval()
    )
    assert verdict("under Mettack", stored).word == "inconclusive"


@pytest.mark.parametrize(("contents", "splits"), [("aaa", 1), ("abc", 3)])
def test_the_leaderboard_counts_a_files_splits_by_their_content(contents, splits):
    found = [
        suite(0.5, split_seed=seed, split=split, split_given=True)
        for seed, split in enumerate(contents)
    ]
    ran = table("leaderboard", *found).frame.query("status == 'ok'")
    assert ran[["splits", "draws"]].to_numpy().tolist() == [[splits, 3]]
