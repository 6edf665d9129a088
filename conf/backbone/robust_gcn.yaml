name: robust_gcn
title: RGCN
citation: Zhu et al., 2019
_target_: lfr.models.RobustGCN
layers: 2
hidden: 32
dropout: 0.6
lr: 0.01
weight_decay: 0.0  # l2_weight takes its place
epochs: 200
gamma: 1.0
kl_weight: 5e-4
l2_weight: 5e-4

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: [0.0, 5e-5, 5e-4]
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  gamma: {low: 0.1, high: 3.0, log: true}
  kl_weight: {low: 1e-5, high: 1e-2, log: true}
  l2_weight: {low: 1e-6, high: 1e-2, log: true}
