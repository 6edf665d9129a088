#!/usr/bin/env bash
# Set up, then compare no defense, LFR and two others as an attack grows. It takes about a minute,
# as no defense is tuned and Mettack takes few steps. Arguments are further overrides.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
exec .venv/bin/python run.py -m attack=none,mettack attack.rate=0.1,0.2,0.3 attack.steps=20 \
  defense=none,lfr,jaccard,svd defense.d=5 defense.threshold=0.01 defense.rank=15 \
  split_seed=0,1,2,3 "$@"
