"""Feature columns as a model needs them: filled, on a scale that trains, and not the label."""

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import row_indices
from lfr.data.leaks import are_well_separated, leaking
from lfr.data.options import Unsettled, listed, override
from lfr.data.parts import Parts
from lfr.data.scaling import (
    HUGE,
    OUTSIZED,
    RUINOUS,
    dwarfing,
    fill_values,
    filled,
    sizes,
    typical_size,
)

TINY = 0.01


def _filled(parts: Parts, x: sp.csr_array, names: np.ndarray) -> sp.csr_array:
    """With each NaN replaced by its column's mean, or by 0."""
    if np.isinf(x.data).any():
        raise InputError(f"{parts.source} has infinite features. Replace them with numbers.")
    if not (empty := np.isnan(x.data)).any():
        return x
    fill, columns = parts.options.fill_empty, x.indices[empty]
    if fill == "none":
        node = int(row_indices(x)[empty][0])
        where = parts.where(node)
        if not where.startswith(parts.feature_file):
            where = f"{parts.feature_file}, node {parts.ids[node]}"
        raise Unsettled(
            f"{where}: column {listed(names[columns[:1]])} is empty or NaN. {len(columns)} "
            "cell(s) like it could each get their column's mean.",
            otherwise="For 0, set dataset.fill_empty=zero.",
            python="Fill them, as with x = torch.where(x.isnan(), x.nanmean(0), x).",
            fill_empty="mean",
        )
    parts.notes.append(f"{parts.source}: {len(columns)} empty feature cells filled: {fill}")
    return filled(x, fill_values(x, fill))


def _untrusted(parts: Parts, columns: np.ndarray, names: np.ndarray) -> list[int]:
    return [int(column) for column in columns if names[column] not in parts.options.trusted_columns]


def _how_to_trust(parts: Parts, names: np.ndarray) -> tuple[str, str]:
    """On the command line, and in Python."""
    trusted = (*parts.options.trusted_columns, *names)
    return (
        f"To use it as it is, set {override('dataset.trusted_columns', trusted)}.",
        f"To use it as it is, set data.trusted_columns = {list(trusted)}.",
    )


def _check_leaks(parts: Parts, x: sp.csr_array, names: np.ndarray, labels: np.ndarray) -> None:
    if parts.batch is not None:  # a graph's nodes share its label, and count as one
        firsts = np.unique(parts.batch, return_index=True)[1]
        x, labels = x[firsts], labels[firsts]
    if not len(leaks := leaking(x, labels)):
        return
    doubt = f"The feature {listed(names[leaks], 4)} gives the label away."
    asked = _untrusted(parts, leaks, names)
    # A word may well name a class, and a synthetic array may well separate them.
    is_separable = not parts.feature_names and are_well_separated(x, labels, leaks)
    if parts.are_words or is_separable or not asked:
        parts.doubts.append(doubt)
        return
    otherwise, in_python = _how_to_trust(parts, names[asked])
    question = Unsettled(
        f"{parts.source}: the feature {listed(names[asked])} gives the label away, so a model "
        "would not need the graph. It could be left out.",
        otherwise=otherwise,
        python=f"Drop the columns {asked} of x. {in_python}",
        ignore_columns=(*parts.options.ignore_columns, *names[asked]),
    )
    parts.ask(question, doubt)


def _check_scale(parts: Parts, x: sp.csr_array, names: np.ndarray) -> None:
    scale, largest = parts.options.scale_features, abs(x.data.astype(float)).max(initial=0)
    if not largest:
        parts.doubts.append("Every feature is 0.")
    elif largest <= TINY and scale in ("none", "outsized"):
        if not np.isclose(x.sum(axis=1).max(), 1):  # PyG's NormalizeFeatures makes it 1
            raise Unsettled(
                f"{parts.source}: no feature exceeds {largest:.3g}, which is too little to train "
                "on. The columns could be standardized.",
                python="Do so, or use x = x / x.abs().max(), wherever the model is called.",
                scale_features="standardize",
            )
        parts.doubts.append(f"No feature exceeds {largest:.3g}, which may hinder training.")
    if scale in ("standardize", "outsized", "arctan"):
        return
    ruinous = dwarfing(x, RUINOUS)
    if scale == "none":
        ruinous = np.union1d(ruinous, np.flatnonzero(sizes(x) >= HUGE))
    if asked := _untrusted(parts, ruinous, names):
        otherwise, in_python = _how_to_trust(parts, names[asked])
        raise Unsettled(
            f"{parts.source}: the feature {listed(names[asked])} reaches "
            f"{abs(x[:, asked]).max():.3g}, which ruins training. It could be rescaled.",
            otherwise=otherwise,
            python=f"Standardize the columns {asked} of x, here and wherever the model is "
            f"called, or drop them. {in_python}",
            scale_features="standardize" if typical_size(x) > OUTSIZED else "outsized",
        )
    if len(large := np.union1d(ruinous, dwarfing(x, OUTSIZED))):
        parts.doubts.append(f"The feature {listed(names[large], 4)} dwarfs the others.")


def column_names(parts: Parts) -> list[str]:
    width = 0 if parts.features is None else parts.features.shape[1]
    numbered = (f"feature_{index}" for index in range(len(parts.feature_names), width))
    return [*parts.feature_names, *numbered]


def checked_features(parts: Parts, labels: np.ndarray) -> sp.csr_array | None:
    """As the file has them, but without the ignored columns. None if no column is left."""
    options = parts.options
    if parts.features is None:
        return None
    if len(shape := parts.features.shape) != 2 or shape[0] != parts.size or not shape[1]:
        raise InputError(f"{parts.source}: give one row per node, not features of shape {shape}.")
    x, names = sp.csr_array(parts.features), np.array(column_names(parts), object)
    if (ignored := np.isin(names, options.ignore_columns)).all():
        return None
    if ignored.any():
        x, names = x[:, ~ignored], names[~ignored]
    whole = _filled(parts, x, names)
    if parts.use != "published" and options.labelled:
        _check_leaks(parts, whole, names, labels)
    if parts.use == "training":
        _check_scale(parts, whole, names)
    return x
