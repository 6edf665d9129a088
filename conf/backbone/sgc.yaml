name: sgc
title: SGC
citation: Wu et al., 2019
_target_: lfr.models.SGC
layers: 2  # propagation steps
lr: 0.01
weight_decay: 5e-4
epochs: 200
