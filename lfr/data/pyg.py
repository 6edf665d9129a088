"""Any dataset of `torch_geometric.datasets`, by its loader's name and arguments."""

import contextlib
import difflib
import inspect
import io
import logging
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from filelock import FileLock
from pydantic import Field

from lfr.core.errors import InputError, first_line
from lfr.core.graph import Graph
from lfr.data.arrays import parts_among
from lfr.data.base import Dataset
from lfr.data.catalogue import mirrored
from lfr.data.cleaning import checked
from lfr.data.named import Named
from lfr.data.options import Fill, Scale, TableOptions
from lfr.data.parts import Parts
from lfr.data.pickles import only_data_unpickled
from lfr.data.tensors import FIELDS, attributes
from lfr.data.tu import parts_of_graphs
from lfr.data.user_files import scaled_by

log = logging.getLogger(__name__)

#: Arguments that only code can give, or that have no meaning here.
NOT_TAKEN = ("transform", "pre_transform", "pre_filter", "force_reload")


def loader_named(name: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric import data, datasets  # noqa: PLC0415  It takes seconds to import.
    loaders = {
        key: kind
        for key, kind in vars(datasets).items()
        if inspect.isclass(kind) and issubclass(kind, data.Dataset)
    }
    if name in loaders:
        return loaders[name]
    spellings = {key.lower(): key for key in loaders}
    close = difflib.get_close_matches(name.lower(), spellings, 1)
    advice = f"Did you mean {spellings[close[0]]}?" if close else "Name one, such as Amazon."
    raise InputError(f"dataset.loader={name} is no class of torch_geometric.datasets. {advice}")


def _check_arguments(loader: Any, arguments: dict[str, Any]) -> None:
    signature = inspect.signature(loader)
    taken = [one for name, one in signature.parameters.items() if name not in NOT_TAKEN]
    signature = signature.replace(parameters=taken)
    try:
        signature.bind_partial(**arguments)  # a mistyped name is told before the missing one
        signature.bind(**arguments)
    except TypeError as error:
        names = [one.name for one in taken if one.name != "root"]
        advice = "Leave out dataset.arguments."
        if names:
            advice = f"It takes {', '.join(names)}, as in dataset.arguments.{names[0]}=..."
        raise InputError(
            f"dataset.arguments do not suit {loader.__name__}: {error}. {advice}"
        ) from None


class _Loading:
    """One call of a loader, in a scratch folder.

    So a mirror is never written to, nothing that an earlier call processed is read, and only whole
    downloads are kept.
    """

    def __init__(self, scratch: Path, roots: Sequence[Path], cache: Path) -> None:
        self.scratch = scratch
        self.roots = [*roots, cache]
        self.cache = cache
        self.raw: Path | None = None  # the raw files' folder, below a root
        self.files: list[Path] = []
        self.origin: Path | None = None  # the root that has them

    def fetch(self, dataset: Any, download: Any) -> None:
        self.raw = Path(dataset.raw_dir).relative_to(self.scratch)
        self.files = [Path(path).relative_to(self.scratch) for path in dataset.raw_paths]
        for root in self.roots:
            if self.files and all((root / file).exists() for file in self.files):
                self.origin = root
                for file in filter(Path.is_file, (root / self.raw).rglob("*")):
                    copy = self.scratch / file.relative_to(root)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                return
        download(dataset)

    def keep(self) -> None:
        if self.raw and not self.origin:
            for file in [*filter(Path.is_file, (self.scratch / self.raw).rglob("*"))]:
                kept = self.cache / file.relative_to(self.scratch)
                kept.parent.mkdir(parents=True, exist_ok=True)
                file.replace(kept)

    def refusal(self, name: str, error: Exception) -> InputError:
        cause = first_line(error).rstrip(": .")
        if not self.raw:
            return InputError(
                f"{name} refused dataset.arguments ({cause}). See its page in PyG's docs."
            )
        if self.origin:
            return InputError(
                f"{name} cannot read the files in {self.origin / self.raw} ({cause}). Replace or "
                "delete them, or correct dataset.arguments."
            )
        return InputError(
            f"Could not download {name} ({cause}). Check dataset.arguments, or put "
            f"{', '.join(file.name for file in self.files)} in {self.cache / self.raw}, or in "
            f"{Path(name, self.raw)} under paths.mirror."
        )


def _loaded(name: str, arguments: dict[str, Any], cache: Path, mirror: Path | None) -> list[Any]:
    """The loader's graphs. A `root` among the arguments is only read, as a mirror is."""
    loader = loader_named(name)
    from torch_geometric import seed_everything  # noqa: PLC0415

    roots = [root for folder in mirrored(mirror) for root in (folder / name, folder)]
    arguments = dict(arguments)
    cache.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(cache / f".{name}.lock"),
        tempfile.TemporaryDirectory(dir=cache, prefix=".loading-") as scratch,
    ):
        if "root" in inspect.signature(loader).parameters:
            if "root" in arguments:
                roots.insert(0, Path(str(arguments["root"])).expanduser())
            arguments["root"] = scratch
        _check_arguments(loader, arguments)
        loading = _Loading(Path(scratch), roots, cache / "pyg" / name)
        fetching = {"_download": lambda dataset: loading.fetch(dataset, loader._download)}
        try:
            with (
                contextlib.redirect_stderr(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
                torch.random.fork_rng(devices=[]),
                only_data_unpickled(),
            ):
                seed_everything(0)  # a loader that draws must give every job the same graph
                graphs = list(type(name, (loader,), fetching)(**arguments))
        except Exception as error:  # a loader's errors have no one type
            raise loading.refusal(name, error) from error
        loading.keep()
    return graphs


class PyG(Dataset):
    """`loader` is called with `arguments`. The other settings are those of `Files`."""

    loader: str
    arguments: dict[str, Any] = Field(default={})
    random_split: bool = False  # draw a split, though the graph has masks
    scale_features: Scale = "none"
    fill_empty: Fill = "none"
    trusted_columns: tuple[str, ...] = ()
    unlabelled: tuple[str | int, ...] | None = None
    label_bins: Annotated[int | None, Field(ge=0)] = None
    negative_edges: Literal["drop", "keep"] | None = None

    def __hash__(self) -> int:
        return hash(self.loader)  # a dict has no hash

    @property
    def _options(self) -> TableOptions:
        return TableOptions(
            **{key: value for key, value in self if key in TableOptions.model_fields}
        )

    def _parts(self, data: Any, source: str) -> Parts:
        if hasattr(type(data), "node_types"):
            raise InputError(
                f"{source} has several types of nodes or edges. Choose a loader of one type, or "
                "audit your model on it with api.evaluate."
            )
        held = attributes(data, source)
        draws = self.random_split or isinstance(self.split, Path)
        if "train_mask" in held and "val_mask" not in held and not draws:
            log.warning("Warning: %s has no val_mask, so a split is drawn at random.", source)
            draws = True
        options = self._options.model_copy(update={"random_split": draws, "labelled": "y" in held})
        return parts_among(Named(held, source, (*FIELDS, "adj_t", "adj")), options)

    def read(self, cache: Path, mirror: Path | None) -> Graph:
        graphs = _loaded(self.loader, self.arguments, cache, mirror)
        given = ", ".join(f"{key}={value}" for key, value in self.arguments.items())
        source = f"{self.loader}({given})"
        if len(graphs) == 1:
            return checked(self._parts(graphs[0], source)).reported()
        try:
            parts = parts_of_graphs(graphs, source, self._options)
        except InputError:
            raise InputError(
                f"{source} has {len(graphs)} graphs, but not each with nodes, edges and one label. "
                "Choose a loader of one graph, or of labelled graphs for problem=graph."
            ) from None
        return checked(parts).reported()

    def with_statistics_of(self, graph: Graph, nodes: np.ndarray) -> Graph:
        return scaled_by(graph, nodes, self._options, self.loader)
