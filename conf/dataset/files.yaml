# Your own graph. Set dataset.name to tell several apart.
name: files
_target_: lfr.data.Files
path: null
largest_component: false
split: null  # a JSON file of idx_train, idx_val and idx_test
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script

# For a folder of CSV files. A column left at null is found by its usual names.
id_column: null
label_column: null
source_column: null
target_column: null
ignore_columns: []
unlabelled: null  # labels that mean none, besides an empty cell
encoding: utf-8-sig
decimal: "."
