name: gat
title: GAT
citation: Veličković et al., 2018
_target_: lfr.models.GAT
layers: 2
hidden: 64
dropout: 0.6
lr: 0.005
weight_decay: 5e-4
epochs: 200
heads: 8
