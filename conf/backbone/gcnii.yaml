name: gcnii
title: GCNII
citation: Chen et al., 2020
_target_: lfr.models.GCNII
layers: 2
hidden: 128
dropout: 0.5
alpha: 0.1
theta: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
