"""A cell's predictions, flips and poisoned graph, in the user's own ids."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lfr.data import Files
from lfr.data.matrices import write_graph
from lfr.experiment.cell import Cell
from lfr.robustness import Assessment, Victim
from lfr.runtime.files import atomic, content_digest, inert, write_csv
from lfr.store import Result, Store

log = logging.getLogger(__name__)


def export_folder(cell: Cell) -> Path | None:
    """None if this cell exports nothing."""
    wanted = (
        isinstance(cell.dataset, Files) if cell.options.export == "auto" else cell.options.export
    )
    return cell.options.paths.out / "cells" / cell.key if wanted and cell.kind == "rows" else None


def _are_whole(folder: Path, result: Result) -> bool:
    def is_whole(name: str) -> bool:
        return (folder / name).is_file() and content_digest(folder / name) == result.exports[name]

    return all(map(is_whole, result.exports))


def _have_todays_names(folder: Path, cell: Cell, result: Result) -> bool:
    """No key covers the names of nodes and classes, so they may have changed since it ran."""
    graph = cell.graph
    expected = cell.instance.predictions(torch.zeros(graph.num_nodes, 2 * graph.num_classes))
    expected = expected.filter(["id", "source", "target", "label"])
    rows = [target.node for target in result.targets] or slice(None)
    try:
        written, flips = (
            pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)
            for name in ("predictions", "flips")
        )
        is_complete = len(flips) >= (result.flips or 0)
        columns = [(written[column], expected[column].iloc[rows]) for column in expected]
        if result.targets:
            flips = flips[flips.change != "feature"]
            pairs = np.array([pair for one in result.targets for pair in one.flips], int)
            ends = graph.node_ids[pairs.reshape(-1, 2).T]
            columns += zip((flips.source, flips.target), ends, strict=True)
    except (OSError, ValueError, KeyError, AttributeError):
        return False
    classes = {"", *map(inert, graph.class_names.tolist())}  # "" is an abstention
    if not is_complete or not {*written.get("prediction", ())} <= classes:
        return False
    return all([*old] == [inert(str(name)) for name in new] for old, new in columns)


def is_exported(cell: Cell, result: Result) -> bool:
    """False if the cell has to run again for its files, which are missing, damaged or outdated."""
    folder = export_folder(cell)
    if folder is None or result.status != "ok":
        return True
    if not folder.exists():
        return cell.options.export == "auto"
    return _are_whole(folder, result) and _have_todays_names(folder, cell, result)


def _set_edits_aside(cell: Cell, folder: Path) -> None:
    """A file that is not as it was written may be damaged, or may hold a user's notes."""
    earlier = Store(cell.options.paths.out).result(cell.kind, cell.key)
    for name, digest in earlier.exports.items() if earlier else ():
        path = folder / name
        if path.is_file() and content_digest(path) != digest:
            aside = path.with_name(f"{name}.{content_digest(path)[:8]}.changed")
            log.warning("%s had changed. It is now %s.", path, aside.name)
            path.rename(aside)


def export(cell: Cell, result: Assessment, victim: Victim) -> dict[str, str]:
    """Write the cell's files, if it has any. Returns the hash of each, by its name."""
    folder = export_folder(cell)
    if folder is None:
        return {}
    _set_edits_aside(cell, folder)
    graph, targets, outputs = cell.graph, result.attacked.targets, result.logits
    written = ["flips.csv", "predictions.csv"]
    tables = [flips.as_table(graph) for flips in result.attacked.flips]
    if targets:  # each target's prediction is made on its own poisoned graph
        outputs = result.logits.new_zeros(graph.num_nodes, result.logits.shape[1])
        outputs[targets] = result.logits
        names = graph.node_ids[targets]
        tables = [table.assign(attacked=name) for table, name in zip(tables, names, strict=True)]
    elif graph.batch is None:  # the format holds one graph
        written.append("poisoned.npz")
        with atomic(folder / "poisoned.npz") as file:
            write_graph(result.attacked.flips[0].apply(graph), file)
    write_csv(folder / "flips.csv", pd.concat(tables))
    predictions = cell.instance.predictions(outputs)
    is_covered = victim.profile.certificate and (not result.bound or result.certified is not None)
    if is_covered and not targets and (proof := victim.proof(result.attacked.flips[0])):
        predictions["survives"] = proof.radii(np.arange(graph.num_nodes))
    write_csv(folder / "predictions.csv", predictions.iloc[targets] if targets else predictions)
    return {name: content_digest(folder / name) for name in written}
