"""A cell's predictions, flips and poisoned graph, in the user's own ids."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lfr.core.graph import Graph
from lfr.data import Files
from lfr.data.matrices import write_graph
from lfr.experiment.cell import Cell
from lfr.robustness import Assessment, Victim
from lfr.runtime.files import atomic, inert, write_csv
from lfr.store import Row
from lfr.threats import Injection, Perturbation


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
    graph, targets = cell.graph, row.get("targets", ())
    expected = cell.instance.predictions(torch.zeros(graph.num_nodes, 2 * graph.num_classes))
    expected = expected.filter(["id", "source", "target", "label"])
    try:
        written, flips = (
            pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)
            for name in ("predictions", "flips")
        )
        rows = [target["node"] for target in targets] or slice(None)
        named = [(written[column], expected[column].iloc[rows]) for column in expected]
        if targets:
            flips = flips[flips.change != "feature"]
            pairs = np.array([pair for t in targets for pair in t["flips"]], int).reshape(-1, 2)
            named += zip((flips.source, flips.target), graph.node_ids[pairs.T], strict=True)
        known = {*written.get("prediction", ())} <= {*map(inert, graph.class_names.tolist())}
    except (OSError, ValueError, KeyError, AttributeError):
        return False
    return known and all([*old] == [inert(str(name)) for name in new] for old, new in named)


def _flip_table(graph: Graph, made: Perturbation) -> pd.DataFrame:
    """A feature's row has its node as `source`, its column as `target`, and its new `value`."""
    after, entries = made.apply(graph), made.features
    if isinstance(made, Injection):
        entries = np.column_stack(made.x.nonzero()) + np.array([graph.num_nodes, 0])
    source, target = after.node_ids[made.pairs.T]
    changes = np.where(graph.has_edges(made.pairs), "delete", "insert")
    table = pd.DataFrame(
        {
            "source": np.append(source, after.node_ids[entries[:, 0]]),
            "target": np.append(target, entries[:, 1].astype(str)),
            "change": np.append(changes, np.full(len(entries), "feature")),
        }
    )
    if len(entries):
        table["value"] = np.append(
            np.full(len(source), np.nan, "f4"), after.features[tuple(entries.T)]
        )
    return table


def export(cell: Cell, result: Assessment, victim: Victim) -> None:
    if not (folder := export_folder(cell)):
        return
    graph, targets, outputs = cell.graph, result.attacked.targets, result.logits
    tables = [_flip_table(graph, flips) for flips in result.attacked.flips]
    if targets:  # each target's prediction is made on its own poisoned graph
        outputs = torch.zeros(graph.num_nodes, graph.num_classes)
        outputs[targets] = result.logits
        names = graph.node_ids[targets]
        tables = [table.assign(attacked=name) for table, name in zip(tables, names, strict=True)]
    elif graph.batch is None:  # the format holds one graph
        with atomic(folder / "poisoned.npz") as file:
            write_graph(result.attacked.flips[0].apply(graph), file)
    write_csv(folder / "flips.csv", pd.concat(tables))
    predictions = cell.instance.predictions(outputs)
    is_covered = victim.certificate() and (not result.bound or result.certified is not None)
    if is_covered and not targets and (proof := victim.proof(result.attacked.flips[0])):
        predictions["survives"] = proof.radii(np.arange(graph.num_nodes))
    write_csv(folder / "predictions.csv", predictions.iloc[targets] if targets else predictions)
