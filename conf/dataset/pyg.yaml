# Any class of torch_geometric.datasets. Set dataset.name to tell several apart.
name: pyg
_target_: lfr.data.PyG
loader: null  # such as Amazon
arguments: null  # the loader's, as in dataset.arguments.name=Computers
largest_component: false
split: null  # public, or a file of splits; at null, the graph's own masks if it has them
random_split: false  # draw a split, though the graph has masks
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script

# As in files.yaml.
scale_features: none
fill_empty: none
trusted_columns: []
unlabelled: null
label_bins: null
negative_edges: null
