"""Every method that has a YAML file, so that checks and tests need no list of them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lfr.attacks import Published
from lfr.core.configs import CONF, inherited
from lfr.core.errors import InputError
from lfr.core.spaces import Tunable
from lfr.registry import class_named, component


def every_method(group: str, folders: Sequence[str | Path] = (), **settings: Any) -> dict[str, Any]:
    """By name, with those `settings` that each takes. `folders` hold plug-ins.

    A method that cannot do without a further setting, such as a path, is left out, and so is one
    that needs published files. A setting that needs a search is at its first value.
    """
    roots = [*map(Path, folders), CONF]
    files = {path.stem: path for root in roots for path in sorted(root.glob(f"{group}/*.yaml"))}
    methods = {}
    for name, path in files.items():
        node = {key: value for key, value in inherited(path).items() if "${" not in str(value)}
        kind = class_named(group, node.get("_target_"))
        if issubclass(kind, Published):
            continue
        fields = kind.model_fields
        with suppress(InputError):
            method = component(group, node | {k: v for k, v in settings.items() if k in fields})
            methods[name] = method.at_first_trial() if isinstance(method, Tunable) else method
    return methods
