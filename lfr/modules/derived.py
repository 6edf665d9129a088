"""Attributes that were computed from the edges. After a flip they would describe another graph."""

import copy
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from lfr.core.errors import InputError
from lfr.modules.attributes import VALUES_OF, edge_lists, of_edges, with_kept_edges
from lfr.modules.inputs import Inputs
from lfr.modules.matrices import entries_of
from lfr.modules.new_edges import NODE_TYPE_NAMES

#: What PyG's transforms call their results: SIGN's hops, positional encodings, other edge lists.
DERIVED_NAME = re.compile(r"x\d+|.*_pe|.*edge_index.+|.+edge_index")
#: What does not come from the edges, in PyG's words.
INDEPENDENT = {"x", "y", "pos", "batch", "ptr", "time", "edge_index", *NODE_TYPE_NAMES}
INDEPENDENT_PART = re.compile(r"_mask$|_id$|idx|edge_label")
#: So many rows must fit a rule before it is taken for more than chance.
EVIDENCE = 10


def _follows(values: np.ndarray, groups: np.ndarray) -> bool:
    """Whether some column of `values` [n, D] varies, but never within one of the `groups`."""
    shared = np.bincount(groups)[groups] > 1
    values = values[shared]
    groups = groups[shared]
    if len(values) < EVIDENCE:
        return False
    _, first, position = np.unique(groups, return_index=True, return_inverse=True)
    for start in range(0, len(values), 2000):  # nearly all columns fail in the first rows
        rows = slice(start, start + 2000)
        fits = np.isclose(values[rows], values[first[position[rows]]], rtol=1e-5, atol=0).all(0)
        values = values[:, fits]
    return bool(((values != np.median(values, 0)).sum(0) >= EVIDENCE).any())


def _is_normalised(weights: np.ndarray, ends: np.ndarray, size: int) -> bool:
    """Whether the rows or columns sum to 1, or the largest eigenvalue is 1, as that of N(A)."""
    if weights.min() < 0 or weights.max() > 1 + 1e-4 or np.ptp(weights) == 0:
        return False
    matrix = sp.csr_array((weights, tuple(ends)), (size, size))
    if any(np.allclose(sums[sums > 0], 1, atol=1e-4) for sums in (matrix.sum(0), matrix.sum(1))):
        return True
    vector = np.sqrt(np.bincount(ends[0], minlength=size) + 1.0)
    for _ in range(200):
        vector = matrix @ vector + vector
        vector /= np.linalg.norm(vector)
    return bool(abs(vector @ (matrix @ vector) - 1) < 1e-3)


def _numbers(value: Any, rows: int) -> np.ndarray | None:
    if not isinstance(value, Tensor) or value.shape[:1] != (rows,) or value.layout != torch.strided:
        return None
    return value.detach().cpu().float().reshape(rows, -1).numpy()


def _edge_values_follow(value: Any, ends: np.ndarray, degrees: np.ndarray) -> bool:
    numbers = _numbers(value, ends.shape[1])
    between = ends[0] != ends[1]
    if numbers is None or not value.is_floating_point() or not between.any():
        return False
    if numbers.shape[1] == 1 and _is_normalised(numbers[:, 0].astype(float), ends, len(degrees)):
        return True
    pairs_of_degrees = pd.factorize(degrees[ends[0]] * len(degrees) + degrees[ends[1]])[0]
    return _follows(numbers[between], pairs_of_degrees[between])


def _is_independent(name: str, value: Any) -> bool:
    is_single = isinstance(value, int | float | str) or getattr(value, "shape", None) in ((), (1,))
    return name in INDEPENDENT or bool(INDEPENDENT_PART.search(name)) or is_single


def perhaps_derived(data: Any) -> list[str]:
    """The attributes that nothing clears. `data` has had its matrices split off."""
    edge_attributes = {name for store in edge_lists(data) for name in of_edges(store)}
    others = [item for store in data.stores for item in store.items()]
    return [n for n, v in others if n not in edge_attributes and not _is_independent(n, v)]


def holds_degrees(value: Any, degrees: np.ndarray) -> bool:
    """Whether a column of this node attribute is a function of the `degrees` [N]."""
    numbers = _numbers(value, len(degrees))
    return numbers is not None and _follows(numbers, degrees)


def surely_derived(data: Any) -> list[str]:
    """The attributes that show it: normalised weights, degrees, hops, other matrices."""
    size = data.num_nodes
    ends = data.edge_index.cpu().numpy().astype(np.int64)
    degrees = [np.bincount(end[ends[0] != ends[1]], minlength=size) for end in ends]
    names = [n for n, v in of_edges(data).items() if _edge_values_follow(v, ends, degrees[1])]
    for name in [*perhaps_derived(data), "x"]:
        is_matrix = name != "x" and entries_of(data[name], size) is not None
        has_degrees = any(holds_degrees(data.get(name), one_way) for one_way in degrees)
        if DERIVED_NAME.fullmatch(name) or is_matrix or has_degrees:
            names.append(name)
    return [name.removeprefix(VALUES_OF) for name in names]


def needs_prepare(name: str, *, surely: bool) -> InputError:
    what = "A column of data.x" if name == "x" else f"data.{name}"
    return InputError(
        f"{what} {'was' if surely else 'may have been'} computed from the edges, and would not "
        "follow a change of them. Give your preprocessing, from a Data to a Data, as prepare=. If "
        "it does not depend on the edges, say so with prepare=lambda data: data."
    )


def _same_values(first: Any, second: Any) -> bool:
    """In any order, as preprocessing may sort the edges."""
    values = []
    for value in (first, second):
        entries = entries_of(value)
        numbers = value if entries is None else entries.values()
        if not isinstance(numbers, Tensor):
            return type(first) is type(second)
        values.append(numbers.detach().cpu().to_dense().flatten().double().sort().values)
    return len(values[0]) == len(values[1]) and torch.allclose(values[0], values[1], rtol=1e-3)


def _without(data: Any, names: list[str]) -> Any:
    """Normalised weights go with the self-loops that came with them."""
    on_edges = of_edges(data)
    plain = copy.copy(data)
    if any(name in on_edges or VALUES_OF + name in on_edges for name in names):
        plain = with_kept_edges(data, data.edge_index[0] != data.edge_index[1])
    for name in names:
        if VALUES_OF + name in on_edges:
            plain[VALUES_OF + name] = torch.ones_like(plain[VALUES_OF + name])
        else:
            del plain[name]
    return plain


def before_preparing(data: Any, inputs: Inputs) -> tuple[Any, Inputs]:
    """What to give to `prepare`, where the caller's graph has been through it already.

    Normalising twice is not normalising once. So what was derived is taken off, and `prepare`
    must give it again.
    """
    names = [name for name in surely_derived(data) if name != "x"]
    if not names:
        return data, inputs
    forms = {n: replace(f, diagonal=0) if n in names else f for n, f in inputs.matrices.items()}
    plain = _without(data, names)
    plain_inputs = replace(inputs, matrices=forms)
    given = inputs.unprepared(data)
    bare = plain_inputs.unprepared(plain)
    again = plain_inputs(plain)
    if len(bare) == len(again) and all(_same_values(v, again.get(n)) for n, v in bare):
        return data, inputs  # a `prepare` that does nothing vouches for them
    for name in names:
        is_weight = name in of_edges(data) or name in forms
        if name not in again or (is_weight and not _same_values(given[name], again[name])):
            raise InputError(
                f"data.{name} was computed from the edges, and `prepare` does not give it again. "
                "Give the Data as it was before your preprocessing, and all of that as prepare=."
            )
    return plain, plain_inputs
