import os
import shutil
import site
import subprocess
import sys
import venv

import pandas as pd
import pytest

from tests.helpers import ROOT, TINY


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
