"""A poisoned graph that someone else made."""

import functools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
import scipy.sparse as sp
from pydantic import Field

from lfr.attacks.attack_file import EDGES_ALONE, Holds, Poisoned, read_attack
from lfr.attacks.base import AttackContext, GlobalAttack
from lfr.core.errors import InputError
from lfr.core.graph import Flips, Graph
from lfr.core.settings import Fraction
from lfr.data.options import Scale, TableOptions
from lfr.data.scaling import ScaledOrigin, Scaling
from lfr.data.text import is_text
from lfr.problems.base import ProblemInstance
from lfr.runtime.files import content_digest
from lfr.threats import FeatureChange, Injection, Perturbation, ThreatModel
from lfr.threats.features import Columns

#: Features that differ by this share of their column's largest were only rounded in another way.
ROUNDING = 1e-6


def _scale_of(graph: Graph) -> Scale:
    return graph.origin.scaling.scale if isinstance(graph.origin, ScaledOrigin) else "none"


def _same_rows(x: sp.csr_array, clean: sp.csr_array, scale: Scale) -> np.ndarray:
    """[N] bool: whether each of the clean rows is the same in `x`, apart from rounding."""
    # NumPy divides a variance by the number of entries, and torch by one less.
    rounding = ROUNDING + (1 / np.prod(clean.shape) if scale == "arctan" else 0)
    gaps = abs(x[: clean.shape[0]] - clean).tocoo()
    largest = abs(clean).max(axis=0).toarray().ravel()
    differing = gaps.row[gaps.data > rounding * largest[gaps.col]]
    return np.bincount(differing, minlength=clean.shape[0]) == 0


def _are_same(x: sp.csr_array, graph: Graph) -> bool:
    return bool(_same_rows(x, graph.features, _scale_of(graph)).all())


def _check_scale(x: sp.csr_array, graph: Graph, path: Path, share: float) -> None:
    """Refuse `x` if another scaling of the dataset gives this share of its rows, and more."""
    raw = graph.origin.raw if isinstance(graph.origin, ScaledOrigin) else graph.features
    fitting = _same_rows(x, graph.features, _scale_of(graph)).mean()
    for scale in get_args(Scale):
        with suppress(InputError):  # too large to be made dense
            scaled = Scaling.of(raw, TableOptions(scale_features=scale), "")(raw)
            same = _same_rows(x, scaled, scale).mean()
            if scale != _scale_of(graph) and same >= share and same > fitting:
                break
    else:
        return
    raise InputError(
        f"attack.path {path} has the dataset's features on another scale, on which the attack was "
        f"made.\nTo scale those of dataset=files alike, add: dataset.scale_features={scale}"
    )


def _as_models_read(x: sp.csr_array, graph: Graph, path: Path) -> sp.csr_array:
    """A file may have the features from before the dataset filled and scaled them."""
    size = graph.num_nodes
    if isinstance(origin := graph.origin, ScaledOrigin) and x.shape[0] >= size:
        with suppress(InputError):
            if _are_same(scaled := origin.scaling(x), graph):
                return scaled
    with np.errstate(over="ignore"):
        x = x.astype(np.float32)
    if not np.isfinite(x.data).all():
        raise InputError(f"{path} has NaN or infinite features. Replace them with numbers.")
    return x


def _injection(poisoned: Poisoned, graph: Graph, path: Path) -> Injection:
    size, added = graph.num_nodes, poisoned.nodes - graph.num_nodes
    cause = f"attack.path {path} has {poisoned.nodes} nodes, so {added} nodes were added"
    if not graph.has_features:
        raise InputError(
            f"{cause}. The dataset has no features, so a model knows a node only by its index, and "
            "none can be injected. Use a dataset with features."
        )
    if poisoned.x is None:
        raise InputError(
            f"{cause}, but their features are missing. Save them in that file as `x`, or name "
            "their file with attack.features_file."
        )
    if poisoned.x.shape not in ((poisoned.nodes, graph.num_features), (added, graph.num_features)):
        raise InputError(
            f"{cause}, but its features have the shape {poisoned.x.shape}. Give "
            f"{graph.num_features} columns, and a row for each node or for each new one."
        )
    if poisoned.x.shape[0] == added:
        is_scaled = _scale_of(graph) == "arctan" and abs(poisoned.x).max() <= 1  # as GRB's are
        if _scale_of(graph) != "none" and not is_scaled:
            raise InputError(
                f"{cause}, with features that may be from before or after dataset.scale_features. "
                "Give the features of all nodes, which settles that."
            )
        return Injection(
            _as_models_read(poisoned.x, replace(graph, origin=None), path), poisoned.flips.pairs
        )
    x = _as_models_read(poisoned.x, graph, path)
    if not _are_same(x, graph):
        _check_scale(x, graph, path, share=1)
        raise InputError(
            f"{cause}, and the old nodes' features differ from the dataset's. They may be in "
            "another order. Use the dataset that the attack was made for."
        )
    return Injection(x[size:], poisoned.flips.pairs)


