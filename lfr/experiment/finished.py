"""A finished cell, opened from Python."""

import json
import logging
import os
import re
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.adapters import saved
from lfr.adapters.deployed import Defended, from_state
from lfr.core.errors import InputError, Skipped
from lfr.core.graph import Graph, Split
from lfr.core.settings import is_built_in
from lfr.defenses import Defense
from lfr.experiment.cell import Cell, forget_data
from lfr.experiment.evaluation import evaluate
from lfr.experiment.exports import is_whole
from lfr.experiment.inside import ARRAYS, ATTACK, HISTORY, MODEL, ON_MANY_GRAPHS, as_data
from lfr.models import Backbone
from lfr.problems.base import PARTS
from lfr.registry import CHOICES
from lfr.runtime.cache import Arrays
from lfr.runtime.resources import full_precision, select_device
from lfr.store import Result, Store, require_store
from lfr.store.files import read_arrays
from lfr.store.sources import source_hash
from lfr.threats import Attacked
from lfr.training.task import PRETRAINED

log = logging.getLogger(__name__)

_REPEAT = "Repeat its command with export=true."


def _graph(arrays: Arrays) -> Graph:
    def matrix(name: str) -> sp.csr_array:
        parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
        return sp.csr_array(parts, tuple(arrays[f"{name}_shape"]))

    has_features = "attr_data" in arrays
    size = len(arrays["labels"])
    features = matrix("attr") if has_features else sp.eye_array(size, dtype="f4", format="csr")
    names = arrays["labels"], arrays["class_names"], arrays["node_ids"]
    return Graph(matrix("adj"), features, *names, has_features, batch=arrays.get("batch"))


class FinishedCell:
    """What one row of results.csv came from. Everything is on the CPU, in the order of `data`.

    An attribute that this cell cannot have raises `InputError`, with the reason.

    Attributes:
        key: The row's.
        class_names: What the dataset calls each value of `y`.
        targets: The nodes that a targeted attack went for, or else an empty list.
    """

    def __init__(self, result: Result, folder: Path) -> None:
        self._result = result
        self._arrays = arrays = read_arrays(folder / ARRAYS)
        self._missing = json.loads(str(arrays["missing"]))
        self._history = None if "history" in self._missing else pd.read_csv(folder / HISTORY)
        self._state = {} if "model" in self._missing else saved.read(folder / MODEL)
        self._graph = _graph(arrays)
        self._attack = Attacked.from_arrays(
            {name.removeprefix(ATTACK): arrays[name] for name in arrays if name.startswith(ATTACK)}
        )
        self.key = result.key
        self.class_names: list[str] = self._graph.class_names.tolist()
        self.targets = self._attack.targets
        self._split = Split(*(arrays[part] for part in PARTS))
        if self.targets:
            self._split = replace(self._split, test=np.array(self.targets))
            self._missing["attacked"] = ON_MANY_GRAPHS

    def __repr__(self) -> str:
        return f"<cell {self.key}: {' '.join(self._result.names.values())}>"

    def _require(self, name: str) -> None:
        if name in self._missing:
            raise InputError(f"This cell has no `{name}`: {self._missing[name].rstrip('.')}.")

    @cached_property
    def data(self) -> Any:
        """The clean graph, with its split and its `node_ids`. `test_mask` has the scored nodes."""
        return as_data(self._graph, self._split)

    @cached_property
    def attacked(self) -> Any:
        """The graph that was scored; under a suite, the worst. Injected nodes come last."""
        self._require("attacked")
        return as_data(self._attack.flips[0].apply(self._graph), self._split)

    def attacked_at(self, target: int) -> Any:
        """The graph with the flips against one of the `targets`."""
        if target not in self.targets:
            raise InputError(f"Node {target} is not among this cell's targets, {self.targets}.")
        flips = self._attack.flips[self.targets.index(target)]
        return as_data(flips.apply(self._graph), replace(self._split, test=np.array([target])))

    @cached_property
    def model(self) -> Defended:
        """The model that was scored, with its defense. Import a plug-in's module first."""
        self._require("model")
        for group, base in (("defense", Defense), ("backbone", Backbone)):
            kind: type = type(saved.restored(base, self._state[saved.RECIPE][group]))
            code = self._result.sources.get(group)
            if code and source_hash(kind) not in (None, code):
                raise InputError(f"{kind.__name__} has been edited since this cell ran. {_REPEAT}")
        return from_state(self._state, MODEL)

    @property
    def pretrained(self) -> Any:
        """The state that its defense's `pretrain` returned. It is saved with the `model`."""
        self._require("model")
        operator = self._state[saved.RECIPE]["operator"]
        if PRETRAINED not in operator:
            raise InputError("This cell has no `pretrained`: its defense defines no `purify`.")
        return operator[PRETRAINED]

    @property
    def logits(self) -> Tensor:
        """[N, C], on the attacked graph. With `targets`, each on its own graph; the rest is NaN."""
        self._require("logits")
        return torch.from_numpy(self._arrays["logits"])

    @property
    def embeddings(self) -> Tensor:
        """[N, H]: the backbone's last hidden layer, in the pass that gives the `logits`."""
        self._require("embeddings")
        return torch.from_numpy(self._arrays["embeddings"])

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch of the backbone's training."""
        self._require("history")
        assert self._history is not None
        return self._history


