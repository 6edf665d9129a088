#!/usr/bin/env bash
# Run on the Metattack graphs that Pro-GNN's authors published.
#   published_graphs.sh FOLDER cora|citeseer RATES [overrides]     RATES: 0 (clean), or as in 0.1,0.25
# FOLDER holds npz/<name>.npz, and poisoned/<name>_meta_adj_<rate>.npz with <name>_prognn_splits.json.
set -euo pipefail
folder=${1:?the folder} name=${2:?cora or citeseer} rates=${3:?the rates}
root=$(dirname "$0")/..
"$root/scripts/setup.sh"
attack=(attack=none)
if [ "$rates" != 0 ]; then
  paths=
  for rate in ${rates//,/ }; do paths+=",'$folder/poisoned/${name}_meta_adj_$rate.npz'"; done
  attack=(attack=precomputed "attack.path=${paths#,}")
fi
exec "$root/.venv/bin/python" "$root/run.py" -m dataset=files "dataset.name=${name}_published" \
  "dataset.path='$folder/npz/$name.npz'" dataset.largest_component=true \
  "dataset.split='$folder/poisoned/${name}_prognn_splits.json'" "${attack[@]}" "${@:4}"
