name: ogbn_arxiv
title: ogbn-arxiv
citation: Hu et al., 2020
_target_: lfr.data.Catalogued
source: ogbn_arxiv
largest_component: false
split: null  # a JSON file of idx_train, idx_val and idx_test, in place of its own
random_split: false  # draw a split in these shares, in place of its own
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script
