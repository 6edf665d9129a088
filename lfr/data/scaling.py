"""Filling and scaling features, by statistics that may come from only some of the nodes."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import Origin, row_indices
from lfr.data.limits import check_size
from lfr.data.options import Fill, Scale, TableOptions

#: A column's size is its root mean square. These are multiples of the other columns' joint size:
#: the first lets it decide every cosine, and from the second on it costs a GCN accuracy.
OUTSIZED, RUINOUS = 10, 100
HUGE = 1e3


def sizes(x: sp.csr_array) -> np.ndarray:
    squares = np.bincount(x.indices, np.square(x.data, dtype=np.float64), x.shape[1])
    return np.sqrt(squares / x.shape[0])


def typical_size(x: sp.csr_array) -> float:
    column_sizes = sizes(x)
    return (
        float(np.quantile(column_sizes[column_sizes > 0], 0.5, method="lower"))
        if column_sizes.any()
        else 0.0
    )


def dwarfing(x: sp.csr_array, times: float) -> np.ndarray:
    """The columns that are `times` as large as the ordinary ones together."""
    column_sizes = sizes(x)
    ordinary = column_sizes[column_sizes <= OUTSIZED * max(typical_size(x), 1)]
    return np.flatnonzero(column_sizes >= times * max(float(np.linalg.norm(ordinary)), 1))


def fill_values(x: sp.csr_array, fill: Fill) -> np.ndarray:
    """[F]: what an empty cell of each column gets."""
    if fill != "mean":
        return np.zeros(x.shape[1])
    known = x.shape[0] - np.bincount(x.indices[np.isnan(x.data)], minlength=x.shape[1])
    sums = filled(x.astype(np.float64), np.zeros(x.shape[1])).sum(axis=0)
    return np.asarray(sums / known.clip(min=1))


def filled(x: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    """With each NaN replaced by its column's value."""
    if (empty := np.isnan(x.data)).any():
        x = x.astype(np.float64)
        x.data[empty] = values[x.indices[empty]]
    return x


def _dense(x: sp.csr_array, columns: np.ndarray, source: str) -> np.ndarray:
    check_size(source, unpacked_bytes=8 * x.shape[0] * len(columns))
    return np.asarray(x[:, columns].toarray())


@dataclass(frozen=True, eq=False)
class Scaling:
    """From features as a file has them to those that a model reads. Each row is on its own."""

    source: str
    scale: Scale
    fill: np.ndarray  # [F]
    #: These become (x − base − mean) / spread.
    columns: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    base: np.ndarray | float = 0.0
    mean: np.ndarray | float = 0.0
    spread: np.ndarray | float = 1.0

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, x: sp.csr_array, options: TableOptions, source: str) -> Self:
        """With the statistics of the rows of `x`."""
        scale, fill = options.scale_features, fill_values(x, options.fill_empty)
        if scale in ("none", "row"):
            return cls(source, scale, fill)
        x, columns = filled(x, fill).astype(np.float64), np.arange(x.shape[1])
        if scale == "outsized":
            columns = np.union1d(dwarfing(x, OUTSIZED), np.flatnonzero(sizes(x) >= HUGE))
        dense = _dense(x, columns, source)
        if scale == "arctan":  # GRB's, with one mean and one spread for all the columns
            return cls(source, scale, fill, columns, mean=dense.mean(), spread=dense.std() or 1.0)
        # Taking a row off first makes a constant column exactly 0, which its mean may not.
        base = dense.min(0) if scale == "outsized" else dense[0].copy()
        dense -= base
        mean = np.zeros_like(base) if scale == "outsized" else dense.mean(0)
        dense -= mean
        spread = dense.max(0) if scale == "outsized" else dense.std(0)
        return cls(source, scale, fill, columns, base, mean, np.where(spread > 0, spread, 1))

    def _scaled(self, x: sp.csr_array) -> sp.csr_array:
        if self.scale == "none":
            return x
        x = x.astype(np.float64)
        if self.scale == "row":
            sums = abs(x).sum(axis=1)
            x.data /= np.where(sums > 0, sums, 1)[row_indices(x)]
            return x
        dense = (_dense(x, self.columns, self.source) - self.base - self.mean) / self.spread
        if self.scale == "arctan":
            dense = 2 / np.pi * np.arctan(dense)
        others = np.setdiff1d(np.arange(x.shape[1]), self.columns)
        both = sp.hstack([x[:, others], sp.csr_array(dense)], "csr")
        return sp.csr_array(both[:, np.argsort(np.concatenate([others, self.columns]))])

    def __call__(self, x: sp.csr_array) -> sp.csr_array:
        """In float32."""
        with np.errstate(over="ignore", invalid="ignore"):
            x = self._scaled(filled(x, self.fill)).astype(np.float32)
        if not np.isfinite(x.data).all():
            raise InputError(f"{self.source} has features too large for float32. Rescale them.")
        x.sum_duplicates()
        x.eliminate_zeros()
        return x


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledOrigin(Origin):
    """Of a graph whose features were filled or scaled. They are `scaling(raw)`."""

    raw: sp.csr_array  # [N, F], with NaN for an empty cell
    scaling: Scaling

    def of_nodes(self, nodes: np.ndarray, num_nodes: int) -> Origin:
        origin = super().of_nodes(nodes, num_nodes)
        assert isinstance(origin, ScaledOrigin)
        return replace(origin, raw=self.raw[nodes])
