name: sgc
title: SGC
citation: Wu et al., 2019
_target_: lfr.models.SGC
layers: 2  # propagation steps
lr: 0.01
weight_decay: 5e-4
epochs: 200

search_space:  # for a setting that is auto
  lr: {low: 1e-3, high: 0.5, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  layers: [1, 2, 3, 4]
