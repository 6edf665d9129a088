#!/usr/bin/env bash
# The CUDA tests on a simulated device. It patches torch, so it needs a process of its own.
set -euo pipefail
SIM_GPUS=2 exec "$(dirname "$0")/test.sh" --all -p tests.simulated.simcuda \
  tests/test_cuda.py tests/simulated/only_simulated.py "$@"
