#!/usr/bin/env bash
# Set up, then run the tests that are not marked slow. Arguments go to pytest.
#   test.sh --all              every test, and then those on the simulated GPU
#   test.sh --all ARGUMENTS    the tests that the arguments select, slow or not
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh test

export OMP_NUM_THREADS=1
pytest=(.venv/bin/python -m pytest -q -n 2 --dist worksteal)
if [ "${1:-}" != --all ]; then
  exec "${pytest[@]}" -m "not slow" "$@"
fi
shift
"${pytest[@]}" "$@"
if [ $# = 0 ]; then
  scripts/test_simulated_gpu.sh
fi
