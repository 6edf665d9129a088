"""Every method that has a YAML file, so that checks and tests need no list of them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from lfr.core.configs import CONF
from lfr.core.errors import InputError
from lfr.core.spaces import Tunable
from lfr.registry import class_named, component


def _node(name: str, files: dict[str, Path]) -> dict[str, Any]:
    own: Any = OmegaConf.to_container(OmegaConf.load(files[name]))
    node: dict[str, Any] = {}
    for parent in own.pop("defaults", ()):
        if isinstance(parent, str) and parent in files:
            node |= _node(parent, files)
    return node | {key: value for key, value in own.items() if "${" not in str(value)}


def every_method(group: str, folders: Sequence[str | Path] = (), **settings: Any) -> dict[str, Any]:
    """By name, with those `settings` that each takes. `folders` hold plug-ins.

    A method that cannot do without a further setting, such as a path, is left out. A setting that
    needs a search is at its first value.
    """
    roots = [*map(Path, folders), CONF]
    files = {path.stem: path for root in roots for path in sorted(root.glob(f"{group}/*.yaml"))}
    found = {}
    for name in files:
        node = _node(name, files)
        fields = class_named(group, node.get("_target_")).model_fields
        with suppress(InputError):
            found[name] = component(group, node | {k: settings[k] for k in settings if k in fields})
    return {name: m.at_first_trial() if isinstance(m, Tunable) else m for name, m in found.items()}
