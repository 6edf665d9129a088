"""What a release promises, read from whichever `lfr` is imported. To pin a release:

cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python PATH_TO_THIS_FILE NEW_FOLDER
"""

import ast
import importlib
import inspect
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
import yaml

import lfr
from lfr.command.worker import Worker
from lfr.experiment.store import Store, StoredCheckpoint
from tests.helpers import TINY, run

#: Between them these run every method. Each is given after `TINY`.
FINISHED = [
    "backbone=gcn,jknet,sgc,graph_unet,gcnii,mlp",
    "attack=random defense=none,jaccard,svd,gnnguard,prognn,lfr,lfr_noshare,lfr_screen",
    "attack=nettack_one,nettack_multi,mettack,prbcd defense=none,jaccard",
    "attack=nettack_one backbone=jknet,sgc,graph_unet,gcnii",
    "attack=nettack_one,none defense=none,lfr protocol=released",
    "attack=mettack,nettack_one attack.evade=strictest defense=jaccard",
    "attack=prbcd attack.mode=evasion attack.adaptive=true,false defense=svd",
    "measure=statistics,spectrum_time,spectrum_shift defense=lfr defense.d=5 attack=mettack",
    "dataset=files dataset.path=docs/examples/papers attack=random",
]
#: These are stopped half way, so that they leave their progress behind.
UNFINISHED = [
    "seed=7 defense=prognn defense.epochs=6",
    "seed=7 attack=mettack attack.rate=0.05",
    "seed=7 attack=nettack_one defense=lfr protocol=released",
    "seed=7 defense=svd",
]


def parameters(function):
    """Each is its name, with `=` if it has a default and `*` if it cannot be given by position."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        "*" * (p.kind >= p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in found
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def _defined(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = (n for n in ast.walk(node) if isinstance(getattr(n, "ctx", 0), ast.Store))
            comprehended = {
                n.id
                for c in ast.walk(node)
                if isinstance(c, ast.comprehension)
                for n in ast.walk(c.target)
                if isinstance(n, ast.Name)
            }
            yield from {n.id for n in stored if isinstance(n, ast.Name)} - comprehended


def names():
    """`module:name` or `module:Class.member`, with its parameters if it is called."""
    root, found = Path(lfr.__file__).parent, {}
    for path in sorted(root.rglob("*.py")):
        dotted = ".".join(["lfr", *path.relative_to(root).with_suffix("").parts])
        module = importlib.import_module(dotted.removesuffix(".__init__"))
        for name in sorted({*_defined(path), *getattr(module, "__all__", ())}):
            if name.startswith("_"):
                continue
            value, place = getattr(module, name), f"{module.__name__}:{name}"
            called = inspect.isfunction(value) or inspect.isclass(value)
            found[place] = parameters(value) if called else None
            if inspect.isclass(value) and value.__module__ == module.__name__:
                for member in vars(value):
                    if not member.startswith(("_", "model_")):
                        method = getattr(value, member, None)
                        is_method = inspect.isfunction(method) or inspect.ismethod(method)
                        found[f"{place}.{member}"] = parameters(method) if is_method else None
    return found


def _leaves(node, prefix=""):
    for key, value in node.items():
        nested = isinstance(value, dict) and value
        yield from _leaves(value, f"{prefix}{key}.") if nested else [f"{prefix}{key}"]


def config_keys():
    conf = Path(lfr.__file__).parents[1] / "conf"
    return {
        path.relative_to(conf).as_posix(): sorted(
            set(_leaves(yaml.safe_load(path.read_bytes()))) - {"defaults"}
        )
        for path in sorted(conf.rglob("*.yaml"))
    }


def columns(out):
    files = [*out.glob("*.csv"), *out.glob("tables/*.csv")]
    found = {path.relative_to(out).as_posix(): path for path in sorted(files)}
    found |= {f"cells/{path.name}": path for path in sorted(out.glob("cells/*/*.csv"))}
    return {name: list(pd.read_csv(path)) for name, path in found.items()}


def _stop_half_way(out, command):
    saves, save = [], StoredCheckpoint.save

    def counted(self, state):
        save(self, state)
        saves.append(state)
        if len(saves) == 2:
            raise KeyboardInterrupt

    with mock.patch.object(StoredCheckpoint, "save", counted):
        assert run(out, *TINY, *command.split(), "checkpoint_seconds=0").status == 130


def pin(folder):
    with tempfile.TemporaryDirectory() as scratch:
        out, whole = Path(scratch, "out"), Path(scratch, "whole")
        for command in FINISHED:
            assert run(out, *TINY, *command.split()).status == 0
        for command in UNFINISHED:
            _stop_half_way(out, command)
            assert run(whole, *TINY, *command.split()).status == 0
        pack = json.loads(min(whole.glob("logs/sweeps/*/packs/0.json")).read_text())
        pins = {
            "names": names(),
            "config": config_keys(),
            "columns": columns(out),
            "resumed": {row["key"]: row["accuracy"] for row in Store(whole).rows()},
            "pack": [config | {"paths": {}} for config in pack],
        }
        store = Store(folder)
        shutil.copytree(out / "store", store.root, ignore=shutil.ignore_patterns("locks"))
        for kind in ("rows", "measurements"):
            for row in store.rows(kind):
                del row["config"]["paths"]
                store.write_row(kind, row)
        shutil.copytree(out / "tables", folder / "tables", ignore=shutil.ignore_patterns("*.[mt]*"))
    lines = (
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in content.items())
        + "\n}"
        if isinstance(content, dict)
        else f"{json.dumps(part)}: {json.dumps(content)}"
        for part, content in pins.items()
    )
    (folder / "pins.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    (folder / "worker.pickle").write_bytes(pickle.dumps(Worker(Path("job"), 0.0, [], None)))


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
