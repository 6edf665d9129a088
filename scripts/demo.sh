#!/usr/bin/env bash
# Set up, then compare clean, attacked and LFR-defended accuracy. Arguments are further overrides.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
exec .venv/bin/python run.py -m attack=none,mettack defense=none,lfr "$@"
