name: jknet
title: JK-Net
citation: Xu et al., 2018
_target_: lfr.models.JKNet
layers: 2
hidden: 128
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
