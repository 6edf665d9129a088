import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from lfr.attacks.deeprobust_engine import load
from lfr.core.errors import InputError
from lfr.data import Files
from tests.data.commands import following_advice
from tests.data.test_npz_and_splits import Payload
from tests.helpers import ROOT, dense, run

SAMPLE = ROOT / "docs/examples/papers"


def edited(tmp_path, change, names=("nodes.csv", "edges.csv"), encoding="utf-8"):
    folder = shutil.copytree(SAMPLE, tmp_path / "graph")
    for name in names:
        (folder / name).write_bytes(change((SAMPLE / name).read_text()).encode(encoding))
    return folder


def quoted(text):
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(csv.reader(text.splitlines()))
    return buffer.getvalue()


def through_pandas(text, reverse=False):
    table = pd.read_csv(io.StringIO(text))
    return table[table.columns[::-1]].to_csv(index=False) if reverse else table.to_csv()


SAME = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "bom_crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank_rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n", 3) + " \n",
    "spaces": lambda text: text.replace(",", " , "),
    "trailing_separator": lambda text: text.replace("\n", ",\n"),
    "capitals": lambda text: text.replace("id,label", "ID,Label").replace("source", "Source"),
    "decimal_commas": lambda text: text.replace(",", ";").replace("0.", "0,"),
    "quoted_decimal_commas": lambda text: quoted(text).replace("0.", "0,"),
    "title": lambda text: "My papers\n" + text,
    "title_with_a_comma": lambda text: "Papers, 2024\n\n" + text,
    "title_among_semicolons": lambda text: "Papers, all;\nMade:;May\n;\n" + text.replace(",", ";"),
    "sep_line": lambda text: "sep=~\n" + text.replace(",", "~"),
    "quoted": quoted,
    "row_index": through_pandas,
    "reordered": lambda text: through_pandas(text, reverse=text.startswith("source")),
}


@pytest.mark.parametrize("name", SAME)
def test_usual_ways_of_saving_give_the_same_graph(tmp_path, name):
    graph, clean = Files(path=edited(tmp_path, SAME[name])).load(), Files(path=SAMPLE).load()
    assert graph.digest == clean.digest
    assert graph.node_ids.tolist() == [f"p{number:02}" for number in range(1, 37)]
    assert graph.class_names.tolist() == ["biology", "history", "physics"]
    assert (graph.num_features, (graph.labels < 0).sum()) == (4, 3)


@pytest.mark.parametrize(
    ("change", "message", "options"),
    [
        (lambda t: t.replace(",,", ",NA,"), "row 35.*unlabelled", {"unlabelled": ["NA"]}),
        (lambda t: t.replace("label", "topic"), "labels_from", {"label_column": "topic"}),
        (lambda t: t.replace("\n", ",x\n"), "ignore_columns", {"ignore_columns": ["x"]}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, change, message, options):
    folder = edited(tmp_path, change)
    with pytest.raises(InputError, match=message):
        Files(path=folder).load()
    assert Files(path=folder, **options).load().digest == Files(path=SAMPLE).load().digest


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("edges.csv", lambda t: t.replace("\n", "\np01,ghost\n", 1), "row 2: the id 'ghost'"),
        ("nodes.csv", lambda t: t + "Total,,40,50,60,9\n", "row 38: 'Total' reads like"),
        ("edges.csv", lambda t: t.partition("\n")[2], "row 1: the header"),
        ("nodes.csv", lambda t: t + "p37,physics,1,,1,1\n", "row 38: column 'quantum'"),
        ("nodes.csv", lambda t: t + "p37,physics,1,many,1,1\n", "row 38: column 'quantum' holds"),
        ("nodes.csv", lambda t: t + "p37,physics,1,1,1,1,1\n", "row 38:"),
        (
            "nodes.csv",
            lambda t: t + "p01,physics,1,1,1,1\n",
            "row 38: the id 'p01' is also in row 2",
        ),
        ("nodes.csv", lambda t: t + "p37,Physics,1,1,1,1\n", "row 38: .* only by case"),
        ("nodes.csv", lambda t: "", "row 1"),
    ],
)
def test_a_wrong_file_gets_its_name_row_and_cause(tmp_path, name, change, message):
    with pytest.raises(InputError, match=f"{name}, {message}"):
        Files(path=edited(tmp_path, change, [name])).load()


def test_an_accent_matches_however_it_is_composed(tmp_path):
    def accented(text):
        return text.replace("p01", "\u00e9" if text.startswith("id") else "e\u0301")

    assert Files(path=edited(tmp_path, accented)).load().digest == Files(path=SAMPLE).load().digest


def test_untidy_edges_and_no_features(tmp_path):
    (tmp_path / "nodes.csv").write_text(
        "node,class\n" + "".join(f"n{i},{i % 2}\n" for i in range(8))
    )
    (tmp_path / "edges.csv").write_text("a,b,weight\nn0,n1,2\nn0,n1,1\nn2,n2,1\nn3,n4,0\nn6,n5,1\n")
    assert Files(path=tmp_path).load().edges.tolist() == [[0, 1], [5, 6]]
    outcome = run(tmp_path / "out", "dataset=files", f"dataset.path={tmp_path}",
                  "backbone.epochs=2", "defense=jaccard,gnnguard,lfr_screen,lfr")  # fmt: skip
    assert outcome.results.set_index("defense").status.to_dict() == {
        "gnnguard": "skipped", "jaccard": "skipped", "lfr": "ok", "lfr_screen": "skipped",
    }  # fmt: skip
    assert "1 self-loops dropped, 1 duplicate edges dropped, 2 one-way edges" in outcome.text


