import ast
import json
import os
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib import metadata

import pandas as pd
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import lfr
from tests.helpers import ROOT, TINY


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo(tmp_path, source):
    def call(*command, **options):
        return subprocess.run([*map(str, command)], check=True, cwd=tmp_path, **options)

    copy, pip = tmp_path / "copy", [sys.executable, "-m", "pip", "--quiet"]
    for folder in ("lfr", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", copy)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            call(*git, *step)
        requirement = f"git+{copy.as_uri()}"
    venv.create(tmp_path / "env")
    call(*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", requirement)
    shutil.rmtree(copy)
    # The dependencies are borrowed. A path in a .pth file does not bring the editable install.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    call(tmp_path / "env/bin/lfr", "-m", "defense=none,lfr", *TINY, env=env)
    assert pd.read_csv(tmp_path / "outputs/results.csv").status.tolist() == ["ok", "ok"]
    assert (packages / "lfr/conf/config.yaml").exists()
    assert (packages / "lfr/py.typed").exists()


def imported_packages():
    packages = set()
    for path in [*ROOT.glob("lfr/**/*.py"), *ROOT.glob("hydra_plugins/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                packages |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                packages.add(node.module.partition(".")[0])
    return packages - sys.stdlib_module_names - {"lfr"}


def test_every_imported_package_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = [*project["dependencies"], *extras["deeprobust"], *extras["tensorboard"]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    declared.add("pydantic-core")  # pydantic pins its version
    providers = metadata.packages_distributions()
    undeclared = [
        package
        for package in imported_packages()
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, [])))
    ]
    assert not undeclared


def test_the_constraints_are_the_versions_that_made_the_reference():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    recorded = set()
    for path in ROOT.glob("outputs/reference/store/rows/*.json"):
        recorded |= json.loads(path.read_bytes())["versions"].items()
    libraries = {pair for pair in recorded if pair[0] not in ("lfr", "code", "python")}
    assert libraries == {*pins.items()}


def test_the_citation_has_the_packages_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_bytes())["version"] == lfr.__version__
