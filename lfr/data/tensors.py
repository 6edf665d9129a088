"""PyG's `Data` and `.pt` files. Only tensors and PyG's own containers are ever unpickled."""

import pickletools
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.arrays import found_among
from lfr.data.cleaning import Reading, checked
from lfr.data.limits import check_archive, check_size
from lfr.data.named import Named
from lfr.data.options import TableOptions, in_python, listed

#: PyG's own names.
FIELDS = ("x", "edge_index", "edge_weight", "y")
_SAVE = "torch.save({'x': x, 'edge_index': edge_index, 'y': y}, path)"


def _foreign_objects(path: Path, allowed: set[str]) -> dict[str, str]:
    """Each class that a pickle may not use, by the key before it. The pickle is only listed."""
    found: dict[str, str] = {}
    try:
        unsafe = {*torch.serialization.get_unsafe_globals_in_checkpoint(path)} - allowed
        with zipfile.ZipFile(path) as contents:
            name = next(name for name in contents.namelist() if name.endswith("data.pkl"))
            key = ""
            for opcode, argument, _ in pickletools.genops(contents.read(name)):
                if opcode.name == "BINUNICODE":
                    key = str(argument)
                elif (
                    opcode.name == "GLOBAL" and (used := str(argument).replace(" ", ".")) in unsafe
                ):
                    found.setdefault(used, key)
    except Exception:  # damage has no one type
        return {}
    return found


def _refusal(path: Path, foreign: dict[str, str]) -> InputError:
    if not foreign:
        return InputError(
            f"{path} is damaged, or holds objects that are not safe to load. Save only the "
            f"tensors, as in {_SAVE}."
        )
    used, key = next(iter(foreign.items()))
    if used.startswith("numpy"):
        holder = f"`{key}`" if key else "its content"
        return InputError(
            f"{path}: {holder} is a NumPy object, which is pickled and so not safe to load. Turn "
            "each NumPy attribute into a tensor with torch.as_tensor, or delete it, and save again."
        )
    hint = "For a HeteroData, call to_homogeneous() first. " if "Hetero" in used else ""
    return InputError(
        f"{path} holds objects that are not safe to load: {listed(foreign, 3)}. {hint}Save only "
        f"the tensors, as in {_SAVE}."
    )


def attributes(data: Any, source: str) -> dict[str, Any]:
    """Of a `Data`, a dict, or any object that holds a graph's tensors."""
    if hasattr(type(data), "node_types"):
        raise InputError(f"{source} is a HeteroData. Convert it with to_homogeneous().")
    if isinstance(data, Mapping):
        values = data
    elif "_store" in getattr(data, "__dict__", ()):
        values = data.to_dict()
    else:
        values = {key: getattr(data, key, None) for key in FIELDS} | getattr(data, "__dict__", {})
    return {key: value for key, value in values.items() if value is not None}


def load_tensors(path: Path) -> torch.Tensor | dict[str, Any]:
    """A saved tensor, or the attributes of a `Data`, a dict or a `processed/data.pt`."""
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.data import data as pyg  # noqa: PLC0415  It takes seconds to import.
        from torch_geometric.data.storage import GlobalStorage  # noqa: PLC0415
    containers: list[Any] = [pyg.Data, pyg.DataEdgeAttr, pyg.DataTensorAttr, GlobalStorage]
    try:
        check_size(path, unpacked_bytes=path.stat().st_size)
        if zipfile.is_zipfile(path):
            check_archive(path)
        with torch.serialization.safe_globals(containers), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:
        allowed = {f"{kind.__module__}.{kind.__name__}" for kind in containers}
        raise _refusal(path, _foreign_objects(path, allowed)) from error
    if isinstance(content, tuple | list) and content and isinstance(content[0], dict | pyg.Data):
        if len(content) > 1 and content[1] is not None:
            raise InputError(
                f"{path} holds several graphs. Save one: torch.save(dataset[0], path)."
            )
        content = content[0]
    if isinstance(content, dict | pyg.Data):
        return attributes(content, str(path))
    if isinstance(content, torch.Tensor):
        return content
    raise InputError(
        f"{path} holds a {type(content).__name__}, whose parts have no names. Save one Data, or "
        f"a dict, as in {_SAVE}."
    )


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
    arrays = Named(held, source, (*FIELDS, "adj_t", "adj"), in_memory=True)
    with in_python():
        return checked(found_among(arrays, options, "training" if training else "audit"))


def from_pyg(data: Any, source: str = "The graph") -> Graph:
    """A published dataset, without its split."""
    arrays = Named(attributes(data, source), source, FIELDS)
    return checked(found_among(arrays, TableOptions(random_split=True), "published")).reported()
