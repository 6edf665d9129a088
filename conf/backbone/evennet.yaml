name: evennet
title: EvenNet
citation: Lei et al., 2022
_target_: lfr.models.EvenNet
layers: 2
hidden: 64
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
order: 5  # the highest power is twice this
alpha: 0.1

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  layers: [2, 3]
  alpha: [0.1, 0.2, 0.5, 0.9]
