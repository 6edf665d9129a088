name: pubmed
title: Pubmed
_target_: lfr.data.Catalogued
source: pubmed
largest_component: false
split: null  # public, or a JSON file of idx_train, idx_val and idx_test
train_share: 0.1
val_share: 0.1
released_adjacency: raw  # the main channel under LFR in the authors' script
