"""Data that would give a wrong figure: it stops the run, and the advice in the refusal works."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import NormalizeFeatures, OneHotDegree

from lfr.core.errors import InputError
from lfr.data import Demo, Files
from lfr.data.numerals import number
from lfr.data.options import TableOptions
from lfr.data.tensors import read_data
from lfr.data.tu import collection
from tests.data.commands import advised, alternatives, following_advice
from tests.helpers import dense, run

PLAIN = Demo(nodes=150).load()
Y, SIZE = PLAIN.labels, PLAIN.num_nodes


def drawn():
    return np.random.default_rng(0)


def written(folder, label=None, edges=None, sep=",", **columns):
    nodes = pd.DataFrame(PLAIN.features.toarray().astype(int)).add_prefix("w")
    label = np.array([*"abcd"])[Y] if label is None else label
    more = pd.DataFrame({"id": [f"n{i}" for i in range(SIZE)], "label": label, **columns})
    pd.concat([nodes, more], axis=1).to_csv(folder / "nodes.csv", index=False, sep=sep)
    ends = pd.DataFrame(np.char.add("n", PLAIN.edges.astype(str)), columns=["source", "target"])
    ends.assign(**edges or {}).to_csv(folder / "edges.csv", index=False)
    return folder


def settled(path, cause):
    """The graph after one refusal. Its other advice must lead past that cause too."""
    with pytest.raises(InputError, match=cause) as refusal:
        Files(path=path).load()
    for options in alternatives(refusal.value):
        assert following_advice(path, **options)[0].load().num_nodes == SIZE
    dataset, refusals = following_advice(path)
    assert refusals == 1
    return dataset.load()


def data_with(*columns, **more):
    x = torch.cat([dense(PLAIN.features), *(torch.tensor(c).float()[:, None] for c in columns)], 1)
    return Data(**{"x": x, "edge_index": PLAIN.edge_index(), "y": torch.tensor(Y)} | more)


LEAKS = {
    "code": [Y],
    "other_code": [np.array([7, 300, 2, 11])[Y]],
    "one_hot": [c == Y for c in range(4)],
    "one_class": [Y == 2],
    "class_mean": [np.array([0.31, 0.12, 0.57, 0.2])[Y]],
    "finer": [3 * Y + drawn().integers(3, size=SIZE)],
    "coarser": [Y // 2],
    "with_slips": [np.where(np.arange(SIZE) < 3, 3, Y)],
    "score": [Y + drawn().random(SIZE)],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", LEAKS)
def test_a_copy_of_the_label_is_no_feature(tmp_path, kind):
    columns = {f"copy{i}": column for i, column in enumerate(LEAKS[kind])}
    graph = settled(written(tmp_path, **columns), "'copy0'.* gives the label away")
    assert (graph.digest, graph.origin.doubts) == (PLAIN.digest, ())
    kept = Files(path=tmp_path, trusted_columns=[*columns]).load()
    assert "gives the label away" in kept.origin.doubts[0]

    torch.save(data := data_with(*LEAKS[kind]), tmp_path / "g.pt")
    assert settled(tmp_path / "g.pt", "'feature_200'").digest == PLAIN.digest
    with pytest.raises(InputError, match=r"Drop the columns \[200") as refusal:
        read_data(data, "data")
    assert "dataset." not in str(refusal.value)
    assert "label away" in read_data(data, "data", training=False).graph.origin.doubts[0]
    data.trusted_columns = [f"feature_{200 + i}" for i in range(len(columns))]
    assert str(data.trusted_columns) in str(refusal.value)
    assert "label away" in read_data(data, "data").graph.origin.doubts[0]


def test_strong_features_are_no_leak():
    noise = drawn().normal(size=(5, SIZE))
    columns = [Y + noise[0], *((c == Y) + 0.3 * noise[c + 1] for c in range(4))]
    columns.append((Y == 0) & (noise[0] > -0.5))
    assert read_data(data_with(*columns), "data").graph.origin.doubts == ()


def gaussians(rng, y, distance, width=16):
    return rng.normal(size=(len(y), width)) + distance * y[:, None]


def word_counts(rng, y, length, width=500):
    rates = rng.gamma(3, size=(y.max() + 1, width)) / np.arange(1, width + 1)
    return rng.poisson(length * (rates / rates.sum(1, keepdims=True))[y])


def ordinary(rng, x, y):
    edge_index = torch.tensor(rng.integers(len(y), size=(2, 3 * len(y))))
    return Data(torch.tensor(x).float(), edge_index, y=torch.tensor(y))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("size", "classes"), [(24, 2), (40, 4), (300, 3)])
def test_ordinary_pyg_data_is_never_refused(seed, size, classes):
    rng, y = np.random.default_rng(seed), np.arange(size) % classes
    words = ordinary(rng, rng.random((size, 1000)) < 0.2, y)
    degrees = OneHotDegree(size, cat=False)(words)
    rare = ordinary(rng, rng.normal(size=(size, 500)), (np.arange(size) < 2).astype(int))
    for data in (words, degrees, rare):
        assert read_data(data, "data").graph.origin.doubts == ()
    centres = rng.uniform(-10, 10, (classes, 16))
    separated = [gaussians(rng, y, 3), gaussians(rng, y, 10), centres[y] + gaussians(rng, y, 0)]
    separated.append(word_counts(rng, y, 3000))
    for data in (NormalizeFeatures()(words), *(ordinary(rng, x, y) for x in separated)):
        assert torch.equal(dense(read_data(data, "data").graph.features), data.x)


def test_well_separated_classes_are_a_doubt_and_hide_no_copy_of_the_label():
    x = gaussians(rng := drawn(), Y, 10)
    assert "label away" in read_data(ordinary(rng, x, Y), "data").graph.origin.doubts[0]
    for leaky in (np.column_stack([x, Y]), np.column_stack([x[:, 0], gaussians(rng, Y, 0)])):
        with pytest.raises(InputError, match="gives the label away"):
            read_data(ordinary(rng, leaky, Y), "data")


@pytest.mark.parametrize(("least", "most"), [(1.6e9, 1.7e9), (2e4, 2e5), (1990, 2020), (-9e5, 0)])
def test_a_column_whose_scale_ruins_training(tmp_path, least, most):
    column = drawn().integers(least, most, SIZE)
    x = settled(written(tmp_path, big=column), "'big' reaches").features.toarray()
    assert x[:, -1] == pytest.approx((column - column.min()) / np.ptp(column))
    assert np.array_equal(x[:, :-1], PLAIN.features.toarray())

    data = data_with(column)
    with pytest.raises(InputError, match=r"\[200\] of x"):
        read_data(data, "data")
    audited = read_data(data, "data", training=False).graph
    assert (torch.equal(dense(audited.features), data.x), audited.origin.doubts) == (True, ())
    data.x[:, 200] = (data.x[:, 200] - data.x[:, 200].mean()) / data.x[:, 200].std()
    assert read_data(data, "data").graph.origin.doubts == ()


def test_the_advice_on_a_unix_time_gives_the_plain_accuracy(tmp_path):
    command = ["dataset=files", f"dataset.path={written(tmp_path)}"]
    plain = run(tmp_path / "a", *command).results.accuracy[0]
    written(tmp_path, created=drawn().integers(1.6e9, 1.7e9, SIZE))
    mended = run(tmp_path / "b", *command, *advised(run(tmp_path / "b", *command).text))
    assert mended.results.accuracy[0] == pytest.approx(plain, abs=0.05)


@pytest.mark.parametrize("factor", [1e-4, 1e6])
def test_features_that_are_all_too_small_or_too_large(tmp_path, factor):
    torch.save(data_with(x=factor * dense(PLAIN.features)), tmp_path / "g.pt")
    assert settled(tmp_path / "g.pt", "train").features.toarray().std(0).max() == pytest.approx(
        1, 1e-4
    )


@pytest.mark.parametrize(
    "markers",
    [["unknown"], ["Unknown", "UNK", "n.a."], ["not labeled", "??"], ["<NA>", "(blank)"], ["-999"],
     ["999"], ["unbekannt", "TBD", "--"]],
)  # fmt: skip
def test_a_label_that_means_unknown(tmp_path, markers):
    labels = np.concatenate([np.resize(markers, 30), Y[30:].astype(str)])
    graph = settled(written(tmp_path, labels), "dataset.unlabelled")
    assert graph.labels.tolist() == [-1] * 30 + Y[30:].tolist()
    assert Files(path=tmp_path, unlabelled=[], spellings="apart").load().num_classes > 4


def test_unknown_labels_in_arrays(tmp_path):
    for more in ({"y": np.where(Y == 3, 255, Y)}, {"y": Y, "class_names": [*"abc", "unknown"]}):
        np.savez(tmp_path / "g.npz", edges=PLAIN.edges, **more)
        assert (
            settled(tmp_path / "g.npz", "none").labels.tolist() == np.where(Y == 3, -1, Y).tolist()
        )
    with pytest.raises(InputError, match="Set those labels to -1"):
        read_data(data_with(y=torch.tensor(np.where(Y == 3, 255, Y))), "data")
    assert settled(written(tmp_path, Y % 2 * 2 - 1), "none").class_names.tolist() == ["-1", "1"]


@pytest.mark.parametrize(
    "values",
    [
        drawn().integers(18, 60, SIZE),
        drawn().integers(2015, 2021, SIZE),
        drawn().poisson(4, SIZE),
        drawn().geometric(0.25, SIZE),
        drawn().choice([4.99, 9.99, 19.99, 24.5, 99], SIZE),
        drawn().normal(size=SIZE),
    ],
    ids=["ages", "years", "counts", "skewed", "prices", "scores"],
)
def test_a_measurement_is_cut_into_classes(tmp_path, values):
    np.savez(tmp_path / "g.npz", edges=PLAIN.edges, y=values)
    for path in (written(tmp_path, values), tmp_path / "g.npz"):
        graph = settled(path, "not classes")
        assert 2 < graph.num_classes <= 4
        assert (np.diff(graph.labels[np.argsort(values)]) >= 0).all()
        assert (graph.labels >= 0).all()
    with pytest.raises(InputError, match="bucketize"):
        read_data(data_with(y=torch.tensor(values)), "data")
    classes, codes = np.unique(values, return_inverse=True)
    named = data_with(y=torch.tensor(codes), class_names=list(map(str, classes)))
    assert read_data(named, "data").graph.num_classes == len(classes)


@pytest.mark.parametrize("classes", [range(30), range(1, 16), (101, 205, 999_000), (0, 2, 5, 8)])
def test_numbered_classes_are_no_measurement(classes):
    y = torch.tensor(drawn().permutation(np.resize(classes, SIZE)))
    assert read_data(data_with(y=y), "data").graph.num_classes == len(classes)


def test_classes_numbered_by_their_size_are_no_count():
    y = torch.arange(8).repeat_interleave(torch.tensor([60, 35, 20, 12, 9, 6, 4, 4]))
    assert read_data(data_with(y=y), "data").graph.num_classes == 8


def test_in_a_collection_each_graph_counts_once():
    labels = np.arange(40) % 2
    edge_index = torch.arange(10).view(5, 2).T

    def read(of_graphs):
        graphs = [
            Data(torch.full((10, 1), float(value)), edge_index, y=torch.tensor(label))
            for value, label in zip(of_graphs, labels, strict=True)
        ]
        return collection(graphs, "data", TableOptions()).graph

    assert read(drawn().random(40)).origin.doubts == ()
    with pytest.raises(InputError, match=r"Drop the columns \[0\] of x\."):
        read(labels)


@pytest.mark.parametrize("twin", ["A B", "a_b", "ab", "a-b"])
def test_two_spellings_of_a_label(tmp_path, twin):
    labels = np.array(["a b", twin, "c", "c-"])[Y]
    assert settled(written(tmp_path, labels), "differs from").class_names.tolist() == [
        "a b",
        "c",
        "c-",
    ]


def test_neo4j_label_sets_and_id_spaces(tmp_path):
    written(tmp_path, np.array(["A;P", "P;A", "P", "B;P"])[Y])
    assert settled(tmp_path, "in spelling or order").num_classes == 3

    def renamed(file, old, new):
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))

    renamed("nodes.csv", "id,label", "key:ID(Person),:LABEL")
    renamed("edges.csv", "source,target", ":START_ID(Person),:END_ID(Person)")
    assert Files(path=tmp_path).load().class_names.tolist() == ["A;P", "B;P", "P"]
    renamed("edges.csv", ":END_ID(Person)", ":END_ID(Film)")
    with pytest.raises(InputError, match="spaces 'Film', 'Person'"):
        Files(path=tmp_path).load()


def test_the_advice_on_id_spaces_keeps_equal_ids_apart(tmp_path):
    ids = np.arange(10).astype(str)
    people = pd.DataFrame({"id:ID(Person)": ids, ":LABEL": "Person"})
    films = pd.DataFrame({"id:ID(Film)": ids, ":LABEL": "Film"})
    edges = pd.DataFrame({":START_ID(Person)": ids, ":END_ID(Film)": ids})
    edges.to_csv(tmp_path / "edges.csv", index=False)
    with pytest.raises(InputError, match="spaces 'Film', 'Person'"):
        Files(path=tmp_path, labelled=False).load()
    people.to_csv(tmp_path / "nodes.csv", index=False)
    with pytest.raises(InputError, match=r"one table.*as in Film-1.*brackets out"):
        Files(path=tmp_path).load()

    def mended(table):
        for name in table.filter(like="ID("):
            table[name] = name.partition("(")[2].rstrip(")") + "-" + table[name]
        return table.rename(columns=lambda name: name.partition("(")[0])

    pd.concat([mended(people), mended(films)]).to_csv(tmp_path / "nodes.csv", index=False)
    mended(edges).to_csv(tmp_path / "edges.csv", index=False)
    graph = Files(path=tmp_path).load()
    assert graph.node_ids[graph.edges].tolist() == [[f"Person-{i}", f"Film-{i}"] for i in ids]


@pytest.mark.parametrize(
    ("ends", "feature_id"),
    [(":START_ID(Person),:END_ID", ":ID(Person)"), ("source,target", ":ID(Film)")],
)
def test_the_default_space_and_a_feature_files_are_spaces_too(tmp_path, ends, feature_id):
    for name, header, cell in (
        ("nodes", ":ID(Person),label", "{}"),
        ("edges", ends, "{}"),
        ("features", f"{feature_id},age", "3{}"),
    ):
        rows = (f"{i},{cell.format(i % 2)}" for i in range(8))
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(InputError, match=r"ids.*spaces"):
        Files(path=tmp_path).load()


@pytest.mark.parametrize("name", ["weight", "sign", "rating", None, "edge_weight", "edge_attr"])
def test_a_negative_weight_is_no_ordinary_edge(tmp_path, name):
    weights = np.where(np.arange(PLAIN.num_edges) % 5, 2, -1)
    if name is None:
        np.savetxt(tmp_path / "edges.txt", np.column_stack([PLAIN.edges, weights]), "%d")
        np.savetxt(tmp_path / "labels.txt", np.column_stack([range(SIZE), Y]), "%d")
    elif name.startswith("edge"):
        data = data_with(edge_index=torch.tensor(PLAIN.edges.T), **{name: torch.tensor(weights)})
        torch.save(data, tmp_path / "g.pt")
        with pytest.raises(InputError, match="Remove those edges"):
            read_data(data, "data")
        assert "negative" in read_data(data, "data", training=False).graph.origin.doubts[0]
    else:
        written(tmp_path, edges={name: weights})
    assert settled(tmp_path, "negative").edges.tolist() == PLAIN.edges[weights > 0].tolist()
    kept = Files(path=tmp_path, negative_edges="keep").load()
    assert (kept.num_edges, len(kept.origin.doubts)) == (PLAIN.num_edges, 1)


@pytest.mark.parametrize(
    ("cells", "sep", "values", "asks"),
    [
        (["690", "1.860"], ";", [690, 1860], True),
        (["690", "1.860"], ",", [690, 1860], True),
        (["690", "1,860"], ",", [690, 1860], True),
        (["690", "1,860"], ";", [690, 1860], True),
        (["2,250", "1,860"], ";", [2.25, 1.86], True),
        (["2.250", "1.860"], ",", [2.25, 1.86], False),
        (["0.250", "1.860"], ";", [0.25, 1.86], False),
        (["0,250", "1,860"], ";", [0.25, 1.86], False),
        (["1.234,5", "1.860"], ";", [1234.5, 1860], False),
        (["1,234.5", "1,860"], ",", [1234.5, 1860], False),
        (["1.000.000", "1.860"], ";", [1e6, 1860], False),
        (["1 234,5", "1\u202f860"], ";", [1234.5, 1860], False),
        (["1'234.5", "−1’860"], ";", [1234.5, -1860], False),
    ],
)
def test_thousands(tmp_path, cells, sep, values, asks):
    column = np.array(cells)[choice := drawn().integers(2, size=SIZE)]
    dataset, refusals = following_advice(
        written(tmp_path, sep=sep, n=column), trusted_columns=["n"]
    )
    assert dataset.load().features.toarray()[:, -1] == pytest.approx(np.array(values)[choice])
    assert refusals == asks


@pytest.mark.parametrize(
    "cell", ["1.2.2024", "1,2,3", "1.234.5", "12 34", ",", "1,", "inf", "1e999"]
)
def test_what_is_no_number(cell):
    assert np.isnan(number(cell))


@pytest.mark.parametrize("empty", ["", "NA", "#N/A"])
def test_an_empty_cell_is_filled(tmp_path, empty):
    written(tmp_path, age=[empty, "0", *["1.5"] * (SIZE - 2)])
    x = settled(tmp_path, "row 2: column 'age'").features.toarray()
    assert x[0, -1] == pytest.approx(x[1:, -1].mean())
    assert Files(path=tmp_path, fill_empty="zero").load().features[0, 200] == 0


def test_features_under_an_unusual_name(tmp_path):
    np.savez(tmp_path / "g.npz", edges=PLAIN.edges, y=Y, bow=PLAIN.features.toarray())
    assert settled(tmp_path / "g.npz", "'bow'").digest == PLAIN.digest
    assert not Files(path=tmp_path / "g.npz", ignore_columns=["bow"]).load().has_features


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
def test_a_data_with_only_a_matrix(layout):
    matrix = dense(PLAIN.adjacency).triu()
    for name, held in (("adj", matrix), ("adj_t", matrix.T.contiguous())):
        held = held if layout == torch.strided else held.to_sparse(layout=layout)
        graph = read_data(data_with(edge_index=None, **{name: held}), "data").graph
        assert graph.digest == PLAIN.digest
        assert sorted(graph.origin.ends.tolist()) == PLAIN.edges.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["cora", "citeseer", "pubmed", "coauthor_cs", "amazon_photo", "wisconsin", "chameleon"]
)
def test_real_graphs_raise_no_doubt(real, name):
    graph = real(name)
    x = dense(graph.features)
    for features in (x, x / x.sum(1, keepdim=True).clamp(min=1e-9)):
        data = Data(features, graph.edge_index(), y=torch.tensor(graph.labels))
        assert read_data(data, "data").graph.origin.doubts == ()
