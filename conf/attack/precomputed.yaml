name: precomputed
title: Precomputed
_target_: lfr.attacks.Precomputed
path: null  # an adjacency, or a list of edges or of flips; new nodes come after the old
features_file: null  # the features, if they are not in that file; none: read no features
holds: auto  # or graph, or flips
array: null  # which one, in a file of several attacks
min_shared: 0.5  # the least share of the clean edges that a graph must keep
mode: null  # poisoning or evasion; unset, it is evasion for new nodes and under problem=inductive
local_budget: null  # the most flips at a node, as a share of its degree
