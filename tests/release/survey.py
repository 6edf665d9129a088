"""What a release promises, read from whichever `lfr` is imported. To pin a release:

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/survey.py tests/release/COMMIT
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
import yaml

import lfr
from lfr.registry import CHOICES, class_named
from lfr.store.files import Store, StoredCheckpoint
from tests.helpers import TINY, run

INPUTS = "tests/release/inputs"
#: What the earlier pins lack. Each is given after `TINY`, and is kept in the pin.
FINISHED = [
    "attack=none,pgd attack.mode=evasion defense=none,jaccard",
    "attack=suite attack.mode=evasion,poisoning attack.effort=0.02",
    f"--config-dir={INPUTS} attack=suite attack.effort=0.02 defense=no_hubs",
    "attack=mettack defense=none,gnnguard,lfr,lfr_robust defense.d=10 defense.strictness=1",
    "problem=link attack=random defense=none,lfr defense.d=10",
    f"problem=graph dataset=files dataset.path={INPUTS}/graphs dataset.format=tu attack=random",
    "dataset=files dataset.path=docs/examples/papers attack=random",
]
#: These are stopped half way, so that they leave their progress behind.
UNFINISHED = [
    "seed=7 attack=pgd attack.epochs=6",
    "seed=7 attack=suite attack.effort=0.04",
    "seed=7 attack=nettack_one",
    "seed=7 defense=jaccard",
]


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


def defaults():
    """By class: its revision, and the defaults that its keys leave out."""
    conf, found = Path(lfr.__file__).parents[1] / "conf", {}
    for group in CHOICES:
        for path in sorted(conf.glob(f"{group}/*.yaml")):
            if target := yaml.safe_load(path.read_bytes()).get("_target_"):
                kind = class_named(group, target)
                fields = kind.model_fields.items()
                values = {name: field.default for name, field in fields if not field.is_required()}
                found[kind.__name__] = [kind.version, json.loads(json.dumps(values))]
    return found


def pin_defaults():
    lines = (f" {json.dumps(name)}: {json.dumps(pin)}" for name, pin in defaults().items())
    Path(__file__).with_name("defaults.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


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
        pins = {
            "finished": FINISHED,
            "unfinished": UNFINISHED,
            "config": config_keys(),
            "columns": columns(out),
            "resumed": {result.key: result.accuracy for result in Store(whole).results()},
        }
        store = Store(folder)
        shutil.copytree(out / "store", store.root, ignore=shutil.ignore_patterns("locks"))
        for result in store.results():  # without this machine's paths
            store.write_result(
                result.but(config={k: v for k, v in result.config.items() if k != "paths"})
            )
        store.write_notes("inputs", store.notes("inputs") | {"files": {}, "readers": {}})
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


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
    pin_defaults()
