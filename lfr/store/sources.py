"""A hash of a plug-in's code, so that its results lapse when it is edited."""

import ast
import functools
import hashlib
import inspect
import sys
from pathlib import Path
from types import ModuleType


def _plug_in_file(module: ModuleType | None) -> Path | None:
    name = getattr(module, "__file__", None)
    is_ours = getattr(module, "__name__", "lfr").partition(".")[0] == "lfr"
    return Path(name).resolve() if name and name.endswith(".py") and not is_ours else None


def _imported(path: Path, root: Path) -> set[Path]:
    """The files under `root` that this one imports, at its top or inside a function."""
    candidates = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)  # the dots of a relative import
        package = getattr(node, "module", None) or ""
        start = path.parents[level - 1] if level else root
        for alias in node.names:
            parts = [*filter(None, package.split(".")), *alias.name.split(".")]
            if not level and parts[0] == "lfr":
                continue
            for depth in range(len(parts) + 1):
                stem = start.joinpath(*parts[:depth])
                candidates |= {stem.with_name(f"{stem.name}.py"), stem / "__init__.py"}
    return {file for file in candidates if file.is_file() and file.is_relative_to(root)}


def _reachable(path: Path, module: str) -> set[Path]:
    """A module's file, and all that it imports from beside it, directly or not."""
    depth = module.count(".") + (path.name == "__init__.py")
    root = scope = path.parents[depth]
    if root.name in ("site-packages", "dist-packages"):  # The libraries are not the plug-in.
        scope = path.parents[depth - 1] if depth else path
    files: set[Path] = set()
    fresh = {path}
    while fresh:
        files |= fresh
        reached = {file for path in fresh for file in _imported(path, root)}
        fresh = {file for file in reached - files if file.is_relative_to(scope)}
    return files


@functools.cache
def source_files(kind: type) -> tuple[Path, ...]:
    """The files that define a plug-in, and what they import. A built-in class has none."""
    files: set[Path] = set()
    for base in inspect.getmro(kind):
        path = _plug_in_file(sys.modules.get(base.__module__))
        if path and hasattr(base, "effective"):  # not pydantic's or Python's own classes
            files |= _reachable(path, base.__module__)
    return tuple(sorted(files))


@functools.cache
def source_hash(kind: type) -> str | None:
    """Comments and layout are not in it. It is taken once, as the module is imported once."""
    texts = sorted(ast.unparse(ast.parse(path.read_bytes())) for path in source_files(kind))
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12] if texts else None
