"""Feature columns as a model needs them: filled, on a scale that trains, and not the label."""

import numpy as np
import scipy.sparse as sp

from lfr.core.errors import InputError
from lfr.core.graph import row_indices
from lfr.data.found import Found
from lfr.data.leaks import are_well_separated, leaking
from lfr.data.options import Unsettled, listed, override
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


def _filled(found: Found, x: sp.csr_array, names: np.ndarray) -> sp.csr_array:
    """With each NaN replaced by its column's mean, or by 0."""
    if np.isinf(x.data).any():
        raise InputError(f"{found.source} has infinite features. Replace them with numbers.")
    if not (empty := np.isnan(x.data)).any():
        return x
    fill, columns = found.options.fill_empty, x.indices[empty]
    if fill == "none":
        node, file = int(row_indices(x)[empty][0]), found.feature_file
        where = f"{file}, node {found.ids[node]}" if file else found.where(node)
        raise Unsettled(
            f"{where}: column {listed(names[columns[:1]])} is empty or NaN. {len(columns)} "
            "cell(s) like it could each get their column's mean.",
            otherwise="For 0, set dataset.fill_empty=zero.",
            python="Fill them, as with x = torch.where(x.isnan(), x.nanmean(0), x).",
            fill_empty="mean",
        )
    found.notes.append(f"{found.source}: {len(columns)} empty feature cells filled: {fill}")
    return filled(x, fill_values(x, fill))


def _untrusted(found: Found, columns: np.ndarray, names: np.ndarray) -> list[int]:
    return [int(column) for column in columns if names[column] not in found.options.trusted_columns]


def _how_to_trust(found: Found, names: np.ndarray) -> tuple[str, str]:
    """On the command line, and in Python."""
    trusted = (*found.options.trusted_columns, *names)
    return (
        f"To use it as it is, set {override('dataset.trusted_columns', trusted)}.",
        f"To use it as it is, set data.trusted_columns = {list(trusted)}.",
    )


def _check_leaks(found: Found, x: sp.csr_array, names: np.ndarray, labels: np.ndarray) -> None:
    if found.batch is not None:  # a graph's nodes share its label, and count as one
        firsts = np.unique(found.batch, return_index=True)[1]
        x, labels = x[firsts], labels[firsts]
    if not len(leaks := leaking(x, labels)):
        return
    doubt = f"The feature {listed(names[leaks], 4)} gives the label away."
    asked = _untrusted(found, leaks, names)
    # A word may well name a class, and a synthetic array may well separate them.
    is_separable = not found.feature_names and are_well_separated(x, labels, leaks)
    if found.are_words or is_separable or not asked:
        found.doubts.append(doubt)
        return
    otherwise, in_python = _how_to_trust(found, names[asked])
    question = Unsettled(
        f"{found.source}: the feature {listed(names[asked])} gives the label away, so a model "
        "would not need the graph. It could be left out.",
        otherwise=otherwise,
        python=f"Drop the columns {asked} of x. {in_python}",
        ignore_columns=(*found.options.ignore_columns, *names[asked]),
    )
    found.ask(question, doubt)


def _check_scale(found: Found, x: sp.csr_array, names: np.ndarray) -> None:
    scale, largest = found.options.scale_features, abs(x.data.astype(float)).max(initial=0)
    if not largest:
        found.doubts.append("Every feature is 0.")
    elif largest <= TINY and scale in ("none", "outsized"):
        if not np.isclose(x.sum(axis=1).max(), 1):  # PyG's NormalizeFeatures makes it 1
            raise Unsettled(
                f"{found.source}: no feature exceeds {largest:.3g}, which is too little to train "
                "on. The columns could be standardized.",
                python="Do so, or use x = x / x.abs().max(), wherever the model is called.",
                scale_features="standardize",
            )
        found.doubts.append(f"No feature exceeds {largest:.3g}, which may hinder training.")
    if scale in ("standardize", "outsized"):
        return
    ruinous = dwarfing(x, RUINOUS)
    if scale == "none":
        ruinous = np.union1d(ruinous, np.flatnonzero(sizes(x) >= HUGE))
    if asked := _untrusted(found, ruinous, names):
        otherwise, in_python = _how_to_trust(found, names[asked])
        raise Unsettled(
            f"{found.source}: the feature {listed(names[asked])} reaches "
            f"{abs(x[:, asked]).max():.3g}, which ruins training. It could be rescaled.",
            otherwise=otherwise,
            python=f"Standardize the columns {asked} of x, here and wherever the model is "
            f"called, or drop them. {in_python}",
            scale_features="standardize" if typical_size(x) > OUTSIZED else "outsized",
        )
    if len(large := np.union1d(ruinous, dwarfing(x, OUTSIZED))):
        found.doubts.append(f"The feature {listed(names[large], 4)} dwarfs the others.")


def column_names(found: Found) -> list[str]:
    width = 0 if found.features is None else found.features.shape[1]
    numbered = (f"feature_{index}" for index in range(len(found.feature_names), width))
    return [*found.feature_names, *numbered]


def checked_features(found: Found, labels: np.ndarray) -> sp.csr_array | None:
    """As the file has them, but without the ignored columns. None if no column is left."""
    source, options = found.source, found.options
    if found.features is None:
        if name := found.spare_array:
            question = Unsettled(
                f"{source} has no `x` or `features`. They could be read from '{name}'.",
                otherwise="To do without, list it in dataset.ignore_columns.",
                python="Call it x, or delete it.",
                feature_array=name,
            )
            found.ask(question, f"The graph has no features, though '{name}' may hold them.")
        return None
    if len(shape := found.features.shape) != 2 or shape[0] != found.size or not shape[1]:
        raise InputError(
            f"{source} has {found.size} nodes but features of shape {shape}. Give one row per node."
        )
    x, names = sp.csr_array(found.features), np.array(column_names(found), object)
    if (ignored := np.isin(names, options.ignore_columns)).all():
        return None
    if ignored.any():
        x, names = x[:, ~ignored], names[~ignored]
    whole = _filled(found, x, names)
    if found.use != "published" and options.labelled:
        _check_leaks(found, whole, names, labels)
    if found.use == "training":
        _check_scale(found, whole, names)
    return x
