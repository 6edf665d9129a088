# As DeepRobust has it.
name: cora_ml
title: Cora-ML
citation: Bojchevski and Günnemann, 2018
_target_: lfr.data.Catalogued
source: cora_ml
largest_component: true
split: null  # a JSON file of idx_train, idx_val and idx_test
benchmark: null  # metattack: Pro-GNN's split; attack=published sets it
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script
