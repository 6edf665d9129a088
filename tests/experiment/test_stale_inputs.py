"""Files and plug-ins that change under the same name never give a stale or a false figure."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from lfr.store import Store
from lfr.store.sources import source_files, source_hash
from tests.helpers import ROOT, TINY, random_graph, run, star_flips
from tests.release.old_rows import downgrade

IDLE = "defense.threshold=0"  # Jaccard then removes nothing


class Inputs:
    """A graph, a split and a poisoned graph, each in any of several editions."""

    def __init__(self, folder):
        self.folder, self.out, self.graph = folder, folder / "out", random_graph(0)
        pd.DataFrame(self.graph.edges).to_csv(
            folder / "edges.csv", index=False, header=["source", "target"]
        )
        for kind in ("nodes", "split", "poisoned"):
            self.write(kind, 0)

    def write(self, kind, edition, name=None):
        rng = np.random.default_rng(edition)
        if kind == "nodes":
            x = pd.DataFrame(self.graph.features.toarray() * (rng.random((60, 30)) < 0.7))
            x = x.add_prefix("word").assign(id=range(60), label=self.graph.labels)
            x.to_csv(self.folder / "nodes.csv", index=False)
        elif kind == "split":
            parts = np.split(rng.permutation(60), [15, 30])
            lists = {
                f"idx_{n}": p.tolist() for n, p in zip(("train", "val", "test"), parts, strict=True)
            }
            (self.folder / "split.json").write_text(json.dumps(lists))
        else:
            poisoned = self.graph.flip(star_flips(self.graph, edition, 30, edition))
            sp.save_npz(self.folder / (name or "poisoned.npz"), poisoned.adjacency)

    def run(self, *overrides):
        paths = [f"dataset.path={self.folder}", f"dataset.split={self.folder}/split.json"]
        paths += [f"attack.path={self.folder}/poisoned.npz"]
        outcome = run(
            self.out, *TINY, "dataset=files", "attack=precomputed", IDLE, *paths, *overrides
        )
        assert outcome.status == 0, outcome.text
        return outcome

    def table(self):
        return pd.read_csv(self.out / "tables/comparison.csv")


@pytest.fixture
def inputs(tmp_path):
    return Inputs(tmp_path)


@pytest.mark.slow
def test_a_poisoned_file_holds_for_every_metric_until_it_is_replaced(inputs):
    assert len(inputs.run("defense=none", "problem.metric=accuracy,f1").results) == 2
    inputs.write("poisoned", 1)
    assert inputs.run("defense=none").results.metric.tolist() == ["accuracy"]
    inputs.write("poisoned", 0)
    assert len(inputs.run("defense=none", "problem.metric=accuracy,f1").results) == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nodes", "split", "poisoned"])
def test_a_replaced_file_takes_its_rows_out_and_its_return_brings_them_back(inputs, kind):
    first = inputs.run("defense=none", "seed=0,1").results
    inputs.write(kind, 1)
    assert first.doubts.isna().all()
    stale = run(inputs.out, "task=report").results
    assert stale.doubts.str.contains(kind, na=False).tolist() == [True] * 2
    outcome = inputs.run("defense=jaccard")
    assert outcome.results.defense.tolist() == ["jaccard"]
    assert inputs.table().gain.isna().all()
    assert "2 older row(s)" in (inputs.out / "tables/comparison.md").read_text()
    assert len(pd.read_csv(inputs.out / "older.csv")) == 2
    inputs.write(kind, 0)
    again = inputs.run("defense=none")
    assert "1 stored, 0 to run" in again.text
    assert again.results.accuracy.equals(first.accuracy)
    assert len(Store(inputs.out).results("rows")) == 3


@pytest.mark.slow
def test_the_same_content_pairs_under_any_path_and_three_files_make_three_lines(inputs):
    for edition, name in enumerate("abc"):
        inputs.write("poisoned", edition, f"{name}.npz")
    inputs.run("defense=none")
    inputs.write("poisoned", 7)
    inputs.run("defense=none", "attack.path=" + ",".join(f"{inputs.folder}/{n}.npz" for n in "abc"))
    shutil.copy(inputs.folder / "b.npz", inputs.folder / "copy.npz")
    inputs.run("defense=jaccard", f"attack.path={inputs.folder}/copy.npz")
    table = inputs.table()
    assert (len(table), table.gain.dropna().tolist()) == (4, [0])
    run(inputs.out, "task=report")
    for name in ("comparison.md", "comparison.tex", "gains.tex"):
        assert str(inputs.folder) not in (inputs.out / "tables" / name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_defense_that_does_nothing_gains_nothing_whatever_is_edited(inputs, seed):
    rng, gains = np.random.default_rng(seed), []
    for _ in range(8):
        if rng.random() < 0.6:
            inputs.write(rng.choice(["nodes", "split", "poisoned"]), rng.integers(2))
        choices = [
            ["none", "jaccard", "none,jaccard"],
            ["precomputed", "none,random"],
            ["0", "1", "0,1"],
        ]
        defense, attack, seeds = map(rng.choice, choices)
        results = inputs.run(f"defense={defense}", f"attack={attack}", f"seed={seeds}").results
        assert not results.duplicated(["attack", "defense", "seed"]).any()
        by_defense = results.pivot(index=["attack", "seed"], columns="defense", values="accuracy")
        gains += by_defense.diff(axis=1).stack().dropna().tolist()
    assert set(gains) == {0}


@pytest.mark.slow
def test_format_1_rows_of_a_poisoned_file_pair_with_new_ones_and_keep_their_exports(inputs):
    inputs.run("defense=none", "seed=0,1")
    exported = sorted(path.read_bytes() for path in inputs.out.glob("cells/*/predictions.csv"))
    downgrade(inputs.out)
    outcome = inputs.run("defense=none,jaccard", "seed=0", "export=true")
    assert "1 stored, 1 to run" in outcome.text
    plain = outcome.results.query("defense == 'none'")
    paths = [inputs.out / "cells" / key / "predictions.csv" for key in plain.key]
    assert sorted(path.read_bytes() for path in paths) == exported
    table = inputs.table()
    assert table.runs.tolist() == [2, 1]
    assert table.gain[1] == pytest.approx(table["mean"][1] - table["mean"][0])
    inputs.write("poisoned", 1)
    assert len(inputs.run("defense=none").results) == 1


@pytest.mark.slow
def test_exports_follow_the_current_names(inputs):
    def predictions():
        (path,) = inputs.out.glob("cells/*/predictions.csv")
        return pd.read_csv(path)

    assert "Predictions" not in inputs.run("export=false").text
    assert "Predictions" not in inputs.run().text
    inputs.run("export=true")
    before = predictions()
    assert "0 to run" in inputs.run().text
    nodes = pd.read_csv(inputs.folder / "nodes.csv")
    nodes.assign(label=nodes.label + 10).to_csv(inputs.folder / "nodes.csv", index=False)
    inputs.run()
    assert predictions().prediction.equals(before.prediction + 10)


class PlugIn:
    def __init__(self, folder, monkeypatch):
        self.folder, self.out, self._monkeypatch = folder / "plugin", folder / "out", monkeypatch
        shutil.copytree(ROOT / "docs/examples/plugin", self.folder)
        monkeypatch.setattr(sys, "path", [str(self.folder), *sys.path])
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        self.edit("my_defense.py", ">= self.min_shared", ">= helper.LEAST")
        self.edit(
            "my_defense.py", "        def stays", "        import helper\n\n        def stays"
        )
        (self.folder / "helper.py").write_text("LEAST = 1\n")

    def edit(self, name, old, new):
        (self.folder / name).write_text((self.folder / name).read_text().replace(old, new))

    def run(self):
        """As a new process would."""
        source_files.cache_clear()
        source_hash.cache_clear()
        for name in ("my_defense", "helper"):
            sys.modules.pop(name, None)
        try:
            return run(self.out, f"--config-dir={self.folder}", *TINY, "defense=none,triangles")
        finally:
            del sys.modules["my_defense"]


def test_an_edited_plug_in_runs_again_and_a_comment_is_no_edit(tmp_path, monkeypatch):
    plug_in = PlugIn(tmp_path, monkeypatch)
    assert plug_in.run().results.accuracy.nunique() == 2
    plug_in.edit("my_defense.py", "class ", "# A comment.\nclass ")
    assert "0 to run" in plug_in.run().text
    plug_in.edit("helper.py", "1", "0")
    outcome = plug_in.run()
    assert (len(outcome.results), outcome.results.accuracy.nunique()) == (2, 1)
    assert "1 older row(s)" in outcome.text


def test_a_plug_ins_rows_from_before_code_was_hashed_are_reused_once(tmp_path, monkeypatch):
    plug_in = PlugIn(tmp_path, monkeypatch)
    plug_in.run()
    downgrade(plug_in.out, hashes_code=False)
    outcome = plug_in.run()
    assert all(words in outcome.text for words in ("no hash of their plug-in", "0 to run"))
    assert (len(outcome.results), "older" in outcome.text) == (2, False)
    assert outcome.results.dropna(subset="doubts").defense.tolist() == ["triangles"]
    plug_in.edit("helper.py", "1", "0")
    assert "1 to run" in plug_in.run().text


def test_a_training_that_diverges_has_failed(tmp_path):
    outcome = run(
        tmp_path / "out",
        "backbone=sgc",
        "backbone.layers=64",
        "protocol.adjacency=raw",
        "backbone.epochs=3",
    )
    assert (outcome.status, outcome.results.status.tolist()) == (1, ["failed"])
    assert "NaN or infinite" in outcome.results.reason[0]


def test_one_poisoned_file_holds_for_two_problems(inputs):
    assert len(inputs.run("attack.mode=evasion", "problem=node,inductive").results) == 2


@pytest.mark.slow
def test_a_reading_of_an_edited_file_stays_marked_until_it_is_repeated(inputs):
    other = "dataset.ignore_columns=[word0]"
    inputs.run("attack=none", other)
    inputs.write("nodes", 1)
    assert inputs.run("attack=none").results.doubts.notna().sum() == 1
    assert inputs.run("attack=none", other).results.doubts.isna().all()
