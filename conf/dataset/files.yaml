# Your own graph. Set dataset.name to tell several apart.
name: files
_target_: lfr.data.Files
path: null
format: auto  # or tu: a folder with a collection of graphs, for problem=graph
labelled: true  # false for a graph without labels, for problem=link
largest_component: false
split: null  # public, or a JSON, .npz, .pt or .mat file of training, validation and test nodes
random_split: false  # draw a split, though the graph's file has one
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script

# Or outsized (those columns to [0, 1]), standardize (each column), row (each node's sum to 1),
# or arctan (GRB's).
scale_features: none
fill_empty: none  # or mean, or zero
trusted_columns: []  # features to keep, though they give the label away or dwarf the rest

# Each part as FILE, FILE/ARRAY, FILE/ARRAY/COLUMN or FILE/COLUMN. At null, it goes by usual names.
edges_from: null  # or a list: the two ends, and any weight
labels_from: null
features_from: null  # or a list, or none
split_from: null  # or a list: the training, validation and test nodes
split_values: null  # what stands for those three in a column, such as [0,1,2]
long_features: false  # their table has a row for each node, feature and value
id_column: null

# These name a part's file, array or column alone.
nodes_file: null
edges_file: null
features_file: null  # its features follow the node table's; none: read no such file
feature_array: null
label_column: null
source_column: null
target_column: null

ignore_columns: []
unlabelled: null  # labels that mean none, besides an empty cell
encoding: utf-8-sig  # this default also reads UTF-16 and Windows-1252
decimal: "."  # this default also reads decimal commas

# While one of these is null, a file that needs it stops the run.
thousands: null  # what 1.860 or 1,860 means: "." or "," separates thousands, or none does
label_bins: null  # cut numbers into this many classes; 0: each number is a class
spellings: null  # merge or apart: labels that differ only in case, spacing or order
negative_edges: null  # drop or keep
array_rows: null  # by_id or in_order: how an array's rows fit a node table
