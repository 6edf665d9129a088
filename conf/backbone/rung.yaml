name: rung
title: RUNG
citation: Hou et al., 2024
_target_: lfr.models.RUNG
layers: 2
hidden: 64
dropout: 0.5
lr: 0.05
weight_decay: 5e-3  # chosen on validation; its authors released 5e-4
epochs: 300
steps: 10
anchor: 0.1111111111111111  # λ = 1/9
gamma: 6.0
under_root: distance  # or square, which its authors use with gamma=36

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.1, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.8}
  hidden: [16, 32, 64, 128, 256]
  anchor: {low: 0.03, high: 0.5, log: true}
  gamma: {low: 1.0, high: 12.0, log: true}
