"""Training, validation and test nodes: drawn, or as a file has them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, GivenSplits, Graph, Split
from lfr.data.labels import SPLITTABLE, are_not_classes, may_mean_none, whole
from lfr.data.named import Named
from lfr.data.options import SplitValues, Unsettled, listed, short
from lfr.runtime.randomness import generator

log = logging.getLogger(__name__)

TARGETS = "attacked_test_nodes"
PARTS = ("training", "validation", "test")
SETS = ("train", "val", "test")
#: The usual words for each part.
PART_OF = {"train": 0, "training": 0, "test": 2, "testing": 2}
PART_OF |= dict.fromkeys(("val", "valid", "validation", "dev"), 1)
_NO_PART = ("", "unused", "other")
_LIST = "masks?|idxs?|index|indices|ids?|nodes|set|split"
PART_NAME = re.compile(
    rf"(?:(?:is|{_LIST})_)?(?P<part>{'|'.join(PART_OF)})(?:_?(?:{_LIST}))?(?:_?(?P<number>\d+))?",
    re.IGNORECASE,
)


def is_of_a_split(name: str) -> bool:
    return name == TARGETS or bool(PART_NAME.fullmatch(name))


def part_in(name: str) -> int | None:
    """The part that some word of a name stands for, as in `cora_train_idx` or GraphSAINT's `va`."""
    known = PART_OF | {"tr": 0, "va": 1, "te": 2}
    return next((known[word] for word in re.findall("[a-z]+", name.lower()) if word in known), None)


def stratified_split(
    graph: Graph, seed: int = 0, train: float = 0.1, val: float = 0.1, unit: str = "node"
) -> Split:
    """Split each class in the given shares, with at least one of its nodes in every part.

    A class of one node is only trained on. One of two is trained on and tested.
    """
    if are_not_classes(graph.labels[graph.labels != UNLABELLED]):
        raise InputError(
            f"Most {unit}s have a label that fewer than {SPLITTABLE} {unit}s share, such as "
            f"{listed(graph.class_names, 3)}: too few for training, validation and test. Use "
            "classes as labels, not names or measurements."
        )
    rng = generator(seed, "split")
    parts, small = [], []
    for label, name in enumerate(graph.class_names):
        nodes = rng.permutation(np.flatnonzero(graph.labels == label))
        if len(nodes) >= SPLITTABLE:
            trained = min(max(1, round(train * len(nodes))), len(nodes) - 2)
            validated = min(max(1, round(val * len(nodes))), len(nodes) - trained - 1)
            parts.append(np.split(nodes, [trained, trained + validated]))
        elif len(nodes):  # a class can lie wholly outside the largest component
            parts.append(np.split(nodes, [1, 1]))
            small.append(name)
    if small:
        log.warning(
            "Warning: the class %s is too small to split, with under %d %ss. One of its %ss "
            "is trained on, and any other is tested.",
            *(listed(small), SPLITTABLE, unit, unit),
        )
    return Split(*(np.sort(np.concatenate(part)) for part in zip(*parts, strict=True)))


def _unusable(cause: str) -> Unsettled:
    cause = f"{cause} A random split could be drawn in its place."
    return Unsettled(cause, python="For that, delete the masks.", random_split=True)


def masks_of(arrays: Named, name: str, size: int) -> np.ndarray:
    """[S, N] bool, from masks [N], [N, S] or [S, N], or from indices [K], [K, 1] or [S, K]."""
    values = arrays.nodes(name)
    if values.dtype.kind not in "US" and values.ndim <= 2:
        if size in values.shape and np.isin(values, (0, 1)).all():
            return (values.reshape(size, -1).T if len(values) == size else values) != 0
        rows = values.reshape(1, -1) if values.shape[1:] in ((), (1,)) else values
        if values.dtype != bool and ((rows >= 0) & (rows < size) & (np.floor(rows) == rows)).all():
            masks = np.zeros((len(rows), size), bool)
            np.put_along_axis(masks, rows.astype(np.int64), True, axis=1)
            if masks.sum() == rows.size:
                return masks
    raise _unusable(
        f"{arrays.source}: `{name}` of shape {values.shape} must be a mask of one value per node, "
        f"or a list of distinct nodes from 0 to {size - 1}."
    )


