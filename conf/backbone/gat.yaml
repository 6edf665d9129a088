name: gat
title: GAT
citation: Veličković et al., 2018
_target_: lfr.models.GAT
layers: 2
hidden: 64
dropout: 0.6
lr: 0.005
weight_decay: 5e-4
epochs: 200
heads: 8

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  layers: [2, 3]
  heads: [1, 2, 4, 8]
