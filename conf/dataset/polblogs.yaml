# As DeepRobust has it, without features.
name: polblogs
title: Polblogs
citation: Adamic and Glance, 2005
_target_: lfr.data.Catalogued
source: polblogs
largest_component: true
split: null  # a JSON file of idx_train, idx_val and idx_test
benchmark: null  # metattack or nettack: Pro-GNN's split; attack=published sets it
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script
