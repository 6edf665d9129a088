"""A cell's predictions, flips and poisoned graph, in the user's own ids."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lfr.data import Files
from lfr.data.matrices import write_graph
from lfr.experiment.cell import Cell
from lfr.experiment.inside import ARRAYS, HISTORY, MODEL, export_inside
from lfr.robustness import Assessment, DefendedVictim
from lfr.runtime.files import atomic, content_digest, inert, write_csv
from lfr.store import Result, Store

log = logging.getLogger(__name__)


def export_folder(cell: Cell) -> Path | None:
    """None if this cell exports nothing."""
    options = cell.options
    wanted = options.exports_inside or (
        options.export == "auto" and isinstance(cell.dataset, Files)
    )
    return cell.options.paths.out / "cells" / cell.key if wanted and cell.kind == "rows" else None


def is_whole(path: Path, result: Result) -> bool:
    """Whether the file is as this result's cell wrote it."""
    return path.is_file() and content_digest(path) == result.exports.get(path.name)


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
        return not cell.options.exports_inside
    # An export that lists no files may be an earlier release's, which is whole without these.
    is_todays = result.exports or (folder / ARRAYS).exists()
    if cell.options.exports_inside and is_todays and ARRAYS not in result.exports:
        return False
    are_whole = all(is_whole(folder / name, result) for name in result.exports)
    return are_whole and _have_todays_names(folder, cell, result)


def _set_edits_aside(cell: Cell, folder: Path) -> None:
    """A file that is not as it was written may be damaged, or may hold a user's notes."""
    earlier = Store(cell.options.paths.out).result(cell.kind, cell.key)
    digests = dict.fromkeys((ARRAYS, HISTORY, MODEL) if cell.options.exports_inside else (), "")
    digests |= earlier.exports if earlier else {}
    for name, digest in digests.items():
        path = folder / name
        if path.is_file() and content_digest(path) != digest:
            aside = path.with_name(f"{name}.{content_digest(path)[:8]}.changed")
            log.warning("%s had changed. It is now %s.", path, aside.name)
            path.rename(aside)


def export(cell: Cell, result: Assessment, victim: DefendedVictim) -> dict[str, str]:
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
    if cell.options.exports_inside:
        written += export_inside(cell, result, victim, folder)
    return {name: content_digest(folder / name) for name in written}
