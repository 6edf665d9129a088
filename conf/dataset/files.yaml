# Your own graph. Set dataset.name to tell several apart.
name: files
_target_: lfr.data.Files
path: null
format: auto  # or tu: a folder with a collection of graphs, for problem=graph
labelled: true  # false for a graph without labels, for problem=link
largest_component: false
split: null  # a JSON, .npz or .pt file of training, validation and test nodes
random_split: false  # draw a split, though the graph's file has one
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script

scale_features: none  # or standardize (each column), or row (each node's sum to 1)

# A file, a column or an array that is left at null is found by its usual names.
nodes_file: null
edges_file: null
id_column: null
label_column: null
source_column: null
target_column: null
ignore_columns: []
unlabelled: null  # labels that mean none, besides an empty cell
encoding: utf-8-sig
decimal: "."
