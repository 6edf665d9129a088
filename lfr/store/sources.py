"""A hash of a plug-in's code, so that its results lapse when it is edited."""

import ast
import functools
import hashlib
import inspect
import sys
from pathlib import Path
from types import ModuleType


def _file(module: ModuleType | None) -> Path | None:
    name = getattr(module, "__file__", None)
    own = getattr(module, "__name__", "lfr").partition(".")[0] == "lfr"
    return Path(name).resolve() if name and name.endswith(".py") and not own else None


def _imported(path: Path, root: Path) -> set[Path]:
    """The files under `root` that this one imports, at its top or inside a function."""
    found = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                parts = [*filter(None, package.split(".")), *alias.name.split(".")]
                for depth in range(len(parts) + 1) if level or parts[0] != "lfr" else ():
                    stem = (path.parents[level - 1] if level else root).joinpath(*parts[:depth])
                    found |= {stem.with_name(f"{stem.name}.py"), stem / "__init__.py"}
    return {file for file in found if file.is_file() and file.is_relative_to(root)}


@functools.cache
def source_files(kind: type) -> tuple[Path, ...]:
    """Those that define a plug-in, and what they import from beside them. None for a built-in."""
    files: set[Path] = set()
    for base in inspect.getmro(kind):
        path = _file(sys.modules.get(base.__module__))
        if path and hasattr(base, "effective"):  # not pydantic's or Python's own classes
            depth = base.__module__.count(".") + (path.name == "__init__.py")
            root, fresh = path.parents[depth], {path}
            # Beside an installed package lie all the libraries, which are not the plug-in.
            scope = path.parents[depth - 1] if depth else path
            scope = scope if root.name in ("site-packages", "dist-packages") else root
            while fresh:
                files |= fresh
                reached = {file for path in fresh for file in _imported(path, root)}
                fresh = {file for file in reached - files if file.is_relative_to(scope)}
    return tuple(sorted(files))


@functools.cache
def source_hash(kind: type) -> str | None:
    """Comments and layout are not in it. It is taken once, as the module is imported once."""
    texts = sorted(ast.unparse(ast.parse(path.read_bytes())) for path in source_files(kind))
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12] if texts else None
