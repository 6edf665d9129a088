name: soft_median
title: Soft-Median-GDC
citation: Geisler et al., 2021
_target_: lfr.models.SoftMedian
layers: 2
hidden: 64
dropout: 0.5
lr: 0.01
weight_decay: 1e-3
epochs: 200
teleport: 0.15
neighbours: 64
temperature: 0.5

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  teleport: {low: 0.05, high: 0.3}
  temperature: {low: 0.1, high: 5.0, log: true}
