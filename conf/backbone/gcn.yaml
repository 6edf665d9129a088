name: gcn
title: VanillaGCN
citation: Kipf and Welling, 2017
_target_: lfr.models.GCN
layers: 2
hidden: 128
dropout: 0.5
lr: 0.01
weight_decay: 5e-4
epochs: 200
