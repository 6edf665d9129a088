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
