name: gprgnn
title: GPRGNN
citation: Chien et al., 2021
_target_: lfr.models.GPRGNN
layers: 2
hidden: 64
dropout: 0.2
lr: 0.01
weight_decay: 1e-3
epochs: 200
steps: 10

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  layers: [2, 3]
  steps: [2, 5, 10]