def _stored_result(out: Path, key: str) -> Result:
    require_store(out, "api.cell")
    is_key = isinstance(key, str) and re.fullmatch("[0-9a-f]+", key)
    result = Store(out).result("rows", key) if is_key else None
    if result is None:
        raise InputError(
            f"{out} has no row with the key {key!r}. Give one value of the column `key`, as in "
            "api.results(folder).query(\"defense == 'lfr'\").key.iloc[0]."
        )
    if result.status != "ok":
        raise InputError(f"This cell has the status {result.status}: {result.reason.rstrip('.')}.")
    return result


def _cell_of(result: Result, out: Path, scratch: Path) -> Cell:
    """The result's cell, which reads its flips under `out` and writes under `scratch`."""
    if not result.config:
        raise InputError(f"This row does not say how it was run. {_REPEAT}")
    targets = [result.config[group]["_target_"] for group in CHOICES.keys() & result.config.keys()]
    for target in (*targets, *result.config["attack"].get("also", ())):
        # As with a saved model, no file gets anything imported.
        if not is_built_in(target) and re.split("[.:][^.:]*$", target)[0] not in sys.modules:
            raise InputError(f"This cell uses {target}. Import that class, then open the cell.")
    usual = {"data": "data", "mirror": os.environ.get("LFR_DATA_MIRROR")}  # a row may have no paths
    paths = usual | result.config.get("paths", {}) | {"out": scratch, "reference": out}
    options = {"paths": paths, "export": True, "tensorboard": False, "rerun": "failed"}
    forget_data()
    cell = Cell.of(result.config | options)
    todays = Store(out).result("rows", cell.key)
    if result.superseded or todays is None or todays.key != result.key:
        raise InputError(f"This row's data or methods have changed since it ran. {_REPEAT}")
    if result.candidates:  # its machine had room for only these
        fewer = cell.defense.model_copy(update={"first_candidates": result.candidates})
        return replace(cell, defense=fewer)
    return cell


def _trained_again(result: Result, out: Path, scratch: Path) -> FinishedCell:
    cell = _cell_of(result, out, scratch)
    log.warning(
        "Training this cell again, which took %.1f s before. With export=true a command keeps it.",
        result.seconds,
    )
    device = select_device("cpu" if result.device == "cpu" else "auto")
    threads = torch.get_num_threads()
    torch.set_num_threads(result.threads or threads)  # their number changes the rounding
    try:
        with full_precision(), torch.enable_grad():
            again = evaluate(cell, cell.store(0.0), device)
    except Skipped as reason:
        raise InputError(f"This cell cannot run here: {reason}.") from None
    finally:
        torch.set_num_threads(threads)
    if again.accuracy != result.accuracy:
        log.warning(
            "Warning: this training scores %.4f, and the row has %.4f. Another machine or release "
            "may round in another way.",
            *(again.accuracy, result.accuracy),
        )
    return FinishedCell(result, scratch / "cells" / cell.key)


def opened(out: Path, key: str) -> FinishedCell:
    """From its files, or else from a new training, which changes nothing under `out`."""
    result = _stored_result(out, key)
    folder = out / "cells" / key
    names = {ARRAYS} | ({HISTORY, MODEL} & result.exports.keys())
    if all(is_whole(folder / name, result) for name in names):
        return FinishedCell(result, folder)
    with TemporaryDirectory() as scratch:
        return _trained_again(result, out, Path(scratch))
