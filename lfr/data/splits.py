"""Training, validation and test nodes: drawn, or as a file has them."""

import json
import logging
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from lfr.core.errors import InputError
from lfr.core.graph import UNLABELLED, GivenSplits, Graph, Split
from lfr.data.labels import SPLITTABLE, are_not_classes
from lfr.data.limits import reading
from lfr.data.named import Named
from lfr.data.options import Unsettled, listed, short
from lfr.runtime.randomness import generator

log = logging.getLogger(__name__)

SPLIT_KEYS = ("idx_train", "idx_val", "idx_test")
TARGETS = "attacked_test_nodes"
PARTS = ("training", "validation", "test")
#: The usual words for each part.
PART_OF = {"train": 0, "training": 0, "test": 2, "testing": 2}
PART_OF |= dict.fromkeys(("val", "valid", "validation", "dev"), 1)
_LIST = "masks?|idxs?|index|indices|ids?|nodes|set|split"
PART_NAME = re.compile(
    rf"(?:(?:is|{_LIST})_)?(?P<part>{'|'.join(PART_OF)})(?:_?(?:{_LIST}))?(?:_?(?P<number>\d+))?",
    re.IGNORECASE,
)


def is_of_a_split(name: str) -> bool:
    return name == TARGETS or bool(PART_NAME.fullmatch(name))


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
    return Unsettled(
        f"{cause} A random split could be drawn in its place.",
        python="For that, delete the masks.",
        random_split=True,
    )


def masks_of(arrays: Named, name: str, size: int) -> np.ndarray:
    """[S, N] bool, from masks [N], [N, S] or [S, N], or from indices [K], [K, 1] or [S, K]."""
    values = arrays.dense(name)
    if values.dtype.kind not in "US" and values.ndim <= 2:
        if size in values.shape and np.isin(values, (0, 1)).all():
            return (values.reshape(size, -1).T if len(values) == size else values) != 0
        rows = values.reshape(1, -1) if values.shape[1:] in ((), (1,)) else values
        if values.dtype != bool and ((rows >= 0) & (rows < size) & (rows % 1 == 0)).all():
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
        raise InputError(
            f"split_seed={seed}, but {given.source} hold {count} splits. Choose one from 0 to "
            f"{count - 1}."
        )
    train, val, test = given.masks[seed if count > 1 else 0] & (graph.labels != UNLABELLED)
    if not (train.any() and val.any()):
        raise InputError(
            f"The training and validation nodes of {given.source} must each hold at least one "
            "labelled node."
        )
    if shared := (train & val).sum():
        log.warning("Warning: %d training nodes also validate, which flatters validation.", shared)
    if given.targets is not None:
        if (unfit := given.targets & (train | val | (graph.labels == UNLABELLED))).any():
            raise InputError(
                f"{TARGETS} holds node {unfit.argmax()}, which is a training, validation or "
                "unlabelled node, and cannot be scored. Remove it."
            )
        test = given.targets
    return Split(*map(np.flatnonzero, (train, val, test)))


def json_splits(path: Path, graph: Graph) -> GivenSplits:
    """From a JSON object of lists of node positions."""
    expected = f"It must be a JSON object with the lists {', '.join(SPLIT_KEYS)}"
    with reading(f"dataset.split {path}", expected):
        content = json.loads(path.read_bytes())
    content = content if isinstance(content, dict) else {}
    keys = dict(enumerate(SPLIT_KEYS))
    for key in content:
        if (match := PART_NAME.fullmatch(key)) and not match["number"]:
            part = PART_OF[match["part"].lower()]
            keys[part] = keys[part] if keys[part] in content else key
    used = [*keys.values(), *({TARGETS} & {*content})]
    counts = np.zeros((len(used), graph.num_nodes), int)
    for key, count in zip(used, counts, strict=True):
        if not isinstance(values := content.get(key), list) or not values:
            raise InputError(f"{path} has no nodes under {key}. {expected}.")
        for value in values:
            if type(value) not in (int, float) or value % 1 or not 0 <= value < graph.num_nodes:
                raise InputError(
                    f"{path}: {key} holds {short(repr(value))}, but the graph's nodes are 0 to "
                    f"{graph.num_nodes - 1}. Use the split that was made for this graph."
                )
            count[int(value)] += 1
    if (twice := counts[:3].sum(0) > 1).any():
        raise InputError(f"{path} lists node {twice.argmax()} twice. List each node once.")
    if (unlabelled := counts.any(0) & (graph.labels == UNLABELLED)).any():
        raise InputError(f"{path} lists node {unlabelled.argmax()}, which has no label. Remove it.")
    if unused := [key for key in content if key not in used]:
        log.info("%s: left unused: %s", path, listed(unused))
    return GivenSplits(counts[None, :3] > 0, str(path), counts[3] > 0 if TARGETS in used else None)
