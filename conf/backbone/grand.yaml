name: grand
title: GRAND
citation: Feng et al., 2020
_target_: lfr.models.GRAND
layers: 2
hidden: 32
dropout: 0.5
lr: 0.05
weight_decay: 1e-4
epochs: 300
steps: 8
samples: 4
consistency: 1.0
temperature: 0.5
input_dropout: true

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  steps: [2, 4, 8]
  consistency: {low: 0.25, high: 2.0}
  temperature: {low: 0.1, high: 1.0}