def _with_features(poisoned: Poisoned, graph: Graph, path: Path, min_shared: float) -> Perturbation:
    clean, flips = graph.features, poisoned.flips
    if poisoned.x is None:
        return flips
    if poisoned.x.shape != clean.shape:
        raise InputError(
            f"attack.path {path} has features of shape {poisoned.x.shape}, but the dataset's have "
            f"{clean.shape}.\n{EDGES_ALONE}"
        )
    if _are_same(x := _as_models_read(poisoned.x, graph, path), graph):
        return flips
    entries = np.column_stack((x != clean).nonzero()).astype(np.int64)
    values = x[tuple(entries.T)]
    if len(flips):
        if (values == (clean[tuple(entries.T)] == 0)).all():
            return Flips(flips.pairs, entries)
        raise InputError(
            f"attack.path {path} flips edges, and {len(values)} of its feature values differ from "
            f"the dataset's too. They may have been normalised.\n{EDGES_ALONE}"
        )
    before, after, moved = (np.linalg.norm(part.data) for part in (clean, x, x - clean))
    is_unlike = after < min_shared * before or not Columns.of(clean).admits(entries[:, 1], values)
    if min_shared and is_unlike and moved > (1 - min_shared) * before:
        _check_scale(x, graph, path, share=0.1)
        raise InputError(
            f"attack.path {path} has the clean edges, and features so unlike the dataset's that "
            "they may only have been rescaled.\nIf they are the attack, add: attack.min_shared=0"
        )
    return FeatureChange(entries, values)


@functools.lru_cache(maxsize=4)
def _perturbation(attack: "Precomputed", graph: Graph, _content: str) -> Perturbation:
    path, apart = attack.path.expanduser(), attack.features_file
    apart = apart.expanduser() if isinstance(apart, Path) else apart
    poisoned = read_attack(path, graph, attack.holds, attack.min_shared, attack.array, apart)
    if poisoned.nodes > graph.num_nodes:
        return _injection(poisoned, graph, path)
    return _with_features(poisoned, graph, path, attack.min_shared)


class Precomputed(GlobalAttack):
    """`path` holds a poisoned graph, or the pairs to flip. New nodes come after the dataset's.

    Arrays count the nodes from 0, in the dataset's order. A text file uses their ids.
    """

    path: Path
    #: The features of all nodes or of the new ones, if they are not in `path`. `none` reads none.
    features_file: Literal["none"] | Path | None = None
    holds: Holds = "auto"
    array: str | None = None  # which one, in a file of several attacks
    #: A graph with less of the clean edges is refused. It changes no flip, so it is in no key.
    min_shared: Annotated[Fraction, Field(exclude=True)] = 0.5

    seeded = False

    def _digests(self) -> dict[str, str]:
        return {name: content_digest(v.expanduser()) for name, v in self if isinstance(v, Path)}

    def identity(self) -> dict[str, Any]:
        return super().identity() | self._digests()

    def _read(self, graph: Graph) -> Perturbation:
        return _perturbation(self, graph, str(self._digests()))

    def also_reads(self, graph: Graph) -> dict[str, str]:
        if is_text(self.path.expanduser()):
            return {"ids": graph.ids_digest}
        # A result that was stored for this file's edges alone must not stand for its features too.
        with suppress(InputError):  # `check` reports it
            if len(self._read(graph).features):
                return {"reads": "features"}
        return {}

    def check(self, graph: Graph) -> None:
        self._read(graph)

    def usual_on(self, graph: Graph) -> Self:
        """Published injections are made against a trained model, so they default to evasion."""
        if "mode" not in self.model_fields_set and isinstance(self._read(graph), Injection):
            return self.model_copy(update={"mode": "evasion"})
        return self

    def threat_model(self, problem: ProblemInstance, target: int | None = None) -> ThreatModel:
        """Whatever the file does."""
        return replace(super().threat_model(problem), features=True, injects=True)

    def perturb(self, context: AttackContext) -> Perturbation:
        return self._read(context.graph)
