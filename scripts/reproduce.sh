#!/usr/bin/env bash
# Every table and figure, as one sweep. Arguments are overrides, as in
#   scripts/reproduce.sh dataset=cora backbone=gcn
#   scripts/reproduce.sh hydra/launcher=slurm hydra.launcher.partition=gpu
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
experiments=$(printf 'table%s,' {1..11})figure1,figure6,figure7,controls
exec .venv/bin/python run.py -m "experiment=$experiments" "$@"
