name: graph_unet
title: Graph-U-Net
citation: Gao and Ji, 2019
_target_: lfr.models.GraphUNet
depth: 1  # poolings, so two levels
pool_ratio: 0.5
hidden: 128
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  pool_ratio: {low: 0.3, high: 0.9}