def splits_among(arrays: Named, size: int) -> GivenSplits | None:
    """Without test nodes, all the other nodes are tested."""
    names: list[dict[int, list[str]]] = [defaultdict(list) for _ in PARTS]
    for name in arrays.unused:
        if match := PART_NAME.fullmatch(name):
            names[PART_OF[match["part"].lower()]][int(match["number"] or -1)].append(name)
    if not any(names):
        return None
    used = [name for part in names for number in sorted(part) for name in part[number]]
    if not (names[0] and names[1]):
        raise _unusable(
            f"{arrays.source} has {listed(used)}, but a split needs both training and validation "
            "nodes, as in train_mask and val_mask. Add the missing part."
        )
    parts = []
    for part in filter(None, names):
        for same in part.values():
            first, *others = (masks_of(arrays, name, size) for name in same)
            if not all(np.array_equal(first, other) for other in others):
                raise _unusable(f"{arrays.source}: {listed(same)} differ. Keep one of them.")
        parts.append(np.concatenate([masks_of(arrays, part[n][0], size) for n in sorted(part)]))
    if len({len(part) for part in parts} - {1}) > 1 or not all(map(len, parts)):
        raise _unusable(f"{arrays.source}: {listed(used)} hold different numbers of splits.")
    train, val, test = np.broadcast_arrays(*[*parts, ~(parts[0] | parts[1])][:3])
    if (both := test & (train | val)).any():
        raise _unusable(
            f"{arrays.source}: node {np.nonzero(both)[1][0]} is a test node and also a training "
            f"or validation node in {listed(used)}. Put each node in one part."
        )
    targets = masks_of(arrays, TARGETS, size)[0] if TARGETS in arrays.names else None
    return GivenSplits(np.stack([train, val, test], 1), listed(used, 3), targets)


def chosen_split(graph: Graph, given: GivenSplits, seed: int) -> Split:
    """A file's only split, or of several the one numbered `seed`, without unlabelled nodes."""
    count = len(given.masks)
    if count > 1 and not 0 <= seed < count:
        cause = f"split_seed={seed}, but {given.source} hold {count} splits."
        raise InputError(f"{cause} Choose one from 0 to {count - 1}.")
    train, val, test = given.masks[seed if count > 1 else 0] & (graph.labels != UNLABELLED)
    if not (train.any() and val.any()):
        raise InputError(f"{given.source} must have labelled nodes to train on, and to validate.")
    if shared := (train & val).sum():
        log.warning("Warning: %d training nodes also validate, which flatters validation.", shared)
    if given.targets is not None:
        if (unfit := given.targets & (train | val | (graph.labels == UNLABELLED))).any():
            cause = f"{TARGETS} holds node {unfit.argmax()}, which cannot be scored"
            raise InputError(f"{cause}: it is a training, validation or unlabelled one. Remove it.")
        test = given.targets
    return Split(*map(np.flatnonzero, (train, val, test)))


def marked_masks(
    marks: Iterable[str], meanings: SplitValues, source: str, number: int = 0
) -> dict[str, np.ndarray]:
    """The masks of split `number`, from a word or a number for each node."""
    words = np.array([whole(mark.strip().lower()) for mark in marks])
    counts = Counter(words.tolist())
    part_of = {str(mark).lower(): part for part, mark in enumerate(meanings or ())} or PART_OF
    unknown = [w for w in counts if w not in (*part_of, *_NO_PART) and not may_mean_none(w)]
    if unknown and not meanings:
        unknown.sort(key=lambda mark: (part_in(mark) or 0, mark))
        held = ", ".join(f"'{short(mark)}' at {counts[mark]} nodes" for mark in unknown[:8])
        if len(unknown) == len(PARTS):
            cause = f"{source} has {held}. They could mean training, validation and test."
            values = tuple(int(mark) if mark.isdecimal() else mark for mark in unknown)
            raise Unsettled(cause, split_values=values)
        raise _unusable(
            f"{source} has {held}. Write train, val, test or nothing, or list the three values "
            "that mean them in dataset.split_values. A feature goes in dataset.trusted_columns."
        )
    masks = {}
    for part, name in enumerate(SETS):
        mask = np.isin(words, [mark for mark in part_of if part_of[mark] == part])
        if mask.any():
            masks[f"{name}_{number}"] = mask
        elif name != "test" or meanings:
            raise _unusable(f"{source} has no {PARTS[part]} nodes. Mark some.")
    return masks
