#!/usr/bin/env bash
# Make .venv and install the project in it, once. An argument names an extra, such as `test`.
set -euo pipefail
cd "$(dirname "$0")/.."

stamp=.venv/installed-${1:-base}
if ! cmp -s pyproject.toml "$stamp"; then
  python=${PYTHON:-python3}
  if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))'; then
    echo "lfr needs Python 3.11, 3.12 or 3.13. Name one, as in PYTHON=python3.12 $0" >&2
    exit 2
  fi
  [ -x .venv/bin/pip ] || "$python" -m venv .venv
  echo "Installing into .venv; with torch this takes a few minutes." >&2
  .venv/bin/pip install --quiet --editable ".${1:+[$1]}"
  cp pyproject.toml "$stamp"
fi
