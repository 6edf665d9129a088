"""The file of a saved model: tensors and plain values, in a zip with checksums.

It is a module's `state_dict`, with a `Recipe` as the extra state.
"""

import io
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from pydantic import ValidationError
from torch import Tensor

from lfr.core.errors import InputError
from lfr.core.metrics import Metric
from lfr.core.settings import Settings, is_built_in, path_of, stable_name
from lfr.runtime.files import atomic

FORMAT = 3
RECIPE = "_extra_state"


class Recipe(TypedDict):
    """All that a deployed model needs besides its weights."""

    format: int
    defense: dict[str, Any]  # see `described`
    backbone: dict[str, Any]  # likewise. Its class is None for a caller's module.
    needs: dict[str, Any]  # that module's `Needs`
    operator: dict[str, Any]  # the state of the defense's operator
    trainings: Any  # as in `Fit`
    seed: int
    metric: Metric
    classes: list[Any]
    hops: int | None
    # Of the graph that `defend` was given:
    nodes: int
    features: int
    has_features: bool
    binary: bool  # whether its features were all 0 or 1
    on_edges: list[str]  # the names of its edges' attributes
    # Only if the model needs them:
    protocol: NotRequired[dict[str, Any]]  # the switches in which it is not the paper's
    known_nodes: NotRequired[Tensor]  # see `KnownNodes.table`
    labels: NotRequired[dict[str, Tensor]]  # for "train" or "val": nodes and their classes, [2, n]
    logits: NotRequired[Tensor]  # [1, N, C], after the training
    graph: NotRequired[str]  # a hash of the graph that those are for
    only_there: NotRequired[str]  # why it predicts on no other graph
    # If nodes are known by their index alone, one of these checks their order:
    degrees: NotRequired[Tensor]
    predicted: NotRequired[Tensor]


def described(settings: Settings) -> dict[str, Any]:
    name = stable_name(path_of(type(settings)))
    return {
        "class": name,
        "version": settings.version,
        "settings": settings.model_dump(mode="json"),
    }


def _subclasses(base: type) -> Iterator[Any]:
    yield base
    kinds: list[type] = base.__subclasses__()
    for kind in reversed(kinds):  # a class that was defined again comes first
        yield from _subclasses(kind)


def restored(base: Any, description: dict[str, Any]) -> Any:
    """Among the classes that are already imported: a file never gets anything imported."""
    name = stable_name(description["class"])
    kind = next((kind for kind in _subclasses(base) if stable_name(path_of(kind)) == name), None)
    if kind is None and "." in name:
        raise InputError(f"The saved model uses {name}. Import that class, then load it.")
    package = name.partition(".")[0] if "." in name else "lfr"
    newer = InputError(f"The saved model uses a later {name}. Upgrade {package}.")
    if kind is None or description.get("version", 0) > kind.version:
        raise newer
    try:
        return kind(**description["settings"])
    except ValidationError as error:
        raise newer from error


def _migrated(state: dict[str, Any]) -> dict[str, Any]:
    """A `state_dict` of any released format, in today's. No other code knows the old ones."""
    old = state[RECIPE]
    if old["format"] == 1:
        # It held labels and logits whatever the defense, and nothing to tell the nodes by.
        module = old["defense"]["class"].rpartition(".")[0]
        is_plug_in = not is_built_in(module)
        new = {key: old[key] for key in ("classes", "features", "seed", "operator")}
        new |= {"defense": old["defense"], "backbone": old["backbone"]}
        new |= {"format": 2, "metric": "accuracy", "trainings": old["trainings"] or None}
        new |= {"nodes": len(old["labels"]), "has_features": old["features"] != len(old["labels"])}
        if module in ("lfr.defenses.screen", "lfr.defenses.robust"):
            new["predicted"] = old["logits"][0].argmax(1)
        if "predicted" in new or is_plug_in:
            stages = {stage: old[stage] for stage in ("train", "val")}
            new["labels"] = {s: torch.stack([n, old["labels"][n]]) for s, n in stages.items()}
        if module == "lfr.defenses.prognn" or is_plug_in:
            new |= {"graph": old["graph"], "logits": old["logits"]}
        old = new
    if old["format"] == 2:
        # It had two tables of old nodes, and called `has_prepare` `prepared`.
        new = {"hops": None, "nodes": 0, "binary": False, "on_edges": []} | old | {"format": 3}
        needs = dict(old.get("needs", {}))
        new["needs"] = needs | {"has_prepare": needs.get("prepared", False)}
        new["needs"].pop("prepared", None)
        if "trusted" in new:
            ids, features, trusted = new.pop("trusted")
            new["known_nodes"] = torch.stack([ids, features, 0 * ids, 0 * ids, trusted])
        if "fingerprints" in new:
            hashes = new.pop("fingerprints")
            ids = torch.arange(hashes.shape[1])
            needed = torch.full_like(ids, "logits" in new)
            for nodes, _ in new.get("labels", {}).values():
                needed[nodes] = 1
            new["known_nodes"] = torch.stack([ids, *hashes, needed])
        old = new
    return state | {RECIPE: old}


def read(path: str | Path) -> dict[str, Any]:
    """Nothing in the file is run."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot load {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # damage has no one type
        raise InputError(
            f"{path} is damaged, or is no saved model. Copy it again, or save the model again."
        ) from error
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        state = _migrated(state)
    except Exception as error:
        raise InputError(f"Cannot load {path}: `model.save` did not write it.") from error
    if state[RECIPE]["format"] > FORMAT:
        raise InputError(f"{path} has format {state[RECIPE]['format']}. Upgrade lfr to load it.")
    return state


def write(state: dict[str, Any], path: str | Path) -> None:
    """Stops before it writes a file that `read` would refuse."""
    content = io.BytesIO()
    torch.save(state, content)
    try:
        torch.load(io.BytesIO(content.getvalue()), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "This model holds objects that a saved file cannot. Return only tensors and plain "
            "values from the defense's `pretrain`, such as a module's state_dict()."
        ) from error
    with atomic(Path(path)) as file:
        file.write(content.getvalue())
