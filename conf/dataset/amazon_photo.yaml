# The paper's counts are those of the largest component.
name: amazon_photo
title: Amazon Photo
_target_: lfr.data.Catalogued
source: amazon_photo
largest_component: true
split: null  # a JSON file of idx_train, idx_val and idx_test
train_share: 0.1
val_share: 0.1
released_adjacency: normalized  # the main channel under LFR in the authors' script
