"""The raw folder of a node dataset of the Open Graph Benchmark: numbers only, with no headers."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from lfr.core.errors import InputError
from lfr.data.limits import reading
from lfr.data.named import Named
from lfr.data.text import utf8


def _file(folder: Path, stem: str) -> Path | None:
    return next((f for s in (".csv.gz", ".csv") if (f := folder / f"{stem}{s}").is_file()), None)


def raw_folder(folder: Path) -> Path | None:
    for raw in (folder / "raw", folder):
        if _file(raw, "edge") and (_file(raw, "node-label") or _file(raw, "num-node-list")):
            return raw
    return None


def _numbers(path: Path, *, blanks: bool = False) -> np.ndarray:
    """With `blanks`, an empty row is a node's missing value, and must keep its place."""
    text, names = io.BytesIO(utf8(path)), [0] if blanks else None
    with reading(path, "In OGB's layout it holds numbers, with no header"):
        table = pd.read_csv(
            text, header=None, names=names, dtype=float, skip_blank_lines=not blanks
        )
    if not isinstance(table.index, pd.RangeIndex):  # pandas puts the surplus columns there
        raise InputError(f"{path} has several labels for each node. Keep one column of them.")
    return table.to_numpy()


def read_ogb(raw: Path) -> Named:
    counts = _file(raw, "num-node-list")
    label_file = _file(raw, "node-label")
    if not label_file or (counts and len(_numbers(counts)) > 1):
        raise InputError(f"{raw} has OGB's layout, but not one graph with node-label.csv.gz.")
    labels = _numbers(label_file, blanks=True)
    whole = np.nan_to_num(labels, nan=-1)
    arrays = {"labels": whole.astype(np.int64) if (whole % 1 == 0).all() else labels}
    for name, stem in (("edges", "edge"), ("features", "node-feat")):
        if file := _file(raw, stem):
            arrays[name] = _numbers(file)
    schemes = sorted(folder for folder in raw.parent.glob("split/*") if folder.is_dir())
    for number, scheme in enumerate(schemes):
        for part in ("train", "valid", "test"):
            if file := _file(scheme, part):
                arrays[f"{part}_{number}"] = _numbers(file)
    return Named(arrays, str(raw))
