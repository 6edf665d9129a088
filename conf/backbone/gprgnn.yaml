name: gprgnn
title: GPRGNN
citation: Chien et al., 2021
_target_: lfr.models.GPRGNN
layers: 2
hidden: 64
dropout: 0.2
lr: 0.01
weight_decay: 1e-3
epochs: 200
steps: 10
