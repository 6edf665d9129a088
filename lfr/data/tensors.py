"""PyG's `Data` and `.pt` files. Only tensors and PyG's own containers are ever unpickled."""

import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.arrays import parts_among
from lfr.data.cleaning import Reading, checked
from lfr.data.limits import check_archive, check_size
from lfr.data.named import Named
from lfr.data.options import TableOptions, in_python, short

#: PyG's own names.
FIELDS = ("x", "edge_index", "edge_weight", "y")
_SAVE = "Save only tensors, as in torch.save({'x': x, 'edge_index': edge_index, 'y': y}, path)."


def attributes(data: Any, source: str) -> dict[str, Any]:
    """Of a `Data`, a dict, or any object that holds a graph's tensors."""
    if hasattr(type(data), "node_types"):
        raise InputError(f"{source} is a HeteroData. Convert it with to_homogeneous().")
    state = getattr(data, "__dict__", {})
    if isinstance(data, Mapping):
        values = data
    elif "_store" in state:
        values = data.to_dict()
    elif hasattr(type(data), "stores"):  # saved by PyG 1, so today's methods refuse it
        values = {key: value for key, value in state.items() if not key.startswith("__")}
    else:
        values = {key: getattr(data, key, None) for key in FIELDS} | state
    return {key: value for key, value in values.items() if value is not None}


def _is_one_graph(slices: Any) -> bool:
    """`processed/data.pt` says where each graph's part of a tensor begins and ends."""
    if not isinstance(slices, dict):
        return slices is None
    return all(getattr(bounds, "shape", None) == (2,) for bounds in slices.values())


def load_tensors(path: Path) -> torch.Tensor | dict[str, Any]:
    """A saved tensor, or the attributes of a `Data`, a dict or a `processed/data.pt`."""
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.data import data as pyg  # noqa: PLC0415  It takes seconds to import.
        from torch_geometric.data.storage import GlobalStorage  # noqa: PLC0415
    containers: list[Any] = [pyg.Data, pyg.DataEdgeAttr, pyg.DataTensorAttr, GlobalStorage]
    check_size(path, unpacked_bytes=path.stat().st_size)
    if zipfile.is_zipfile(path):
        check_archive(path)
    try:
        with torch.serialization.safe_globals(containers), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damage has no one type
        foreign = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"holds {short(foreign[1], 80)}, which" if foreign else "is damaged, or"
        raise InputError(f"{path} {cause} is not safe to load. {_SAVE}") from error
    if isinstance(content, tuple | list) and content and isinstance(content[0], dict | pyg.Data):
        if len(content) > 1 and not _is_one_graph(content[1]):
            raise InputError(f"{path} holds several graphs. Save one: torch.save(graph, path).")
        content = content[0]
    if isinstance(content, dict | pyg.Data):
        return attributes(content, str(path))
    if isinstance(content, torch.Tensor):
        return content
    raise InputError(f"{path} holds a {type(content).__name__}, whose parts have no names. {_SAVE}")


def read_data(
    data: Any, source: str, options: TableOptions | None = None, *, training: bool = True
) -> Reading:
    """A `Data` in memory.

    Without `training`, a trained model is only audited: the features' scale does not matter, and
    what would stop a training becomes a doubt.
    """
    held = attributes(data, source)
    trusted = tuple(held.pop("trusted_columns", ()))
    options = (options or TableOptions()).model_copy(update={"trusted_columns": trusted})
    arrays = Named(held, source, (*FIELDS, "adj_t", "adj"))
    with in_python():
        return checked(parts_among(arrays, options, "training" if training else "audit"))


def from_pyg(data: Any, source: str = "The graph") -> Graph:
    """A published dataset, without its split."""
    arrays = Named(attributes(data, source), source, FIELDS)
    return checked(parts_among(arrays, TableOptions(random_split=True), "published")).reported()
