"""A graph from a `.pt` file of PyG. Only tensors and PyG's own containers are ever unpickled."""

import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace

import torch

from lfr.core.errors import InputError
from lfr.core.graph import Graph
from lfr.data.cleaning import from_pyg
from lfr.data.limits import MAX_BYTES, check_size

FIELDS = ("x", "edge_index", "edge_weight", "y")


def read_tensors(path: Path) -> Graph:
    """From a saved `Data`, a dict of its tensors, or a dataset's `processed/data.pt`."""
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.data import data as pyg  # noqa: PLC0415  It takes seconds to import.
        from torch_geometric.data.storage import GlobalStorage  # noqa: PLC0415
    unpacked = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as contents:
            unpacked = sum(item.file_size for item in contents.infolist())
    check_size(path, unpacked_bytes=unpacked)
    try:
        with torch.serialization.safe_globals(
            [pyg.Data, pyg.DataEdgeAttr, pyg.DataTensorAttr, GlobalStorage]
        ):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or holds objects that are not safe to load. Save only the "
            "tensors, as in torch.save({'x': x, 'edge_index': edge_index, 'y': y}, path)."
        ) from error
    if isinstance(content, tuple) and content and not any(content[1:2]):
        content = content[0]
    if not isinstance(content, dict | pyg.Data):
        raise InputError(f"{path} holds a {type(content).__name__}. Save one Data, or a dict.")
    fields = {name: content[name] if name in content else None for name in FIELDS}  # noqa: SIM401
    for name, tensor in fields.items():
        if tensor is not None and not (isinstance(tensor, torch.Tensor) and tensor.ndim):
            raise InputError(f"{path}: `{name}` is not an array. Save it as a torch tensor.")
        # A view or a sparse tensor can be far larger than the file.
        if tensor is not None and tensor.numel() > MAX_BYTES // 4:
            check_size(path, unpacked_bytes=4 * tensor.numel())
    return from_pyg(SimpleNamespace(**fields), str(path))