def test_outputs_use_the_users_ids_and_deeprobust_loads_the_graph(tmp_path):
    outcome = run(tmp_path / "out", "dataset=files", f"dataset.path={SAMPLE}", "attack.steps=5",
                  "attack=mettack,nettack_one", "attack.targets=4",
                  "backbone.epochs=20")  # fmt: skip
    for row in outcome.results.itertuples():
        folder = outcome.out / "cells" / row.key
        predictions, flips = (
            pd.read_csv(folder / f"{name}.csv") for name in ("predictions", "flips")
        )
        test = predictions[predictions.split == "test"]
        assert (test.label == test.prediction).mean() == pytest.approx(row.accuracy)
        assert len(flips) == row.flips
        assert flips.source.str.fullmatch(r"p\d\d").all()
    folder = outcome.out / "cells" / outcome.results.key[0]
    adjacency, features, _ = load("data", "dataset").Dataset.load_npz(
        None, str(folder / "poisoned.npz")
    )
    graph, flips = Files(path=SAMPLE).load(), pd.read_csv(folder / "flips.csv")
    changed = graph.node_ids[np.argwhere(np.triu(adjacency.toarray() != graph.adjacency.toarray()))]
    assert changed.tolist() == sorted(flips[["source", "target"]].to_numpy().tolist())
    assert features.shape == (36, 4)


def test_pt_files_load_safely(graph, tmp_path):
    tensors = {
        "x": dense(graph.features),
        "edge_index": graph.edge_index(),
        "y": torch.tensor(graph.labels),
    }
    for content in (Data(**tensors), tensors, (tensors, None, Data)):
        torch.save(content, tmp_path / "g.pt")
        assert Files(path=tmp_path / "g.pt").load().digest == graph.digest
    huge = torch.zeros(1).expand(10**6, 10**6)
    for x, message in ((Payload(tmp_path / "ran"), "not safe"), (huge, "the limit is")):
        torch.save(tensors | {"x": x}, tmp_path / "g.pt")
        with pytest.raises(InputError, match=message):
            Files(path=tmp_path / "g.pt").load()
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_polblogs_runs_under_both_attacks_with_lfr(beside_mirror, tmp_path):
    outcome = run(tmp_path / "out", "dataset=files",
                  f"dataset.path={beside_mirror}/npz/polblogs.npz",
                  "attack=nettack_one,mettack", "attack.targets=2", "attack.rate=0.001",
                  "defense=lfr", "defense.d=5", "backbone.epochs=30")  # fmt: skip
    assert outcome.results.status.tolist() == ["ok", "ok"]
    assert outcome.results.accuracy[0] > 0.7


def with_nodes(tmp_path, change):
    folder = shutil.copytree(SAMPLE, tmp_path / "graph")
    change(pd.read_csv(SAMPLE / "nodes.csv")).to_csv(folder / "nodes.csv", index=False)
    return folder


@pytest.mark.parametrize("name", ["split", "Fold", "subset"])
def test_a_split_in_numbers_is_no_feature(tmp_path, name):
    folder = with_nodes(tmp_path, lambda nodes: nodes.assign(**{name: nodes.index % 5 % 3}))
    width = Files(path=SAMPLE).load().num_features
    dataset, refusals = following_advice(folder)
    assert (refusals, dataset.load().num_features) == (1, width)
    assert Files(path=folder, random_split=True).load().num_features == width
    assert Files(path=folder, trusted_columns=[name]).load().num_features == width + 1


def test_a_rare_word_called_split_is_a_feature(tmp_path):
    folder = with_nodes(tmp_path, lambda nodes: nodes.assign(split=1 * (nodes.index == 3)))
    assert Files(path=folder).load().num_features == Files(path=SAMPLE).load().num_features + 1


def test_a_split_without_validation_nodes_is_refused_by_its_columns_name(tmp_path):
    folder = with_nodes(
        tmp_path, lambda nodes: nodes.assign(split=np.where(nodes.index % 2, "train", "test"))
    )
    with pytest.raises(InputError, match="no validation"):
        Files(path=folder).load()
    assert following_advice(folder)[1] == 1


@pytest.mark.parametrize("mark", ["#NV", "#N/D", "#Н/Д", "#WERT!", "#NAME?", "k.A.", "s/d"])
def test_a_missing_label_in_another_language_is_no_class(tmp_path, mark):
    folder = with_nodes(tmp_path, lambda n: n.assign(label=n.label.mask(n.index < 4, mark)))
    dataset, refusals = following_advice(folder)
    assert refusals == 1
    assert dataset.load().class_names.tolist() == Files(path=SAMPLE).load().class_names.tolist()


@pytest.mark.parametrize("name", ["#metoo", "#FF0000", "ka", "NV", "C#"])
def test_a_class_may_look_a_little_like_such_a_mark(tmp_path, name):
    folder = with_nodes(tmp_path, lambda n: n.assign(label=n.label.mask(n.index < 4, name)))
    assert name in Files(path=folder).load().class_names
