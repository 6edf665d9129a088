name: sage
title: GraphSAGE
citation: Hamilton et al., 2017
_target_: lfr.models.SAGE
layers: 2
hidden: 64
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
