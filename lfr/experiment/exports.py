"""A cell's predictions, flips and poisoned graph, in the user's own ids."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lfr.core.graph import Flips, Graph
from lfr.data import Files
from lfr.data.matrices import write_graph
from lfr.experiment.cell import Cell
from lfr.problems.base import Part
from lfr.problems.graph import GraphInstance
from lfr.runtime.files import atomic, inert, write_csv
from lfr.store import Row


def export_folder(cell: Cell) -> Path | None:
    """None if this cell exports nothing."""
    wanted = (
        isinstance(cell.dataset, Files) if cell.options.export == "auto" else cell.options.export
    )
    return cell.options.paths.out / "cells" / cell.key if wanted and cell.kind == "rows" else None


def is_exported(cell: Cell, row: Row) -> bool:
    """False if the cell has to run again for its files: they are asked for, or use old names."""
    if not (folder := export_folder(cell)) or row["status"] != "ok":
        return True
    if not (folder / "predictions.csv").exists():
        return cell.options.export == "auto"
    if cell.problem.kind != "node":
        return _names_hold(cell, folder / "predictions.csv")
    graph, targets = cell.graph, row.get("targets")
    nodes = np.array([t["node"] for t in targets]) if targets else np.arange(graph.num_nodes)
    expected = _prediction_table(cell, nodes, torch.zeros(len(nodes), graph.num_classes))
    try:
        written, flips = (
            pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)
            for name in ("predictions", "flips")
        )
        named = [(written[column], expected[column]) for column in ("id", "label")]
        if targets:
            flips = flips[flips.change != "feature"]
            pairs = np.array([pair for t in targets for pair in t["flips"]], int).reshape(-1, 2)
            named += zip((flips.source, flips.target), graph.node_ids[pairs.T], strict=True)
        known = {*written.prediction} <= {*map(inert, graph.class_names.tolist())}
    except (OSError, ValueError, KeyError, AttributeError):
        return False
    return known and all([*old] == [inert(str(name)) for name in new] for old, new in named)


def _names_hold(cell: Cell, path: Path) -> bool:
    outputs = torch.zeros(cell.graph.num_nodes, 2 * cell.graph.num_classes)
    expected = _item_table(cell, outputs).filter(["source", "target", "label"])
    try:
        written = pd.read_csv(path, dtype=str, keep_default_na=False)
        return all([*written[c]] == [inert(str(name)) for name in expected[c]] for c in expected)
    except (OSError, ValueError, KeyError):
        return False


def _item_table(cell: Cell, outputs: Tensor) -> pd.DataFrame:
    """A row for each held-out pair, or for each labelled graph of a collection."""
    instance, graph, tables = cell.instance, cell.graph, []
    parts: tuple[Part, ...] = ("train", "val", "test")
    for part in parts if isinstance(instance, GraphInstance) else parts[1:]:
        logits, labels = instance.logits(outputs, part).double(), instance.labels(part)
        if isinstance(instance, GraphInstance):
            confidence, predicted = (values.numpy() for values in logits.softmax(1).max(1))
            columns = {"graph": instance.poolings[part].graphs + 1, "split": part}
            columns |= {"label": graph.class_names[labels]}
            columns |= {
                "prediction": graph.class_names[predicted],
                "confidence": confidence.round(4),
            }
        else:
            source, target = graph.node_ids[getattr(cell.split, part).T]
            columns = {"source": source, "target": target, "split": part}
            columns |= {"label": labels, "score": logits[:, 1].numpy()}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables)


def _flip_table(graph: Graph, flips: Flips) -> pd.DataFrame:
    change = np.where(graph.has_edges(flips.pairs), "delete", "insert")
    source, target = graph.node_ids[flips.pairs.T]
    edges = pd.DataFrame({"source": source, "target": target, "change": change})
    if not len(flips.features):
        return edges
    nodes, features = flips.features.T
    switched = {
        "source": graph.node_ids[nodes],
        "target": features.astype(str),
        "change": "feature",
    }
    return pd.concat([edges, pd.DataFrame(switched)])


def _prediction_table(cell: Cell, nodes: np.ndarray, logits: Tensor) -> pd.DataFrame:
    graph, parts = cell.graph, np.full(cell.graph.num_nodes, "", object)
    for name in ("train", "val", "test"):
        parts[getattr(cell.split, name)] = name
    confidence, predicted = logits.softmax(1).max(1)
    return pd.DataFrame(
        {
            "id": graph.node_ids[nodes],
            "split": parts[nodes],
            "label": np.append(graph.class_names, "")[graph.labels[nodes]],
            "prediction": graph.class_names[predicted.numpy()],
            "confidence": confidence.double().numpy().round(4),
        }
    )


def export_global(cell: Cell, flips: Flips, logits: Tensor) -> None:
    if folder := export_folder(cell):
        graph, nodes = cell.graph, np.arange(len(logits))
        if cell.problem.kind == "node":
            table = _prediction_table(cell, nodes, logits)
        else:
            table = _item_table(cell, logits)
        write_csv(folder / "predictions.csv", table)
        write_csv(folder / "flips.csv", _flip_table(graph, flips))
        if graph.batch is None:  # the format holds one graph
            with atomic(folder / "poisoned.npz") as file:
                write_graph(graph.flip(flips), file)


def export_targets(cell: Cell, targets: list[int], flips: list[Flips], logits: Tensor) -> None:
    """Each target's prediction is made on its own poisoned graph."""
    if folder := export_folder(cell):
        graph = cell.graph
        write_csv(folder / "predictions.csv", _prediction_table(cell, np.array(targets), logits))
        tables = [
            _flip_table(graph, own).assign(attacked=graph.node_ids[node])
            for node, own in zip(targets, flips, strict=True)
        ]
        write_csv(folder / "flips.csv", pd.concat(tables))
