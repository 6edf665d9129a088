#!/usr/bin/env bash
# Set up, then run the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh test
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest -q -n 2 --dist worksteal "$@"
