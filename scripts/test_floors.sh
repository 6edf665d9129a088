#!/usr/bin/env bash
# Run the tests with every dependency at its floor in pyproject.toml, in .venv-floors (about 8 GB)
# or in LFR_FLOORS_VENV. Arguments go to pytest. Python is at its floor too.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=${LFR_FLOORS_VENV:-.venv-floors}
if ! cmp -s pyproject.toml "$venv/installed"; then
  "${PYTHON:-python3.11}" -m venv "$venv"
  echo "Installing into $venv; with torch this takes a few minutes." >&2
  "$venv/bin/python" - >"$venv/floors.txt" <<'PYTHON'
import pathlib, tomllib
for line in tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["dependencies"]:
    print(line.replace(">=", "=="))
PYTHON
  "$venv/bin/pip" install --quiet --constraint "$venv/floors.txt" --editable ".[test]"
  cp pyproject.toml "$venv/installed"
fi
OMP_NUM_THREADS=1 exec "$venv/bin/python" -m pytest -q -n 2 --dist worksteal "$@"
