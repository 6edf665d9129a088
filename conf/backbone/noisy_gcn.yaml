name: noisy_gcn
title: NoisyGCN
citation: Ennadir et al., 2024
_target_: lfr.models.NoisyGCN
layers: 2
hidden: 128
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
beta: 0.1  # the noise's standard deviation

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  layers: [2, 3]
  beta: {low: 0.01, high: 0.5, log: true}
