"""Under problem=inductive, features are filled and scaled by the training graph alone."""

import numpy as np
import pytest

from lfr.experiment.cell import Cell, forget_data
from lfr.store import Store
from tests.helpers import random_graph, run

GRAPH = random_graph(0, nodes=90, isolated=4)
PART = np.arange(90) // 3 % 5  # 0 trains, 1 validates, 2 tests, and the others have no part


def raw_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90, 5)) * [1, 1, 1, 1, 40] + [0, 1, 0, 0, 0]
    x[rng.random(x.shape) < 0.1] = np.nan
    return x


def write(path, x):
    masks = {f"{name}_mask": i == PART for i, name in enumerate(("train", "val", "test"))}
    np.savez(path, x=x, edges=GRAPH.edges, y=GRAPH.labels, **masks)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statistics")
    write(folder / "graph.npz", raw_features())
    command = ["dataset=files", f"dataset.path='{folder}/graph.npz'", "dataset.fill_empty=mean"]
    outcome = run(folder / "out", *command, "problem=inductive", "backbone.epochs=2")
    return Store(outcome.out).results("rows")[0].config


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("scale", ["none", "standardize", "outsized", "row"])
def test_new_nodes_leave_no_trace_in_the_training_graph(config, tmp_path, scale, largest):
    def cell_on(x):
        write(tmp_path / "graph.npz", x)
        forget_data()
        own = {
            "path": tmp_path / "graph.npz",
            "scale_features": scale,
            "largest_component": largest,
        }
        cell = Cell.of(config | {"dataset": config["dataset"] | own})
        return cell.graph, cell.instance.task(cell.backbone).graphs[0]

    x, new = raw_features(), np.isin(PART, (1, 2))
    other = x.copy()
    other[new] = x[new][::-1] * [30, 2, 1, 1, 0.5] + 3  # another column is outsized among them
    (whole, trained), (changed, trained_again) = cell_on(x), cell_on(other)
    assert trained.digest == trained_again.digest
    assert whole.digest != changed.digest

    old, kept = trained.node_ids.astype(int), whole.node_ids.astype(int)
    assert (len(kept), new[old].any()) == (86 if largest else 90, False)
    expected = np.where(np.isnan(other), np.nanmean(x[old], 0), other)
    if scale == "standardize":
        expected = (expected - expected[old].mean(0)) / expected[old].std(0)
    elif scale == "outsized":
        expected[:, 4] = (expected[:, 4] - expected[old, 4].min()) / np.ptp(expected[old, 4])
    elif scale == "row":
        expected /= abs(expected).sum(1, keepdims=True)
    np.testing.assert_allclose(changed.features.toarray(), expected[kept], rtol=1e-5, atol=1e-6)
