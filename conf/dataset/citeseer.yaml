name: citeseer
title: Citeseer
_target_: lfr.data.Catalogued
source: citeseer
largest_component: false
split: null  # public, or a JSON file of idx_train, idx_val and idx_test
benchmark: null  # metattack or nettack: Pro-GNN's nodes and split; attack=published sets it
degree_above: null  # score only the test nodes of a larger degree
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script
