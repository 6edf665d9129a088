"""The file of a saved model: tensors and plain values, in a zip with checksums.

It is a module's `state_dict`, with its recipe as the extra state. docs/api.md lists the recipe.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from lfr.core.errors import InputError
from lfr.core.settings import Settings, is_built_in, path_of, stable_name

FORMAT = 2
RECIPE = "_extra_state"

Recipe = dict[str, Any]


def described(settings: Settings) -> dict[str, Any]:
    name, values = stable_name(path_of(type(settings))), settings.model_dump(mode="json")
    return {"class": name, "version": settings.version, "settings": values}


def _subclasses(base: type) -> Iterator[Any]:
    yield base
    kinds: list[type] = base.__subclasses__()
    for kind in reversed(kinds):  # a class that was defined again comes first
        yield from _subclasses(kind)


def restored(base: Any, description: dict[str, Any]) -> Any:
    """Among the classes that are already imported: a file never gets anything imported."""
    name = stable_name(description["class"])  # format 1 held the whole path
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


def _from_format_1(old: Recipe) -> Recipe:
    """It held labels and logits whatever the defense, and nothing to tell the nodes by."""
    recipe = {key: old[key] for key in ("defense", "backbone", "classes", "features", "seed")}
    recipe |= {"operator": old["operator"], "trainings": old["trainings"] or None, "format": FORMAT}
    recipe |= {"metric": "accuracy", "has_features": old["features"] != len(old["labels"])}
    module = old["defense"]["class"].rpartition(".")[0]
    if module in ("lfr.defenses.screen", "lfr.defenses.robust"):
        recipe["predicted"] = old["logits"][0].argmax(1)
    is_plug_in = not is_built_in(module)
    if "predicted" in recipe or is_plug_in:
        recipe["labels"] = {
            part: torch.stack([old[part], old["labels"][old[part]]]) for part in ("train", "val")
        }
    if module == "lfr.defenses.prognn" or is_plug_in:
        recipe |= {"graph": old["graph"], "logits": old["logits"]}
    return recipe


def upgraded(recipe: Recipe) -> Recipe:
    if recipe["format"] > FORMAT:
        raise InputError(f"The model has format {recipe['format']}, from a later lfr. Upgrade lfr.")
    return _from_format_1(recipe) if recipe["format"] == 1 else recipe


def without_wrappers(name: str) -> str:
    """Format 1 kept `DataParallel` and `torch.compile` in the names of the weights."""
    return re.sub(r"(?<=\.)(module|_orig_mod)\.", "", name)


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
        return state | {RECIPE: upgraded(state[RECIPE])}
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {path}: `model.save` did not write it.") from error
