"""Where the config files are, and how a key or a value is written on the command line."""

import difflib
import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

_PACKAGE = Path(__file__).parents[1]
#: Inside the package when installed from a wheel, beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@functools.cache
def built_in_files(group: str) -> list[dict[str, Any]]:
    """The content of each YAML file of this group, in the order of their names."""
    paths = sorted((CONF / group).glob("*.yaml"))
    return [yaml.safe_load(path.read_bytes()) for path in paths]


def inherited(path: Path) -> dict[str, Any]:
    """A choice's YAML file, over those that it extends: files beside it, or built-in ones."""
    node: Any = OmegaConf.to_container(OmegaConf.load(path))
    base: dict[str, Any] = {}
    for parent in node.pop("defaults", ()):
        folders = dict.fromkeys([CONF / path.parent.name, path.parent])
        files = (folder / f"{parent}.yaml" for folder in folders)
        for file in filter(Path.is_file, files):
            base |= inherited(file)
    return base | dict(node)


def hydra_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(hydra_value, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    plain = re.fullmatch(r"[A-Za-z][\w./-]*", value, re.ASCII)
    if plain and value.lower() not in ("null", "true", "false", "nan", "inf"):
        return value
    escaped = value.replace("${", r"\${")  # OmegaConf would resolve it
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + m[2].replace("'", r"\'"), escaped) + "'"


def unknown_key(key: str, known: Iterable[str]) -> str:
    prefix, dot, name = key.rpartition(".")
    close = difflib.get_close_matches(name, list(known), 1)
    advice = f"Did you mean {prefix}{dot}{close[0]}?" if close else "--cfg job lists the settings."
    return f"{key} is not a setting. {advice}"
