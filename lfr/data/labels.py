"""Labels as files hold them → class numbers."""

import re
from collections.abc import Callable

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED
from lfr.data.options import TableOptions, Unsettled, listed, short

#: Each may be a class or may mean none, so the user has to say which.
AMBIGUOUS_LABELS = ("na", "n/a", "#n/a", "nan", "none", "null", "?", "-", "-1", "-1.0")
#: A class needs this many nodes to have one in each part of a split.
SPLITTABLE = 3


def _whole(label: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def _essence(label: str) -> object:
    try:
        return float(label)
    except ValueError:
        return re.sub(r"""[\s_.'"-]""", "", label.lower()) or label


def _from_text(
    labels: np.ndarray, options: TableOptions, place: Callable[[int], str], warnings: list[str]
) -> np.ndarray:
    """The same labels with "" for none, and each whole number spelled one way."""
    found, first, codes = np.unique(np.char.strip(labels), return_index=True, return_inverse=True)
    missing = {_whole(str(marker)) for marker in options.unlabelled or ()}
    names = ["" if _whole(name) in missing else name for name in found.tolist()]
    order = np.argsort(first)
    if doubtful := [index for index in order if names[index].lower() in AMBIGUOUS_LABELS]:
        markers = tuple(names[index] for index in doubtful)
        cause = f"{place(first[doubtful[0]])}: the label {listed(markers)} may mean there is none"
        if options.unlabelled is None:
            raise Unsettled(
                f"{cause}. It could be read as unlabelled; for a class, set dataset.unlabelled "
                "to an empty list.",
                unlabelled=markers,
            )
        if options.unlabelled:
            warnings.append(f"{cause}. It is a class, as dataset.unlabelled does not list it.")
    if twins := [name for name in names if name != _whole(name) and _whole(name) in names]:
        warnings.append(f"The labels '{_whole(twins[0])}' and '{twins[0]}' are read as one class.")
        names = list(map(_whole, names))
    spellings: dict[object, str] = {}
    for index in order:
        name = names[index]
        if (other := spellings.setdefault(_essence(name), name)) == name:
            continue
        pair = f"{place(first[index])}: the label '{short(name)}' differs from '{short(other)}'"
        if other.lower() == name.lower():
            raise InputError(f"{pair} only by case. Spell it one way.")
        warnings.append(
            f"{pair} only in spelling. They are two classes; for one, spell it one way."
        )
    return np.array(names, str)[codes]


def _from_one_hot(labels: np.ndarray, source: str) -> np.ndarray:
    if not np.isin(labels, (0, 1)).all() or (labels.sum(1) > 1).any():
        raise InputError(
            f"{source} has labels of shape {labels.shape} that are not one-hot. A node can have "
            "only one class: save one column of them, or their argmax."
        )
    return np.where(labels.any(1), labels.argmax(1), UNLABELLED)


def encode_labels(
    labels: np.ndarray,
    source: str,
    options: TableOptions,
    warnings: list[str],
    place: Callable[[int], str] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Class numbers [N] and the classes [C], from text or numbers [N], or one-hot rows [N, C].

    `place` says where a node's label stands in the file.
    """
    if labels.dtype.kind in "US":
        labels = np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
        labels = _from_text(labels, options, place or (lambda i: f"{source}, node {i}"), warnings)
        known = labels != ""
    else:
        labels = _from_one_hot(labels, source) if labels.ndim == 2 else labels
        markers = [
            float(m) for m in options.unlabelled or () if isinstance(_essence(str(m)), float)
        ]
        known = np.isfinite(labels) & ~np.isin(labels, markers)
        if options.unlabelled is None and np.unique(labels[known]).tolist() == [-1, 1]:
            raise Unsettled(
                f"{source} has fewer than two classes, as a negative label means none. Its labels "
                "-1 and 1 could be two classes, as 0 and 1 are.",
                unlabelled=(),
            )
        if options.unlabelled != ():
            known &= labels >= 0
    classes, codes = np.unique(labels[known], return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"{source} has fewer than two classes. Label nodes of at least two.")
    encoded = np.full(len(labels), UNLABELLED, np.int64)
    encoded[known] = codes
    return encoded, classes


def are_not_classes(labels: np.ndarray | list[str]) -> bool:
    """Whether most of these labels stand nearly alone, as names and measurements do."""
    counts = np.unique(labels, return_counts=True)[1]
    return bool(2 * counts[counts < SPLITTABLE].sum() > len(labels))
